"""One tool call on its way through the pipeline, and who is making it."""

from __future__ import annotations

import os
from contextlib import suppress
from time import time
from typing import Any

import msgspec

from surefoot.errors import (
    AbortError,
    AgentError,
    DeadlineExceededError,
    InProgressError,
    NeedsInputError,
    NoMatchError,
)
from surefoot.messages import Attachment
from surefoot.runtime import NEVER, CancelToken, Job, Runtime
from surefoot.runtime.reporter import Reporter
from surefoot.stores.ledger import HELD, Ledger, Operation
from surefoot.tools.results import ExecutionResult, approval_required, proposal_of, result_of
from surefoot.tools.structure import build, needs_building
from surefoot.tools.tool import Tool
from surefoot.tools.validation import Mismatch, to_json

_STATUS_OF = {
    AbortError: "cancelled",
    DeadlineExceededError: "timed_out",
    NeedsInputError: "needs_input",
    NoMatchError: "no_match",
}


def new_id(prefix: str, size: int = 10) -> str:
    """An id that no other process will make."""
    return prefix + os.urandom(size).hex()


def new_operation(principal: str | None, operation_id: str | None = None) -> Operation:
    """An operation that nothing has happened to."""
    return Operation(operation_id or new_id("op_"), time(), principal)


class Call:
    """The working state of one call. It is ready to run until it is `settled`."""

    tool: Tool | None = None
    call_id: str | None = None
    """The model's own id for it."""
    encoded: bytes = b"{}"
    """The arguments. Everyone who looks at them gets a copy of their own."""
    values: dict[str, Any]
    settled = False
    replayed = False
    is_own = True
    """Whether `operation` is this call's to record."""
    announced = False
    halts = False
    """Whether its failure stops the run, rather than being told to the model."""
    result: Any = None
    text = ""
    """The result as a model reads it."""
    attachments: tuple[Attachment, ...] = ()
    error: AgentError | None = None
    advice = ""
    """What a validator said, for the model alone."""
    approval: Operation | None = None
    """The operation as it was approved, before its intent was recorded."""
    job: Job | None = None
    cancel: CancelToken | None = None
    started = 0.0
    """When its handler was handed over; from then on it may have run."""
    signalled = 0.0
    """When its handler was told to stop."""
    until = NEVER

    def __init__(self, operation: Operation) -> None:
        self.operation = operation

    def fail(self, error: AgentError, status: str | None = None) -> None:
        """Settle it with `error`, which must already say what took effect."""
        operation = self.operation
        operation.status = status or _STATUS_OF.get(type(error), "failed")
        state = operation.side_effect_state = error.side_effect_state
        # Again would either repeat the write, or only fetch this same failure by its key.
        if (operation.effect == "write" and state != "not_started") or operation.binds_key:
            error.retryable = False
        error.details["operation_id"] = operation.operation_id
        if operation.cut_off:
            error.details["cut_off"] = True
        operation.error = error.to_dict()
        self.error, self.settled = error, True

    def refuse(self, error: AgentError, status: str | None = None) -> None:
        """Settle it before its handler has started."""
        # An interrupt can land here after all, between a handler's start and its conclusion.
        error.side_effect_state = "unknown" if self.started else "not_started"
        self.fail(error, status)

    def replay(self, recorded: Operation) -> None:
        """Settle it with what the ledger has."""
        self.operation, self.settled, self.replayed = recorded, True, True
        self.is_own = False
        self.error = None
        if recorded.status in (*HELD, "approved"):
            self.error = InProgressError(operation_id=recorded.operation_id)
        elif recorded.status == "pending_approval":
            self.error = approval_required([proposal_of(recorded)])
        elif recorded.status != "executed":
            self.error = AgentError.from_dict(recorded.error or {})
        elif recorded.error is not None:  # reconciled by the host, so there is no result
            self.text = recorded.error["message"]
        else:
            result = self.result = recorded.result
            self.text = result if isinstance(result, str) else msgspec.json.encode(result).decode()
            self.attachments = recorded.attachments

    def restore_result(self, tool: Tool | None) -> None:
        """Give a replayed result the type that the tool's hint names, where it fits."""
        if self.result is None or tool is None or tool._signature is None:
            return
        if needs_building(hint := tool._signature.returns):
            with suppress(Mismatch):
                typed = build(self.result, hint)
                if msgspec.json.decode(to_json(typed)) == self.result:
                    self.result = typed

    def outcome(self) -> ExecutionResult:
        """How it ended, for the host."""
        return result_of(self.operation, self.result, self.error, self.replayed)


class Caller:
    """One run or router call, as the pipeline sees it."""

    stop_on_failure = False

    def __init__(
        self,
        runtime: Runtime,
        reporter: Reporter,
        ledger: Ledger,
        deps: Any,
        tool_timeout: float | None,
    ) -> None:
        self.runtime = runtime
        self.reporter = reporter
        self.ledger = ledger
        self.deps = deps
        self.tool_timeout = tool_timeout

    @property
    def host(self) -> Any:
        """The run, for a tool that delegates to another agent."""
        return None

    async def stored(self, function: Any, *args: Any) -> Any:
        """Call code that uses the store."""
        if self.ledger.backend.durable:
            return await self.runtime.shielded(function, *args)
        return function(*args)

    async def objection(self, call: Call) -> AgentError | None:
        """Why this call must not start, given the caller's earlier ones."""
        return None

    def observe(self, call: Call) -> None:
        """Told when a call starts, and when it is settled."""
