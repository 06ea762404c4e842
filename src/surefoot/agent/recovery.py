"""What became of the calls that were open when a run stopped. All of it blocks."""

from __future__ import annotations

from surefoot.agent.effects import Effects
from surefoot.agent.state import RunState
from surefoot.errors import NeverStartedError, OutcomeUnknownError
from surefoot.stores import runs
from surefoot.stores.ledger import HELD, Ledger, Operation
from surefoot.tools.call import Call, new_operation

_INTERRUPTIONS = ("aborted", "deadline_exceeded", "outcome_unknown")


def restore(ledger: Ledger, state: RunState) -> RunState:
    """Fill `state` with its run's own messages, and its effects as the ledger now has them."""
    for entry in runs.read_entries(ledger.backend, state.header.run_id):
        state.apply(entry)
    state.prompt_index = state.header.history_length
    state.effects.unsaved.clear()
    state.effects.refresh(ledger)
    return state


def recorded_calls(ledger: Ledger, state: RunState) -> dict[int, Operation]:
    """The ledger's record of each open call that has one, by position."""
    recorded = {}
    for position, asked, operation_id in state.open_calls():
        operation = ledger.get(operation_id)
        if operation is None and position in state.turns[-1].touched:
            # A full memory store dropped it, so nobody can say that it did not run.
            operation = new_operation(state.header.principal, operation_id)
            operation.tool_id, operation.arguments = asked.name, asked.arguments
            operation.stage, operation.cut_off = "run", True
            operation.fail(OutcomeUnknownError(tool_id=asked.name, operation_id=operation_id))
        if operation is None:
            continue
        recorded[position] = operation
        if not operation.delegated:
            state.effects.observe(operation, untold=True)
        else:
            _delegates_effects(ledger, state, operation_id)
    return recorded


def _delegates_effects(ledger: Ledger, state: RunState, operation_id: str) -> Effects:
    """What the run behind a delegating call has done. `state` learns it too."""
    effects = Effects(state.effects)
    if child := runs.read_run(ledger.backend, child_run_id(operation_id)):
        recorded_calls(ledger, restore(ledger, RunState(child, effects)))
    return effects


def child_run_id(operation_id: str) -> str:
    """The run that a delegating call starts."""
    return "run_" + operation_id.removeprefix("op_")


def may_go_again(operation: Operation) -> bool:
    """Whether a recorded call is to be dispatched, rather than answered from its record."""
    if operation.status == "approved":
        return True
    if operation.status in HELD or operation.stage not in ("run", "record"):
        return False
    if operation.delegated:  # the delegate's own run knows what is left to do
        return True
    if operation.side_effect_state == "not_started":
        code = (operation.error or {}).get("code")
        return code in (*_INTERRUPTIONS, "never_started") or operation.stage == "record"
    interrupted = (operation.error or {}).get("code") in _INTERRUPTIONS
    return interrupted and operation.effect != "write"


def give_up_open_calls(ledger: Ledger, state: RunState, most_characters: int | None) -> None:
    """Answer every open call from the record, for a run that will not be resumed."""
    recorded = recorded_calls(ledger, state)
    for position, asked, operation_id in list(state.open_calls()):
        call = Call(new_operation(state.header.principal, operation_id))
        call.operation.tool_id = asked.name
        if position in recorded:
            call.replay(recorded[position])
            # The model never read the delegate's answer, so it may well ask for the same again.
            if call.operation.delegated and call.error is not None:
                done = _delegates_effects(ledger, state, operation_id).doubt_writes(ledger)
                call.advice = f"It had already run: {', '.join(done)}" if done else ""
        else:
            call.refuse(NeverStartedError(tool_id=asked.name))
        state.answer(position, call, most_characters)
