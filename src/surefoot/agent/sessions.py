"""Taking, reading and deleting a session. All of it blocks."""

from __future__ import annotations

import attrs

from surefoot.agent import recovery
from surefoot.agent.effects import Effects
from surefoot.agent.history import cut
from surefoot.agent.state import RunState
from surefoot.errors import ConflictError, NeverStartedError, WrongPrincipalError
from surefoot.messages import Message
from surefoot.stores import runs
from surefoot.stores.backend import Change
from surefoot.stores.ledger import Ledger, Operation
from surefoot.tools.results import approval_required, proposal_of

REFUSALS = ("content_filtered", "context_length_exceeded", "invalid_request")
"""The provider will not take the conversation as it is, so resuming cannot help."""
_SHORT = 2000
_UNANSWERED = "[This was stopped before it was answered. Nothing was done.]"


def _open(
    ledger: Ledger, session_id: str, principal: str | None
) -> tuple[runs.Session, runs.RunHeader | None]:
    """The session, which may be new, and its unfinished run."""
    session = runs.read_session(ledger.backend, session_id)
    if not session.exists:
        session.principal = principal
    elif session.principal != principal:
        raise WrongPrincipalError(resource="session")
    unfinished = None if session.run_id is None else runs.read_run(ledger.backend, session.run_id)
    return session, unfinished


def busy(session_id: str) -> ConflictError:
    """The error for a session that another run is using."""
    return ConflictError(
        subject=f'Session "{session_id}"',
        state="in use by another run",
        remedy="Try again once that run has ended, or raise max_wait=.",
        retryable=True,
    )


def take(
    ledger: Ledger, header: runs.RunHeader, prompt: Message, most_characters: int | None
) -> tuple[runs.Session, list[Change]] | None:
    """The writes that give the session to a new run; `None` while another is running on it.

    A stopped run of the session is superseded: its calls get results from the ledger, and its
    messages join the session.
    """
    assert header.session_id is not None
    session, earlier = _open(ledger, header.session_id, header.principal)
    changes, messages = [], []
    if earlier is not None and earlier.run_id != header.run_id:
        if earlier.status != "stopped":
            return None
        state = recovery.restore(ledger, RunState(earlier, Effects()))
        if any(state.open_calls()):
            _refuse_to_drop_proposals(ledger, earlier.run_id)
        recovery.give_up_open_calls(ledger, state, most_characters)
        messages = _left_behind(state, prompt)
        session.doubts = [*session.doubts, *state.effects.untold_doubts()]
        earlier.status = "superseded"
        changes.append(runs.run_change(ledger.backend, earlier))
    session.run_id, session.exists = header.run_id, True
    return session, [runs.session_change(session, messages), *changes]


def _left_behind(state: RunState, prompt: Message) -> list[Message]:
    """What a superseded run adds to its session."""
    header, messages = state.header, state.messages
    if messages[0] == prompt and (header.restartable or not state.turns):
        return []  # this is its retry
    if not state.turns:
        if header.stopped_by not in (None, "aborted", "deadline_exceeded"):
            return []
        # Without an answer, the model would take the prompt for one that is still to be acted on.
        return [_shortened(messages[0]), Message("assistant", _UNANSWERED)]
    if header.stopped_by in REFUSALS:
        return [_shortened(each) if each.role == "tool" else each for each in messages]
    return messages


def _shortened(message: Message) -> Message:
    """No provider has accepted it, and one that will not would fail every later run too."""
    return attrs.evolve(message, text=cut(message.text, _SHORT), attachments=())


def _waiting_on(ledger: Ledger, run_id: str) -> list[Operation]:
    return [each for each in ledger.waiting() if (each.root_run_id or each.run_id) == run_id]


def _refuse_to_drop_proposals(ledger: Ledger, run_id: str) -> None:
    if not (waiting := _waiting_on(ledger, run_id)):
        return
    undecided = [proposal_of(each) for each in waiting if each.status == "pending_approval"]
    error = (
        approval_required(undecided)
        if undecided
        else ConflictError(
            subject=f'The session\'s run "{run_id}"',
            state="approved and waiting to go on",
            remedy="Resume it first.",
        )
    )
    error.run_id, error.resumable = run_id, True
    raise error


def read(ledger: Ledger, session_id: str, principal: str | None) -> list[Message]:
    """The session's messages, with those of its unfinished run."""
    while True:
        session, unfinished = _open(ledger, session_id, principal)
        messages = runs.read_messages(ledger.backend, session_id)
        if unfinished is not None:
            messages += recovery.restore(ledger, RunState(unfinished, Effects())).conversation()
        if _open(ledger, session_id, principal)[0].revision == session.revision:
            return messages


def delete(ledger: Ledger, session_id: str, principal: str | None) -> bool:
    """Delete the session and its stopped run, whose proposals are withdrawn."""
    backend = ledger.backend
    while True:
        session, unfinished = _open(ledger, session_id, principal)
        if not session.exists:
            return False
        changes = [runs.session_removal(session)]
        if unfinished is not None:
            if unfinished.status == "running":
                raise busy(session_id)
            unfinished.status = "superseded"
            changes.append(runs.run_change(backend, unfinished))
        if backend.write(*changes):
            for each in _waiting_on(ledger, unfinished.run_id) if unfinished else ():
                each.fail(NeverStartedError(tool_id=each.tool_id), "cancelled")
                ledger.advance(each)
            return True
