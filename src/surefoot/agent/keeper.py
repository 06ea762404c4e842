"""Holding a run in its store: beginning or claiming it, saving its steps, and ending it.

All of it blocks. `stores/runs.py` has the rules.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import msgspec

from surefoot.agent import recovery, sessions
from surefoot.agent.effects import Effects
from surefoot.agent.state import RunState
from surefoot.errors import (
    AgentError,
    ConflictError,
    NotFoundError,
    StoreUnavailableError,
    WrongPrincipalError,
)
from surefoot.messages import Message
from surefoot.redaction import holds_secret, mask, mask_text
from surefoot.runtime.reporter import log
from surefoot.stores import runs
from surefoot.stores.backend import Change
from surefoot.stores.ledger import Ledger, Operation
from surefoot.stores.records import encode
from surefoot.tools.call import new_id


class Keeper:
    """One holder's claim on one run."""

    held = False
    """Whether the store may have this run as ours."""
    session: runs.Session | None = None
    _in_doubt = 0

    def __init__(self, ledger: Ledger, state: RunState) -> None:
        self._ledger = ledger
        self._backend = ledger.backend
        self.state = state

    def begin(self, is_named: bool, most_characters: int | None) -> bool:
        """Store a new run, and put its session's messages first. `False` if that is busy."""
        header = self.state.header
        header.holder = header.nonce
        self._ledger.backlog.catch_up()
        while True:
            header.revision = self._revision_to_replace() if is_named else 0
            changes: list[Change] = []
            if header.session_id is not None:
                taken = sessions.take(self._ledger, header, most_characters)
                if taken is None:
                    return False
                self.session, changes = taken
            self.held = True
            if self._write(changes, afresh=header.revision > 0):
                break
            self.held = False
        if self.session is not None:
            self.session.revision += 1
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
        raise ConflictError(
            subject=f'Run "{header.run_id}"',
            state="already in the store",
            remedy="Resume it, or use a new run_id=.",
            side_effect_state="unknown",
        )

    def claim(self, effects: Effects) -> dict[int, Operation]:
        """Take over the stopped run that `state` names; return its open calls' records."""
        asked = self.state.header
        self._ledger.backlog.catch_up()
        header = runs.read_run(self._backend, asked.run_id)
        if header is None:
            raise NotFoundError(resource="Run", identifier=asked.run_id)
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
            state = recovery.load(self._ledger, header, effects)
            recorded = recovery.recorded_calls(self._ledger, state)
            header.status, header.holder, header.restartable = "running", new_id(""), False
            if header.session_id is not None:
                self.session = runs.read_session(self._backend, header.session_id)
            self.state, self.held = state, True
            if self._write():
                self._join_session()
                return recorded
            self.held, refusal = False, "running"
        raise ConflictError(subject=f'Run "{asked.run_id}"', state=refusal)

    def _join_session(self) -> None:
        if self.session is not None:
            earlier = runs.read_messages(self._backend, self.session.session_id)
            self.state.messages[:0] = earlier
            self.state.prompt_index += len(earlier)
            self.state.effects.inherit(self.session.doubts)

    def save(self) -> None:
        """Store what has happened since the last save."""
        self._insist()

    def finish(self) -> None:
        """End the run, and hand its messages to its session."""
        state, changes = self.state, []
        state.header.status = "finished"
        if self.session is not None:
            ended = msgspec.structs.replace(
                self.session, run_id=None, doubts=state.effects.still_unknown()
            )
            own = [storable(message) for message in state.messages[state.prompt_index :]]
            changes.append(runs.session_change(ended, own))
        self._insist(changes)

    def stop(self) -> bool:
        """Leave the run for `resume`, now or once the store is back. `False` if that cannot be."""
        self.state.header.status = "stopped"
        try:
            self._insist()
        except StoreUnavailableError as error:
            log.error("Could not store run %r", self.state.header.run_id, exc_info=error)
            self._ledger.backlog.add(self.state.header.run_id, self._insist)
        except AgentError:
            return False
        return True

    def _insist(self, changes: Sequence[Change] = ()) -> None:
        header = self.state.header
        while not self._write(changes):
            stored = runs.read_run(self._backend, header.run_id)
            if (
                stored is None
                or stored.holder != header.holder
                or stored.revision == header.revision
            ):
                state = "no longer held by this worker"
                raise ConflictError(subject=f'Run "{header.run_id}"', state=state)
            # Our own last write went through, though we never heard so.
            header.revision = stored.revision
            del self.state.unsaved[: self._in_doubt]
            self._in_doubt = 0
            if stored.status == "finished":
                return

    def _write(self, changes: Sequence[Change] = (), *, afresh: bool = False) -> bool:
        state, notes = self.state, self.state.effects.unsaved
        state.unsaved.extend(runs.Entry(effect=notes.pop(name)) for name in list(notes))
        entries = [
            entry
            if entry.message is None
            else msgspec.structs.replace(entry, message=storable(entry.message))
            for entry in state.unsaved
        ]
        change = runs.run_change(self._backend, state.header, entries, afresh=afresh)
        try:
            written = self._backend.write(change, *changes)
        except BaseException:
            self._in_doubt = self._in_doubt or len(entries)
            raise
        if written:
            state.header.revision += 1
            state.unsaved.clear()
            self._in_doubt = 0
        return written


def storable(message: Message) -> Message:
    """`message` without known secrets. A call that held one can no longer be made as asked."""
    if not holds_secret(encode((message.text, message.reasoning, message.tool_calls))):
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
