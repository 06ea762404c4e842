"""What a run reports as it goes. Match on the class, or on `type`.

Errors, tool arguments and tool results in events are redacted. Text is the model's own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Literal, Self, TypeAlias

import attrs

from surefoot.errors import AgentError, SideEffectState
from surefoot.messages import Usage


@attrs.frozen
class _Event:
    run_id: str
    """The run's id, or the router call's `operation_id`."""


@attrs.frozen
class RunStart(_Event):
    """A run began or was resumed."""

    type: ClassVar[Literal["run.start"]] = "run.start"
    agent: str
    model_id: str
    resumed: bool = False
    session_id: str | None = None
    parent_run_id: str | None = None
    """Set for a run that another agent delegated."""
    parent_operation_id: str | None = None
    prompt: str | None = None


@attrs.frozen
class ModelRequested(_Event):
    """An attempt at a model call began."""

    type: ClassVar[Literal["model.request"]] = "model.request"
    provider: str
    model_id: str
    attempt: int


@attrs.frozen
class ModelResponded(_Event):
    """A model gave a whole reply."""

    type: ClassVar[Literal["model.response"]] = "model.response"
    provider: str
    model_id: str
    text: str
    tool_names: tuple[str, ...]
    usage: Usage
    seconds: float


@attrs.frozen
class ModelFailed(_Event):
    """An attempt failed. A retry, a fallback or the run's error follows."""

    type: ClassVar[Literal["model.error"]] = "model.error"
    provider: str
    model_id: str
    error: AgentError


@attrs.frozen
class ModelRetry(_Event):
    """The same model will be tried again after `delay` seconds."""

    type: ClassVar[Literal["model.retry"]] = "model.retry"
    model_id: str
    attempt: int
    """The attempt that failed."""
    max_attempts: int
    delay: float
    error: AgentError


@attrs.frozen
class ModelFallback(_Event):
    """A model is spent, and `model_id` is tried next."""

    type: ClassVar[Literal["model.fallback"]] = "model.fallback"
    model_id: str
    failed_model_id: str
    error: AgentError


@attrs.frozen
class TextDelta(_Event):
    """A piece of the reply."""

    type: ClassVar[Literal["text.delta"]] = "text.delta"
    text: str


@attrs.frozen
class ReasoningDelta(_Event):
    """A piece of the model's visible reasoning."""

    type: ClassVar[Literal["reasoning.delta"]] = "reasoning.delta"
    text: str


@attrs.frozen
class TextDiscard(_Event):
    """Throw away this reply's text so far: it is being asked for again."""

    type: ClassVar[Literal["text.discard"]] = "text.discard"


@attrs.frozen
class ToolStart(_Event):
    """A tool call is about to run, or to be refused."""

    type: ClassVar[Literal["tool.start"]] = "tool.start"
    tool_id: str
    operation_id: str
    call_id: str | None
    arguments: Any


@attrs.frozen
class ToolEnd(_Event):
    """A tool call ended. `status` is one of the router's."""

    type: ClassVar[Literal["tool.end"]] = "tool.end"
    tool_id: str
    operation_id: str
    call_id: str | None
    status: str
    side_effect_state: SideEffectState
    result: Any
    error: AgentError | None
    seconds: float


@attrs.frozen
class RunFinish(_Event):
    """The run has its whole answer."""

    type: ClassVar[Literal["run.finish"]] = "run.finish"
    turns: int
    usage: Usage
    side_effect_state: SideEffectState
    seconds: float


@attrs.frozen
class RunError(_Event):
    """The run stopped. An interruption such as Ctrl-C is reported as `aborted`."""

    type: ClassVar[Literal["run.error"]] = "run.error"
    error: AgentError
    seconds: float


@attrs.frozen
class RouterStart(_Event):
    """A router's `method`, such as `call` or `approve`, began."""

    type: ClassVar[Literal["router.start"]] = "router.start"
    method: str


@attrs.frozen
class RouterEnd(_Event):
    """A router's method ended. `status` is its result's, or `discovered`."""

    type: ClassVar[Literal["router.end"]] = "router.end"
    status: str
    side_effect_state: SideEffectState
    error: AgentError | None
    seconds: float


Event: TypeAlias = (
    RunStart
    | ModelRequested
    | ModelResponded
    | ModelFailed
    | ModelRetry
    | ModelFallback
    | TextDelta
    | ReasoningDelta
    | TextDiscard
    | ToolStart
    | ToolEnd
    | RunFinish
    | RunError
    | RouterStart
    | RouterEnd
)
"""Something that happened in one run, or in one router call."""
Listener = Callable[[Event], object]


class _Follower(ABC):
    """A listener that needs more than events can give it."""

    @abstractmethod
    def __call__(self, event: Event) -> None: ...

    @abstractmethod
    def _for_call(self) -> Self:
        """The listener for one call and its delegates: two calls at once may share a `run_id`."""

    @abstractmethod
    def _around_tool(self, run_id: str, operation_id: str) -> AbstractContextManager[object]:
        """Entered while a handler is started, which inherits the context variables set in it."""
