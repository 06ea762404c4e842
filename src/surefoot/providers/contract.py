"""What is asked of a model and what it answers, whichever provider serves it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import attrs

from surefoot.messages import Message, Usage
from surefoot.runtime import CancelToken, Runtime

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@attrs.frozen
class ToolSpec:
    """A tool as a model sees it. `name` may hold any character; a dialect adapts it."""

    name: str
    description: str
    schema: Mapping[str, Any]


@attrs.frozen
class ModelSettings:
    """How to generate. `None` leaves the choice to the provider."""

    temperature: float | None = None
    max_output_tokens: int | None = None
    reasoning_effort: ReasoningEffort | None = None
    prompt_cache: bool = False


@attrs.define
class ModelRequest:
    """One model call. Treat it as read-only."""

    instructions: str | None
    messages: Sequence[Message]
    """Valid history: every tool call is followed at once by its result, in call order."""
    tools: Sequence[ToolSpec] = ()
    tool_choice: str = "auto"
    """`"auto"`, `"none"`, `"required"` or a tool's name."""
    output_schema: Mapping[str, Any] | None = None
    """JSON Schema, with an object at its root, that the final answer must match."""
    settings: ModelSettings = ModelSettings()
    stream: bool = False
    run_cache: dict[Any, Any] = attrs.field(factory=dict, repr=False)
    """Room for encoded messages. While it is the same dict, `messages` only grows at its end."""
    tools_cache: dict[Any, Any] = attrs.field(factory=dict, repr=False)
    """Room for encoded tools. While it is the same dict, `tools` is the same."""


@attrs.frozen
class ModelReply:
    """A model's whole answer to one request."""

    message: Message
    usage: Usage = attrs.Factory(Usage)
    finish: Literal["stop", "length", "paused"] = "stop"
    """`"length"` is cut at the token cap; `"paused"` asks to be sent back to go on."""


class ReplySink(Protocol):
    """Where a streamed reply's pieces go as they arrive."""

    def text(self, delta: str) -> None:
        """Hand over a piece of the answer."""

    def reasoning(self, delta: str) -> None:
        """Hand over a piece of visible reasoning."""


class Provider(Protocol):
    """Your own model back end. It gets retries, fallbacks, deadlines and events for free."""

    @property
    def model_id(self) -> str:
        """The name shown in steps, events and errors."""

    def complete(
        self, request: ModelRequest, sink: ReplySink, cancel: CancelToken
    ) -> ModelReply | Awaitable[ModelReply]:
        """Answer once, as `def` or `async def`. Raise an `AgentError` to classify a failure."""


Send = Callable[[Runtime, ReplySink, float], Awaitable[ModelReply]]
"""Makes one attempt, within that many seconds. Every call sends the same bytes."""


class Model(ABC):
    """A model at a provider, as the factories in `surefoot.providers` make it."""

    provider: str
    model_id: str

    @abstractmethod
    def prepare(self, request: ModelRequest) -> Send:
        """Encode `request` once, for any number of attempts."""
