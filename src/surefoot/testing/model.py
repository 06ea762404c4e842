"""A model that follows a script, in this process."""

from __future__ import annotations

import attrs

from surefoot.errors import (
    AbortError,
    AgentError,
    ContentFilteredError,
    IncompleteStreamError,
    NetworkError,
    OverloadedError,
)
from surefoot.errors.options import bad_option
from surefoot.messages import Message
from surefoot.providers.contract import ModelReply, ModelRequest, ReplySink
from surefoot.runtime import CancelToken
from surefoot.testing.script import Delay, HttpError, Raw, Reply, Script, Step, Unfinished, as_reply

_FAILURES: dict[str, type[AgentError]] = {
    "cut": IncompleteStreamError,
    "drop": NetworkError,
    "error": OverloadedError,
    "hang": AbortError,
}


class ScriptedModel:
    """Pass it as `model=`. Each request takes the script's next step; an exception is raised.

    With `repeat=True` the script starts again once it is used up.
    """

    def __init__(self, *script: Step, model_id: str = "scripted", repeat: bool = False) -> None:
        self.model_id = model_id
        self._script: Script[ModelRequest] = Script(script, repeat)

    @property
    def requests(self) -> list[ModelRequest]:
        """Every request so far, as it was when it was made."""
        return self._script.requests

    def complete(self, request: ModelRequest, sink: ReplySink, cancel: CancelToken) -> ModelReply:
        """Answer as the `Provider` protocol asks."""
        request = attrs.evolve(
            request,
            messages=list(request.messages),
            tools=list(request.tools),
            run_cache={},
            tools_cache={},
        )
        step = self._script.take(request)
        while callable(step) or isinstance(step, Delay):
            if isinstance(step, Delay):
                if cancel.wait(step.seconds):
                    raise AbortError()
                step = step.then
            else:
                step = step(request)
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, HttpError | Raw):
            raise bad_option("script", "free of http_error() and raw(), which need ScriptedServer")
        if isinstance(step, Unfinished):
            if request.stream and step.start is not None:
                _stream(step.start, sink)
            if step.ending == "hang":
                cancel.wait()
            raise _FAILURES[step.ending]()
        answer = as_reply(step)
        if request.stream:
            _stream(answer, sink)
        if answer.finish == "filtered":
            raise ContentFilteredError()
        message = Message(
            "assistant", answer.text, tool_calls=answer.calls, reasoning=answer.reasoning
        )
        return ModelReply(message, answer.usage, answer.finish)


def _stream(answer: Reply, sink: ReplySink) -> None:
    if answer.reasoning:
        sink.reasoning(answer.reasoning)
    for piece in answer.pieces:
        sink.text(piece)
