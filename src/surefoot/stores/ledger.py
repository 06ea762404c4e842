"""The record of every governed call: what keeps a write from running twice, and the audit trail.

    claimed ──┬─> pending_approval ─> approved ─┐
    (keyed)   └─────────────────────────────────┴─> running ─> one of the router's statuses

Rules:
- Every step is a compare-and-swap, so of all who try to move an operation to `running`, one does.
- `running` is durable before the handler starts.
- What time and death do to an operation is worked out when it is read. A `claimed` or `running`
  one whose holder died, or is long overdue, is `unknown`; its holder may still record the truth.
- Whoever asks for one operation and is told that it lapsed has stored that, so nobody can run it.
- An idempotency key points at one operation, and is free once that one is known not to have run.

All of it blocks.
"""

from __future__ import annotations

from time import time
from typing import Any, Literal

import msgspec

from surefoot.errors import (
    AgentError,
    AlreadyCompletedError,
    ApprovalExpiredError,
    ApprovalRejectedError,
    ConflictError,
    NeverStartedError,
    NotFoundError,
    OutcomeUnknownError,
    SideEffectState,
)
from surefoot.messages import Attachment
from surefoot.redaction import mask_text
from surefoot.runtime.reporter import log
from surefoot.stores.backend import Backend, Change, Row, Worth
from surefoot.stores.backlog import Backlog
from surefoot.stores.records import decode, digest, encode, rows

Effect = Literal["read", "idempotent", "write"]
Stage = Literal["discover", "select", "validate", "policy", "approval", "run", "record"]
HELD = ("claimed", "running")
WAITING = ("pending_approval", "approved")


class Operation(msgspec.Struct, omit_defaults=True):
    """One call as the ledger has it. Times are seconds since the epoch.

    `arguments`, `request` and `result` are stored with known secrets masked, and are not in `repr`.
    """

    operation_id: str
    created_at: float
    principal: str | None = None
    """Who asked."""
    run_id: str | None = None
    root_run_id: str | None = None
    """The outermost run, if `run_id` is a delegated one."""
    idempotency_key: str | None = None
    request: str | None = None
    tool_id: str = ""
    effect: Effect = "write"
    arguments: Any = None
    status: str = "claimed"
    """A router status, or `claimed`, `approved` or `running` on the way to one."""
    stage: Stage = "validate"
    side_effect_state: SideEffectState = "not_started"
    policy: Literal["allow", "deny", "require_approval"] | None = None
    """What the policy said, if there is one."""
    reason: str | None = None
    decided_by: str | None = None
    """Who approved or rejected."""
    decided_at: float | None = None
    reconciled_at: float | None = None
    reconciled_by: str | None = None
    result: Any = None
    attachments: tuple[Attachment, ...] = ()
    error: dict[str, Any] | None = None
    """As `AgentError.to_dict` gives it."""
    issues: tuple[tuple[str, str, str], ...] = ()
    """Each one's path, code and message, if its arguments were invalid."""
    updated_at: float = 0.0
    expires_at: float | None = None
    """When a proposal lapses, or a running call is overdue."""
    definition: str | None = None
    """A digest of the tool as it was proposed."""
    delegated: bool = False
    """Whether the tool is another agent, whose own calls have their own records."""
    cut_off: bool = False
    """Whether the handler was given up on, or lost contact upstream."""
    owner: str | None = None
    holder: str | None = None
    revision: int = 0

    @property
    def id(self) -> str:
        """The same as `operation_id`."""
        return self.operation_id

    @property
    def is_overdue(self) -> bool:
        """Whether `expires_at` has passed."""
        return self.expires_at is not None and time() > self.expires_at

    @property
    def is_unresolved(self) -> bool:
        """Whether the host must find out if it took effect."""
        return (
            self.side_effect_state == "unknown"
            and self.effect != "read"
            and not (self.delegated and self.run_id)
            and self.status not in HELD
        )

    @property
    def is_known(self) -> bool:
        """Whether it has ended, and what took effect is certain."""
        return self.status not in HELD + WAITING and self.side_effect_state != "unknown"

    @property
    def binds_key(self) -> bool:
        """Whether a repeat of its idempotency key gets this operation, instead of running."""
        if self.idempotency_key is None:
            return False
        if self.status in HELD + WAITING or self.side_effect_state == "completed":
            return True
        return self.side_effect_state == "unknown" and self.effect != "read"

    def fail(self, error: AgentError, status: str = "failed") -> None:
        """End it with `error`, which also says what took effect."""
        self.status = status
        self.side_effect_state = error.side_effect_state
        self.error = error.to_dict()

    def __repr__(self) -> str:
        shown = ("operation_id", "tool_id", "status", "side_effect_state")
        return f"Operation({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


