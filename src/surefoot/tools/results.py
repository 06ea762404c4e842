"""The nine ways that a governed call can end. `repr` and `to_dict` hold no values."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Literal, NoReturn, TypeAlias

import attrs

from surefoot.errors import AgentError, ApprovalRequiredError, SideEffectState
from surefoot.stores.ledger import Operation, Stage
from surefoot.tools.validation import Issue


@attrs.frozen
class Proposal:
    """A call that waits for `approve` or `reject`."""

    id: str
    tool_id: str
    arguments: dict[str, Any] = attrs.field(repr=False)
    principal: str | None
    reason: str | None = attrs.field(repr=False)
    expires_at: float | None
    """Seconds since the epoch."""
    run_id: str | None
    """The agent run to resume once it is decided."""

    def to_dict(self) -> dict[str, Any]:
        """JSON data to show to whoever decides. It holds the arguments, so it is not for logs."""
        return attrs.asdict(self)


def proposal_of(operation: Operation) -> Proposal:
    """The proposal that a waiting operation stands for."""
    return Proposal(
        operation.operation_id,
        operation.tool_id,
        operation.arguments,
        operation.principal,
        operation.reason,
        operation.expires_at,
        operation.root_run_id or operation.run_id,
    )


def approval_required(proposals: list[Proposal]) -> ApprovalRequiredError:
    """The error that asks for these decisions."""
    tools = ", ".join(dict.fromkeys(f'"{each.tool_id}"' for each in proposals))
    error = ApprovalRequiredError(
        tools=tools, metadata={"proposal_ids": [each.id for each in proposals]}
    )
    error.proposals = proposals
    return error


@attrs.frozen(repr=False)
class _Result:
    operation_id: str
    stage: Stage
    side_effect_state: SideEffectState
    tool_id: str | None
    replayed: bool
    """Whether this is an earlier call's recorded outcome, so that nothing ran just now."""

    def to_dict(self) -> dict[str, Any]:
        """Log-safe JSON data: no request, argument or result values."""
        names = ("status", "operation_id", "tool_id", "stage", "code", "retryable")
        return {name: getattr(self, name) for name in (*names, "side_effect_state", "replayed")}

    def __repr__(self) -> str:
        facts = ", ".join(f"{k}={v!r}" for k, v in self.to_dict().items() if k != "status")
        return f"{type(self).__name__}({facts})"


@attrs.frozen(repr=False)
class Executed(_Result):
    """The tool ran and returned. With `stage == "record"`, the ledger could not be told yet."""

    status: ClassVar[Literal["executed"]] = "executed"
    code: ClassVar[None] = None
    retryable: ClassVar[bool] = False
    error: ClassVar[None] = None
    tool_id: str
    result: Any

    def unwrap(self) -> Any:
        """The tool's result."""
        return self.result


@attrs.frozen(repr=False)
class _Unexecuted(_Result):
    error: AgentError

    @property
    def code(self) -> str:
        """The error's code."""
        return self.error.code

    @property
    def retryable(self) -> bool:
        """Whether the same call may simply be made again."""
        return self.error.retryable

    def unwrap(self) -> NoReturn:
        """Raise the error."""
        raise copy.copy(self.error) from self.error.__cause__


@attrs.frozen(repr=False)
class NoMatch(_Unexecuted):
    """Nothing in scope fits the request."""

    status: ClassVar[Literal["no_match"]] = "no_match"


@attrs.frozen(repr=False)
class NeedsInput(_Unexecuted):
    """A fact is missing, or the request is ambiguous."""

    status: ClassVar[Literal["needs_input"]] = "needs_input"
    question: str


@attrs.frozen(repr=False)
class Denied(_Unexecuted):
    """The policy refused this exact action, or the host rejected it."""

    status: ClassVar[Literal["denied"]] = "denied"
    tool_id: str
    reason: str


@attrs.frozen(repr=False)
class PendingApproval(_Unexecuted):
    """The host must decide."""

    status: ClassVar[Literal["pending_approval"]] = "pending_approval"
    proposal: Proposal


@attrs.frozen(repr=False)
class InvalidArguments(_Unexecuted):
    """The arguments do not match the tool's schema."""

    status: ClassVar[Literal["invalid_arguments"]] = "invalid_arguments"
    issues: tuple[Issue, ...]

    def to_dict(self) -> dict[str, Any]:
        issues = [{"path": issue.path, "code": issue.code} for issue in self.issues]
        return {**super().to_dict(), "issues": issues}


@attrs.frozen(repr=False)
class Failed(_Unexecuted):
    """A typed operational failure. Read `side_effect_state` before doing anything else."""

    status: ClassVar[Literal["failed"]] = "failed"


@attrs.frozen(repr=False)
class Cancelled(_Unexecuted):
    """The caller cancelled before the call finished."""

    status: ClassVar[Literal["cancelled"]] = "cancelled"


@attrs.frozen(repr=False)
class TimedOut(_Unexecuted):
    """The call's deadline, or the tool's own timeout, passed first."""

    status: ClassVar[Literal["timed_out"]] = "timed_out"


ExecutionResult: TypeAlias = (
    Executed
    | NoMatch
    | NeedsInput
    | Denied
    | PendingApproval
    | InvalidArguments
    | Failed
    | Cancelled
    | TimedOut
)
"""Narrow it with `match`, on the class or on `status`."""

_PLAIN = {each.status: each for each in (NoMatch, Cancelled, TimedOut)}


def result_of(
    operation: Operation, result: Any, error: AgentError | None, replayed: bool
) -> ExecutionResult:
    """The public result of an operation that has ended or waits."""
    op, status = operation, operation.status
    if status == "executed":
        return Executed(op.operation_id, op.stage, "completed", replayed, op.tool_id, result)
    assert error is not None
    common: dict[str, Any] = {
        "operation_id": op.operation_id,
        "stage": op.stage,
        "side_effect_state": error.side_effect_state,
        "tool_id": op.tool_id or None,
        "replayed": replayed,
        "error": error,
    }
    if status == "pending_approval":
        return PendingApproval(**common, proposal=proposal_of(op))
    if status == "denied":
        return Denied(**common, reason=getattr(error, "reason", None) or error.what_happened)
    if status == "needs_input":
        return NeedsInput(**common, question=error.what_happened)
    if status == "invalid_arguments":
        return InvalidArguments(**common, issues=tuple(Issue(*each) for each in op.issues))
    kind: Any = _PLAIN.get(status, Failed)  # type: ignore[call-overload]
    unexecuted: ExecutionResult = kind(**common)
    return unexecuted
