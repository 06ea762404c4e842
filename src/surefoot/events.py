"""What a run reports as it goes. Match on the class, or on `type`.

Errors, tool arguments and tool results in events are redacted. Text is the model's own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import attrs

from surefoot.errors import AgentError, SideEffectState
from surefoot.messages import Usage


@attrs.frozen
class Event:
    """Something that happened in one run, or in one router call."""

    type: ClassVar[str]
    run_id: str
    """The run's id, or the router call's `operation_id`."""


@attrs.frozen
class RunStart(Event):
    """A run began or was resumed."""

    type: ClassVar[str] = "run.start"
    agent: str
    model_id: str
    resumed: bool = False
    session_id: str | None = None
    parent_run_id: str | None = None
    """Set for a run that another agent delegated."""
    parent_operation_id: str | None = None
    prompt: str | None = None


@attrs.frozen
class ModelRequested(Event):
    """An attempt at a model call began."""

    type: ClassVar[str] = "model.request"
    provider: str
    model_id: str
    attempt: int


@attrs.frozen
class ModelResponded(Event):
    """A model gave a whole reply."""

    type: ClassVar[str] = "model.response"
    provider: str
    model_id: str
    text: str
    tool_names: tuple[str, ...]
    usage: Usage
    seconds: float


@attrs.frozen
class ModelFailed(Event):
    """An attempt failed. A retry, a fallback or the run's error follows."""

    type: ClassVar[str] = "model.error"
    provider: str
    model_id: str
    error: AgentError


@attrs.frozen
class ModelRetry(Event):
    """The same model will be tried again after `delay` seconds."""

    type: ClassVar[str] = "model.retry"
    model_id: str
    attempt: int
    """The attempt that failed."""
    max_attempts: int
    delay: float
    error: AgentError


@attrs.frozen
class ModelFallback(Event):
    """A model is spent, and `model_id` is tried next."""

    type: ClassVar[str] = "model.fallback"
    model_id: str
    failed_model_id: str
    error: AgentError


@attrs.frozen
class TextDelta(Event):
    """A piece of the reply."""

    type: ClassVar[str] = "text.delta"
    text: str


@attrs.frozen
class ReasoningDelta(Event):
    """A piece of the model's visible reasoning."""

    type: ClassVar[str] = "reasoning.delta"
    text: str


@attrs.frozen
class TextDiscard(Event):
    """Throw away this reply's text so far: it is being asked for again."""

    type: ClassVar[str] = "text.discard"


@attrs.frozen
class ToolStart(Event):
    """A tool call is about to run, or to be refused."""

    type: ClassVar[str] = "tool.start"
    tool_id: str
    operation_id: str
    call_id: str | None
    arguments: Any


@attrs.frozen
class ToolEnd(Event):
    """A tool call ended. `status` is one of the router's."""

    type: ClassVar[str] = "tool.end"
    tool_id: str
    operation_id: str
    call_id: str | None
    status: str
    side_effect_state: SideEffectState
    result: Any
    error: AgentError | None
    seconds: float


@attrs.frozen
class RunFinish(Event):
    """The run has its whole answer."""

    type: ClassVar[str] = "run.finish"
    turns: int
    usage: Usage
    side_effect_state: SideEffectState
    seconds: float


@attrs.frozen
class RunError(Event):
    """The run stopped. An interruption such as Ctrl-C is reported as `aborted`."""

    type: ClassVar[str] = "run.error"
    error: AgentError
    seconds: float


@attrs.frozen
class RouterStart(Event):
    """A router's `method`, such as `call` or `approve`, began."""

    type: ClassVar[str] = "router.start"
    method: str


@attrs.frozen
class RouterEnd(Event):
    """A router's method ended. `status` is its result's, or `discovered`."""

    type: ClassVar[str] = "router.end"
    status: str
    side_effect_state: SideEffectState
    error: AgentError | None
    seconds: float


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