class _Key(msgspec.Struct):
    operation_id: str
    fingerprint: str


def _change(operation: Operation) -> Change:
    if operation.status in HELD:
        shelf, worth = "held", Worth.PINNED
    elif operation.status in WAITING:
        shelf, worth = "waiting", Worth.UNFINISHED
    elif operation.is_unresolved:
        shelf, worth = "unresolved", Worth.UNFINISHED
    else:
        # A session may still have to learn how one of its unknown writes was reconciled.
        is_awaited = operation.reconciled_at and operation.run_id
        shelf, worth = "settled", Worth.UNFINISHED if is_awaited else Worth.AUDIT
    if operation.binds_key:
        worth = Worth.PINNED
    now = operation.updated_at = time()
    row = Row(
        "operation", operation.operation_id, operation.revision + 1, shelf, now, encode(operation)
    )
    return Change(row, worth)


def key_name(principal: str | None, idempotency_key: str) -> str:
    """The row of a principal's idempotency key."""
    return digest(principal, idempotency_key)


class Ledger:
    """The operations in one store."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.backlog = Backlog()

    def get(self, operation_id: str) -> Operation | None:
        """The operation as it stands now."""
        self.backlog.catch_up()
        if not (operation_id.isascii() and operation_id.isprintable()):
            return None
        while (row := self.backend.read("operation", operation_id)) is not None:
            operation = self.current(row)
            lapsed = row.status == "waiting" and operation.status not in WAITING
            if not lapsed or self.advance(operation):
                return operation
        return None

    def require(self, operation_id: str) -> Operation:
        """Like `get`, but raises if there is none."""
        if (operation := self.get(operation_id)) is None:
            raise NotFoundError(
                resource="Operation",
                identifier=operation_id,
                hint="Check the id, and that this client has the store= that the call was made on.",
                side_effect_state="not_started",
            )
        return operation

    def current(self, row: Row) -> Operation:
        """The operation in `row`, with what time and death have done to it."""
        operation = decode(row.body, Operation)
        operation.revision = row.revision
        overdue = operation.is_overdue
        if operation.status in WAITING and overdue:
            operation.fail(ApprovalExpiredError(tool_id=operation.tool_id))
        elif operation.status in HELD and (
            overdue or not self.backend.is_alive(operation.owner or "")
        ):
            latest = self.backend.read(row.kind, row.key)
            if latest is not None and latest.revision != row.revision:
                return self.current(latest)  # it finished between our two looks
            operation.cut_off = True
            operation.fail(OutcomeUnknownError(tool_id=operation.tool_id, operation_id=row.key))
        return operation

    def advance(self, operation: Operation, *also: Change) -> bool:
        """Store it, unless someone else has changed it since it was read."""
        if operation.status in HELD:
            operation.owner = self.backend.owner()
        if not self.backend.write(_change(operation), *also):
            return False
        operation.revision += 1
        return True

    def record(self, operation: Operation) -> bool:
        """Store how it ended. This never raises: what cannot be stored now is tried again later."""
        try:
            self._record(operation)
        except AgentError as error:
            log.error("Could not record operation %s", operation.operation_id, exc_info=error)
            self.record_later(operation)
            return False
        except BaseException:  # Ctrl-C must not leave a known outcome unrecorded
            self.record_later(operation)
            raise
        self.backlog.forget(operation.operation_id)
        return True

    def record_later(self, operation: Operation) -> None:
        """Keep how it ended, to be stored once the store answers again."""
        copy = msgspec.structs.replace(operation)
        self.backlog.add(operation.operation_id, lambda: self._record(copy))

    def _record(self, operation: Operation) -> None:
        while not self.advance(operation):
            row = self.backend.read("operation", operation.operation_id)
            if row is not None:
                stored = decode(row.body, Operation)
                if operation.holder is None or stored.holder != operation.holder:
                    return  # it is someone else's now
                if operation.side_effect_state == "unknown" and stored.is_known:
                    return  # the host, or the handler's late end, has told us more
                operation.reconciled_at = stored.reconciled_at
                operation.reconciled_by = stored.reconciled_by
            operation.revision = row.revision if row else 0

    def claim(self, operation: Operation, fingerprint: str) -> Operation | None:
        """Give `operation` its idempotency key, or return the operation that has it."""
        assert operation.idempotency_key is not None
        name = key_name(operation.principal, operation.idempotency_key)
        while True:
            row, fence = self.backend.read("key", name), []
            if row is not None:
                key = decode(row.body, _Key)
                earlier = self.get(key.operation_id)
                if earlier is not None and earlier.binds_key:
                    if key.fingerprint == fingerprint:
                        return earlier
                    raise ConflictError(
                        subject="The idempotency key",
                        state="already used for another request",
                        remedy="Use a new key for each distinct request.",
                    )
                if earlier is not None:
                    # Storing it again proves that it has neither started nor been pruned since.
                    fence.append(_change(earlier))
                elif self.backend.read("key", name) != row:
                    continue
            body = encode(_Key(operation.operation_id, fingerprint))
            taken = Row("key", name, row.revision + 1 if row else 1, "", time(), body)
            if self.advance(operation, Change(taken, Worth.PINNED), *fence):
                return None

    def decide(
        self, operation_id: str, approved: bool, by: str, reason: str | None = None
    ) -> Operation:
        """Approve or reject a proposal. Only the first decision counts."""
        while (operation := self.require(operation_id)).status == "pending_approval":
            operation.decided_by, operation.decided_at = by, time()
            if approved:
                operation.status = "approved"
            else:
                operation.reason = reason and mask_text(reason)
                rejection = ApprovalRejectedError(tool_id=operation.tool_id, reason=reason)
                operation.fail(rejection, "denied")
            if self.advance(operation):
                break
        return operation

    def reconcile(self, operation_id: str, state: SideEffectState, by: str | None) -> Operation:
        """Record what the host found out about an operation whose effect was unknown.

        A tool that raised counts as `completed` on its own word, which the host may overrule.
        """
        while True:
            operation = self.require(operation_id)
            raised = (operation.status, operation.stage) == ("failed", "run")
            if (
                raised
                and operation.side_effect_state == "completed"
                and not operation.reconciled_at
            ):
                operation.side_effect_state = state
                operation.error = {**(operation.error or {}), "side_effect_state": state}
            known = operation.status if operation.status in HELD + WAITING else None
            if known or operation.side_effect_state not in ("unknown", state):
                raise ConflictError(
                    subject=f"Operation {operation_id}",
                    state=known or f"known to be {operation.side_effect_state}",
                    remedy="Reconcile only the operations that unresolved() lists.",
                    side_effect_state=operation.side_effect_state,
                )
            if operation.reconciled_at:
                return operation
            if operation.side_effect_state == "unknown":
                if state == "completed":
                    done = AlreadyCompletedError(
                        tool_id=operation.tool_id, operation_id=operation_id
                    )
                    operation.status, operation.error = "executed", done.to_dict()
                else:
                    operation.fail(NeverStartedError(tool_id=operation.tool_id))
            operation.side_effect_state = state
            operation.reconciled_at, operation.reconciled_by = time(), by
            if self.advance(operation):
                return operation

    def waiting(self) -> list[Operation]:
        """The proposals that wait for a decision, or are approved and wait to run, oldest first."""
        return [each for each in self._shelved("waiting") if each.status in WAITING]

    def unresolved(self) -> list[Operation]:
        """The operations whose effect is unknown, oldest first."""
        return [each for each in self._shelved("held", "unresolved") if each.is_unresolved]

    def _shelved(self, *shelves: str) -> list[Operation]:
        self.backlog.catch_up()
        return [self.current(row) for row in rows(self.backend, "operation", shelves)][::-1]
