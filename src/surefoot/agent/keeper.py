"""Holding a run in its store: beginning or claiming it, saving its steps, and ending it.

All of it blocks. `stores/runs.py` has the rules.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs
import msgspec

from surefoot.agent import recovery, sessions
from surefoot.agent.budget import Budget
from surefoot.agent.state import RunState
from surefoot.errors import (
    AgentError,
    ConflictError,
    NotFoundError,
    StoreUnavailableError,
    WrongPrincipalError,
)
from surefoot.messages import Message
from surefoot.redaction import holds_secret, mask, mask_text, redacted_copy
from surefoot.runtime.reporter import log
from surefoot.stores import runs
from surefoot.stores.backend import Change
from surefoot.stores.ledger import Ledger, Operation
from surefoot.stores.records import encode
from surefoot.tools.call import new_id

_REMEDIES = {
    "stopped": "Resume it: a new run could repeat its writes.",
    "running": "Wait for it to end.",
    "finished": "Its work is done. Use a new run_id= only to do that work again.",
}


class Keeper:
    """One holder's claim on one run."""

    held = False
    """Whether the store may have this run as ours."""
    lost = False
    """Whether another worker has taken it over."""
    _session: runs.Session | None = None
    _beginning = False

    def __init__(self, ledger: Ledger, state: RunState, budget: Budget) -> None:
        self._ledger = ledger
        self._backend = ledger.backend
        self.state = state
        self._budget = budget

    def begin(self, is_named: bool, most_characters: int | None) -> bool:
        """Store a new run, and put its session's messages first. `False` if that is busy."""
        header, prompt = self.state.header, self.state.messages[-1]
        header.holder = header.nonce
        self._ledger.backlog.catch_up()
        while True:
            header.revision = self._revision_to_replace() if is_named else 0
            changes: list[Change] = []
            if header.session_id is not None:
                taken = sessions.take(self._ledger, header, prompt, most_characters)
                if taken is None:
                    return False
                self._session, changes = taken
            self.held = self._beginning = True
            self.held = self._write(changes, afresh=header.revision > 0)
            self._beginning = False
            if self.held:
                break
        if self._session is not None:
            self._session.revision += 1
        self._join_session()
        return True

    def _revision_to_replace(self) -> int:
        header = self.state.header
        earlier = runs.read_run(self._backend, header.run_id)
        if earlier is None:
            return 0
        same = (earlier.principal, earlier.session_id) == (header.principal, header.session_id)
        if same and earlier.status == "stopped" and earlier.restartable:
            return earlier.revision
        status = earlier.status if same else "taken"
        error = ConflictError(
            subject=f'Run "{header.run_id}"',
            state=f"already {status}",
            remedy=_REMEDIES.get(status, "Use a new run_id=."),
            side_effect_state="unknown",
        )
        error.resumable, error.details["run_status"] = status == "stopped", status
        raise error

    def claim(self, accept: Callable[[], None]) -> dict[int, Operation]:
        """Take over the stopped run that `state` names; return its open calls' records.

        `accept` sees the restored state first, and may refuse it.
        """
        state, budget, asked = self.state, self._budget, self.state.header
        self._ledger.backlog.catch_up()
        header = runs.read_run(self._backend, asked.run_id)
        if header is None:
            raise NotFoundError(
                resource="Run",
                identifier=asked.run_id,
                hint="Resume it on the store that it ran on. The default one ends with its agent.",
            )
        if asked.principal not in (None, header.principal):
            raise WrongPrincipalError(resource="run")
        refusal = None
        if header.agent != asked.agent:
            refusal = f'a run of the agent "{header.agent}"'
        elif header.parent_run_id != asked.parent_run_id:
            refusal = f'part of run "{header.parent_run_id}", which is the one to resume'
        elif header.status != "stopped" and not (
            header.parent_run_id and header.status == "finished"
        ):
            refusal = header.status
        else:
            state.header, budget.usage = header, header.usage
            budget.tokens, budget.calls = header.tokens_spent, header.calls_spent
            recovery.restore(self._ledger, state)
            accept()
            recorded = recovery.recorded_calls(self._ledger, state)
            header.status, header.holder, header.restartable = "running", new_id(""), False
            header.stopped_by = None
            if header.session_id is not None:
                self._session = runs.read_session(self._backend, header.session_id)
            self.held = True
            if self._write():
                self._join_session()
                return recorded
            self.held, refusal = False, "running"
        raise ConflictError(subject=f'Run "{asked.run_id}"', state=refusal)

    def _join_session(self) -> None:
        if self._session is not None:
            earlier = runs.read_messages(self._backend, self._session.session_id)
            self.state.messages[:0] = earlier
            self.state.prompt_index += len(earlier)
            self.state.effects.inherit(self._session.doubts, self._ledger)

    def save(self) -> None:
        """Store what has happened since the last save."""
        self._insist()

    def finish(self) -> None:
        """End the run, and hand its messages to its session."""
        state, changes = self.state, []
        state.header.status = "finished"
        if self._session is not None:
            ended = msgspec.structs.replace(
                self._session, run_id=None, doubts=state.effects.untold_doubts()
            )
            own = [storable(message) for message in state.messages[state.prompt_index :]]
            changes.append(runs.session_change(ended, own))
        try:
            self._insist(changes)
        except StoreUnavailableError:
            # If only the reply was lost, the run is over and no resume could fetch its answer.
            stored = self._adopt_unheard_write()
            if stored is None or stored.status != "finished":
                raise

    def stop(self, cause: AgentError) -> bool:
        """Leave the run for `resume`, now or once the store is back. `False` if that cannot be."""
        header = self.state.header
        header.status, header.stopped_by = "stopped", str(cause.code)
        header.restartable = cause.retryable and not (
            header.parent_run_id or self.state.awaits_the_ledger
        )
        write = self._take_back if self._beginning else self._insist
        try:
            write()
        except Exception as error:
            if not self.lost:
                log.error("Could not store run %r", header.run_id, exc_info=redacted_copy(error))
            if not isinstance(error, StoreUnavailableError):
                return False
            self._ledger.backlog.add(f"{header.run_id} {header.holder}", write)
        return not self._beginning

    def _take_back(self) -> None:
        """Stop the run only if its first write went through: without it, it has no session."""
        if self._adopt_unheard_write() is not None:
            self._insist()

    def _insist(self, changes: Sequence[Change] = ()) -> None:
        while not self._write(changes):
            if (stored := self._adopt_unheard_write()) is None:
                self.lost = True
                subject = f'Run "{self.state.header.run_id}"'
                raise ConflictError(subject=subject, state="no longer held by this worker")
            if stored.status == "finished":
                return

    def _adopt_unheard_write(self) -> runs.RunHeader | None:
        """The stored header, if a write of ours went through though we never heard so."""
        header = self.state.header
        stored = runs.read_run(self._backend, header.run_id)
        if stored is None or stored.status == "superseded" or stored.holder != header.holder:
            return None
        if stored.revision == header.revision:
            return None
        del self.state.unsaved[: stored.log_length - header.log_length]
        header.revision, header.log_length = stored.revision, stored.log_length
        return stored

    def _write(self, changes: Sequence[Change] = (), *, afresh: bool = False) -> bool:
        state, budget, notes = self.state, self._budget, self.state.effects.unsaved
        header = state.header
        header.usage = budget.usage
        header.tokens_spent, header.calls_spent = budget.tokens, budget.calls
        state.unsaved.extend(runs.Entry(effect=notes.pop(name)) for name in list(notes))
        entries = [
            entry
            if entry.message is None
            else msgspec.structs.replace(entry, message=storable(entry.message))
            for entry in state.unsaved
        ]
        change = runs.run_change(self._backend, header, entries, afresh=afresh)
        if not self._backend.write(change, *changes):
            return False
        header.revision += 1
        header.log_length += len(entries)
        state.unsaved.clear()
        return True


def storable(message: Message) -> Message:
    """`message` without known secrets. A call that held one can no longer be made as asked."""
    words = (message.text, message.reasoning, message.tool_calls, message.vendor_state)
    if not holds_secret(encode(words)):
        return message
    calls = tuple(
        attrs.evolve(call, arguments=mask(call.arguments), malformed=True)
        if holds_secret(encode(call.arguments))
        else call
        for call in message.tool_calls
    )
    return attrs.evolve(
        message,
        text=mask_text(message.text),
        reasoning=mask_text(message.reasoning),
        tool_calls=calls,
        vendor_state=None,
    )
