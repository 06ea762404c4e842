"""What a run gives back."""

from __future__ import annotations

from typing import Generic

import attrs
from typing_extensions import TypeVar

from surefoot.errors import SideEffectState
from surefoot.messages import Message, ToolCall, Usage
from surefoot.tools.results import ExecutionResult

Output = TypeVar("Output", default=str, covariant=True)


@attrs.frozen
class Step:
    """One reply of a model, and what came of the tool calls in it."""

    model_id: str
    text: str
    tool_calls: tuple[ToolCall, ...]
    usage: Usage
    tool_results: tuple[ExecutionResult, ...]
    """In call order. In a run that stopped, calls that are still open have none."""


@attrs.frozen(repr=False)
class RunProgress:
    """How far a run has come. A stopped run's error has it as `run`."""

    run_id: str
    messages: list[Message]
    """The whole conversation, history included, fit to pass as `history=`."""
    steps: list[Step]
    usage: Usage
    """Of every reply, discarded and delegated ones included."""
    side_effect_state: SideEffectState

    def __repr__(self) -> str:
        return f"{type(self).__name__}(run_id={self.run_id!r}, steps={len(self.steps)})"


@attrs.frozen(repr=False)
class RunResult(RunProgress, Generic[Output]):
    """A finished run. It always holds a whole answer."""

    output: Output
