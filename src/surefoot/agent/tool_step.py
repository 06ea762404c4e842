"""One reply's tool calls, through the pipeline and back into the conversation."""

from __future__ import annotations

import copy
from time import time

from surefoot.agent.context import RunContext
from surefoot.agent.recovery import may_go_again
from surefoot.errors import AgentError, ApprovalRequiredError, ToolExecutionError
from surefoot.stores.ledger import HELD, Operation
from surefoot.stores.runs import Entry
from surefoot.tools.call import Call, new_operation
from surefoot.tools.catalogue import Snapshot
from surefoot.tools.dispatch import report_end
from surefoot.tools.results import approval_required


async def answer_open_calls(
    run: RunContext, offered: Snapshot, recorded: dict[int, Operation]
) -> None:
    """Give each open call its result, or raise and leave the unfinished ones for `resume`."""
    state = run.state
    open_calls = list(state.open_calls())
    run.budget.spend_calls(len(open_calls))
    calls: dict[int, Call] = {}
    answered, interrupted = 0, True
    try:
        for position, asked, operation_id in open_calls:
            call = calls[position] = _call_for(run, operation_id, recorded.get(position))
            call.call_id = asked.id
            if not call.settled:
                call.operation.tool_id = asked.name
                arguments = None if asked.malformed else asked.arguments
                await run.core.admission.admit(call, run, arguments, offered.by_id.get(asked.name))
        if any(call.operation.status == "pending_approval" for call in calls.values()):
            for call in calls.values():
                if call.settled:
                    report_end(call, run)
        else:
            await run.core.dispatcher.run(list(calls.values()), run)
        interrupted = run.runtime.stop_reason() is not None
    finally:
        for position, call in calls.items():
            if _is_final(call, interrupted):
                state.answer(position, call, run.options.max_tool_output)
                answered += 1
            elif call.operation.revision and call.operation.effect != "read":
                state.add(Entry(position=position))
        if answered < len(open_calls):
            run.budget.give_back_calls(len(open_calls) - answered)
    if answered < len(open_calls) or run.stop_on_failure:
        run.runtime.check()
        _raise_for(list(calls.values()), run.stop_on_failure)


def _call_for(run: RunContext, operation_id: str, recorded: Operation | None) -> Call:
    if recorded is None:
        operation = new_operation(run.state.header.principal, operation_id)
        operation.run_id, operation.root_run_id = run.id, run.root_id
        return Call(operation)
    call = Call(recorded)
    if not may_go_again(recorded):
        call.replay(recorded)
        return call
    if recorded.status != "approved" and time() > recorded.created_at + run.options.approval_ttl:
        recorded.decided_by = recorded.decided_at = None  # its approval, if any, has lapsed
    if recorded.side_effect_state != "not_started":
        run.effects.expect_repeat(operation_id)
        if recorded.delegated and recorded.effect != "read":
            run.delegated_before.add(operation_id)
    return call


def _is_final(call: Call, interrupted: bool) -> bool:
    """Whether this is the call's result, rather than where it was when the run stopped."""
    if not call.settled or call.halts or call.operation.status in (*HELD, "pending_approval"):
        return False
    if call.error is None or call.replayed or not interrupted:
        return True
    return not (call.operation.delegated or call.error.code in ("aborted", "deadline_exceeded"))


def _raise_for(calls: list[Call], stop_on_failure: bool) -> None:
    unfinished = [call.error for call in calls if call.error and not _is_final(call, False)]
    for error in unfinished:
        if not isinstance(error, ApprovalRequiredError):
            raise _own(error)
    if unfinished:
        raise approval_required([p for e in unfinished for p in getattr(e, "proposals", ())])
    for call in calls:
        if call.error is None or not stop_on_failure:
            continue
        if isinstance(call.error, ToolExecutionError):
            raise _own(call.error)
        raise ToolExecutionError(
            tool_id=call.operation.tool_id,
            error_type=type(call.error).__name__,
            detail=call.error.what_happened,
        ) from call.error


def _own(error: AgentError) -> AgentError:
    """A copy for the run to raise, since the call's own says what that call alone did."""
    twin = copy.copy(error)
    twin.__cause__, twin.run_id = error.__cause__, None
    return twin
