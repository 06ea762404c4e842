"""What a run has done to the world, and which writes it therefore may not send again."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from surefoot.errors import (
    AgentError,
    AlreadyCompletedError,
    OutcomeUnknownError,
    SideEffectState,
)
from surefoot.stores.ledger import Ledger, Operation
from surefoot.stores.records import digest, encode
from surefoot.stores.runs import EffectNote
from surefoot.tools.tool import Tool


def _arguments_digest(arguments: object) -> str:
    if isinstance(arguments, msgspec.Raw):
        arguments = msgspec.json.decode(arguments)
    return digest(_same_numbers(arguments))


def _same_numbers(value: object) -> object:
    """A model may write the same amount as 5 and then as 5.0, and a default as null."""
    if isinstance(value, dict):
        return {key: _same_numbers(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_same_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _mean_the_same(tool: Tool, *calls: Operation) -> bool:
    """Whether the handler would get equal values: defaults filled in, and "5.0" as "5.00"."""
    try:
        if tool._signature is None:
            described = tool.schema.get("properties", {}).items()
            defaults = {name: each["default"] for name, each in described if "default" in each}
        else:
            defaults = {field.name: field.default for field in tool._signature.fields}
        one, other = (
            defaults | tool._accept(msgspec.json.decode(encode(each.arguments))) for each in calls
        )
        return _without_tuples(one) == _without_tuples(other)
    except Exception:  # the tool has changed since, or its values cannot be compared
        return False


def _without_tuples(values: dict[str, object]) -> dict[str, object]:
    # A list's default is often `()`.
    return {name: list(each) if type(each) is tuple else each for name, each in values.items()}


class Effects:
    """A delegated run tells its parent everything, and shares its doubts."""

    def __init__(self, parent: Effects | None = None) -> None:
        self._parent = parent
        self._notes: dict[str, EffectNote] = {}
        self.unsaved: dict[str, EffectNote] = {}
        self.doubts: dict[str, EffectNote] = parent.doubts if parent else {}
        """Writes that were ever unknown, those of the session's earlier runs included."""
        self._told: set[str] = parent._told if parent else set()
        """Those of them whose true outcome the model has read."""

    def observe(self, operation: Operation, *, untold: bool = False) -> None:
        """Take note of where an operation stands; `untold` if the model has yet to hear of it."""
        if operation.effect == "read":
            return
        name, state = operation.operation_id, operation.side_effect_state
        known = self._notes.get(name)
        arguments, cut_off = (known.arguments, known.cut_off) if known else (None, False)
        repeated = known is not None and known.repeated
        if state == "not_started":
            if known is None or (repeated and not operation.reconciled_at):
                return
            arguments, cut_off, repeated = None, False, False
        elif operation.is_unresolved and operation.effect == "write":
            arguments = arguments or _arguments_digest(operation.arguments)
            cut_off = operation.cut_off
        elif untold:  # it ended late, and the model will read its true result
            cut_off = False
            self._told.add(name)
        tool_id, effect = operation.tool_id, operation.effect
        self.note(EffectNote(name, tool_id, effect, state, arguments, cut_off, repeated))

    def expect_repeat(self, operation_id: str) -> None:
        """An interrupted idempotent call is made again."""
        if (known := self._notes.get(operation_id)) is not None:
            self.note(msgspec.structs.replace(known, repeated=True))

    def note(self, note: EffectNote) -> None:
        """Take over a note, as stored or as a delegate made it."""
        self._notes[note.operation_id] = self.unsaved[note.operation_id] = note
        if note.arguments is None:
            self.doubts.pop(note.operation_id, None)
        else:
            self.doubts[note.operation_id] = note
        if self._parent is not None:
            self._parent.note(note)

    def inherit(self, doubts: Iterable[EffectNote], ledger: Ledger) -> None:
        """Refuse the very same writes as these, which an earlier run left unknown. It blocks."""
        for note in doubts:
            operation = ledger.get(note.operation_id)
            if operation is None and ledger.backend.durable:
                continue  # it was pruned, so it was settled
            state = operation.side_effect_state if operation else note.state
            inherited = msgspec.structs.replace(note, state=state, cut_off=False)
            self.doubts.setdefault(note.operation_id, inherited)

    def refresh(self, ledger: Ledger) -> None:
        """Learn what became of the unknown operations. It blocks."""
        for note in list(self._notes.values()):
            if note.state == "unknown" and (operation := ledger.get(note.operation_id)):
                self.observe(operation)

    def untold_doubts(self) -> list[EffectNote]:
        """The doubts that the session's next run must heed."""
        return [
            note
            for name, note in self.doubts.items()
            if note.state == "unknown" or (note.state == "completed" and name not in self._told)
        ]

    def doubt_writes(self, ledger: Ledger) -> list[str]:
        """Guard against a repeat of every write so far, and name their tools. It blocks."""
        writes = [n for n in self._notes.values() if n.effect == "write" and n.state == "completed"]
        for note in writes:
            if operation := ledger.get(note.operation_id):
                arguments = _arguments_digest(operation.arguments)
                self.note(msgspec.structs.replace(note, arguments=arguments))
                self._told.discard(note.operation_id)
        return [note.tool_id for note in writes]

    @property
    def state(self) -> SideEffectState:
        """Over the whole run."""
        states = {note.state for note in self._notes.copy().values()}
        if "unknown" in states:
            return "unknown"
        return "completed" if "completed" in states else "not_started"

    @property
    def may_have_written(self) -> bool:
        """Whether running it all again could repeat a write."""
        notes = self._notes.copy().values()
        return any(note.effect == "write" and note.state != "not_started" for note in notes)

    def objection(self, tool: Tool, operation: Operation, ledger: Ledger) -> AgentError | None:
        """Why this write must not be sent, if it must not. It blocks."""
        arguments = _arguments_digest(operation.arguments)
        for note in list(self.doubts.values()):
            if note.tool_id != operation.tool_id:
                continue
            earlier = ledger.get(note.operation_id)
            same_call = note.arguments == arguments or (
                earlier is not None and _mean_the_same(tool, earlier, operation)
            )
            if not (same_call or note.cut_off):
                continue
            state = earlier.side_effect_state if earlier else note.state
            # A model that was told "cut off" may ask again in other words, however it ended.
            in_doubt = state == "unknown" or note.cut_off
            if in_doubt and not (earlier and earlier.reconciled_at):
                return OutcomeUnknownError(tool_id=note.tool_id, operation_id=note.operation_id)
            if earlier is not None and note.operation_id in self._notes:
                self.observe(earlier)
            if state == "completed" and same_call:
                self._told.add(note.operation_id)
                return AlreadyCompletedError(tool_id=note.tool_id, operation_id=note.operation_id)
        return None
