"""A run's conversation. It changes only by log entries, so a resumed run is the same run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from surefoot.agent.effects import Effects
from surefoot.agent.history import result_message
from surefoot.agent.result import Step
from surefoot.errors import AgentError
from surefoot.messages import Message, ToolCall, Usage
from surefoot.stores.ledger import Operation
from surefoot.stores.runs import CallSummary, Entry, RunHeader
from surefoot.tools.call import Call
from surefoot.tools.results import ExecutionResult, result_of


@attrs.define
class _Turn:
    reply: Message
    model_id: str
    usage: Usage
    paused: bool
    answers: dict[int, tuple[Message, ExecutionResult]] = attrs.Factory(dict)
    touched: set[int] = attrs.Factory(set)


class RunState:
    """The results of a reply's calls join `messages` together, once all are in."""

    def __init__(self, header: RunHeader, effects: Effects) -> None:
        self.header = header
        self.effects = effects
        self.messages: list[Message] = []
        self.prompt_index = 0
        self.turns: list[_Turn] = []
        self.unsaved: list[Entry] = []
        self.options: dict[str, Any] = {}

    def add(self, entry: Entry, outcome: ExecutionResult | None = None) -> None:
        """Make a change, and keep it for the next save."""
        self.unsaved.append(entry)
        self.apply(entry, outcome)

    def apply(self, entry: Entry, outcome: ExecutionResult | None = None) -> None:
        """Make a change that is already stored."""
        if entry.effect is not None:
            self.effects.note(entry.effect)
        elif entry.options is not None:
            self.options = entry.options
        elif entry.position is not None:
            turn = self.turns[-1]
            if entry.message is None or entry.call is None:
                turn.touched.add(entry.position)
                return
            outcome = outcome or _restored(entry.call, entry.message)
            turn.answers[entry.position] = (entry.message, outcome)
            if len(turn.answers) == len(turn.reply.tool_calls):
                self.messages.extend(turn.answers[each][0] for each in range(len(turn.answers)))
        elif entry.message is not None:
            self.messages.append(entry.message)
            if entry.model_id is not None:
                usage = entry.usage or Usage()
                self.turns.append(_Turn(entry.message, entry.model_id, usage, entry.paused))

    def open_calls(self) -> Iterator[tuple[int, ToolCall, str]]:
        """The latest reply's calls that have no result: position, call and operation id."""
        if self.turns and (turn := self.turns[-1]).reply is self.messages[-1]:
            for position, asked in enumerate(turn.reply.tool_calls):
                if position not in turn.answers:
                    yield position, asked, f"op_{self.header.nonce}_{len(self.turns)}_{position}"

    def answer(self, position: int, call: Call, most_characters: int | None) -> None:
        """Give an open call its result."""
        op = call.operation
        message = result_message(self.turns[-1].reply.tool_calls[position], call, most_characters)
        summary = CallSummary(
            op.operation_id, op.tool_id, op.status, op.stage, op.side_effect_state, op.error
        )
        self.add(Entry(message, position=position, call=summary), call.outcome())

    @property
    def awaits_the_ledger(self) -> bool:
        """Whether an open call has a record, such as a proposal, that only this run can settle."""
        return any(position in self.turns[-1].touched for position, _, _ in self.open_calls())

    def steps(self) -> list[Step]:
        """The run's replies so far."""
        return [
            Step(
                turn.model_id,
                turn.reply.text,
                turn.reply.tool_calls,
                turn.usage,
                tuple(turn.answers[each][1] for each in sorted(turn.answers)),
            )
            for turn in self.turns
        ]

    def conversation(self) -> list[Message]:
        """`messages`, with the results so far of a reply that is not fully answered."""
        if not any(self.open_calls()):
            return list(self.messages)
        answers = self.turns[-1].answers
        return [*self.messages, *(answers[each][0] for each in sorted(answers))]


def _restored(summary: CallSummary, message: Message) -> ExecutionResult:
    """A stored call's outcome. Its result is the text that the model read."""
    operation = Operation(
        summary.operation_id,
        0.0,
        tool_id=summary.tool_id,
        status=summary.status,
        stage=summary.stage,
        side_effect_state=summary.state,
    )
    error = None if summary.error is None else AgentError.from_dict(summary.error)
    return result_of(operation, message.text, error, True)
