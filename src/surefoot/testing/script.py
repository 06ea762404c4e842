"""The steps of a script: what a scripted model or server does with one request."""

from __future__ import annotations

import itertools
import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar, get_args

import attrs

from surefoot.errors import ConfigurationError
from surefoot.errors.options import bad_option
from surefoot.messages import ToolCall, Usage

Finish = Literal["stop", "length", "filtered"]
R = TypeVar("R")

_USAGE = Usage(input_tokens=10, output_tokens=5)
_call_numbers = itertools.count(1)


@attrs.frozen
class Reply:
    """A whole answer. `pieces` are its text, as a stream delivers it."""

    pieces: tuple[str, ...]
    calls: tuple[ToolCall, ...]
    usage: Usage
    finish: Finish
    reasoning: str

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@attrs.frozen
class Unfinished:
    """The start of an answer, if any, and what happens in place of its closing signal."""

    start: Reply | None
    ending: Literal["cut", "drop", "error", "hang"]
    keep_alive: float | None = None


@attrs.frozen
class HttpError:
    """An error status, with a body in the request's dialect."""

    status: int
    message: str | None
    code: str | None
    headers: Mapping[str, str]


@attrs.frozen
class Raw:
    """A response given byte for byte."""

    chunks: tuple[bytes, ...]
    status: int
    headers: Mapping[str, str]


@attrs.frozen
class Delay:
    """A wait, then another step."""

    seconds: float
    then: Step


Answer: TypeAlias = str | ToolCall | Sequence[ToolCall] | Reply
Step: TypeAlias = (
    "Answer | Unfinished | HttpError | Raw | Delay | BaseException | Callable[[Any], Step]"
)


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A call of `tool`, with a fresh id. To choose the id, use `ToolCall` itself."""
    return ToolCall(f"call_{next(_call_numbers)}", tool, arguments)


def reply(
    text: str | Iterable[str] = "",
    calls: ToolCall | Iterable[ToolCall] = (),
    usage: Usage = _USAGE,
    finish: Finish = "stop",
    reasoning: str = "",
) -> Reply:
    """A whole answer. A `str` is streamed word by word; a list gives the pieces yourself."""
    pieces = tuple(re.findall(r"\S+\s*|\s+", text) if isinstance(text, str) else text)
    calls = (calls,) if isinstance(calls, ToolCall) else tuple(calls)
    if not all(isinstance(each, ToolCall) for each in calls):
        raise bad_option("calls", "tool calls, as call() makes them")
    if finish not in get_args(Finish):
        raise bad_option("finish", '"stop", "length" or "filtered"')
    return Reply(pieces, calls, usage, finish, reasoning)


def cut(after: Answer = "") -> Unfinished:
    """End the response cleanly after this much, before its closing signal."""
    return Unfinished(as_reply(after), "cut")


def drop(after: Answer | None = None) -> Unfinished:
    """Close the connection: at once, or after this much of an answer."""
    return Unfinished(None if after is None else as_reply(after), "drop")


def stream_error(after: Answer = "") -> Unfinished:
    """Report "overloaded" behind status 200: in a stream, as an event after this much."""
    return Unfinished(as_reply(after), "error")


def hang(after: Answer | None = None, *, keep_alive: float | None = None) -> Unfinished:
    """Never finish. With `keep_alive`, send filler every so many seconds."""
    if after is None and keep_alive is None:
        return Unfinished(None, "hang")
    return Unfinished(as_reply(after or ""), "hang", keep_alive)


def delay(seconds: float, then: Step) -> Delay:
    """Wait, then take that step."""
    return Delay(seconds, then)


def http_error(
    status: int,
    message: str | None = None,
    *,
    code: str | None = None,
    retry_after: float | str | None = None,
    headers: Mapping[str, str] | None = None,
) -> HttpError:
    """An error status, with a body in the request's dialect. For a server only."""
    wait = {} if retry_after is None else {"retry-after": str(retry_after)}
    return HttpError(status, message, code, {**wait, **(headers or {})})


def raw(
    body: bytes | str | Mapping[str, Any] | Iterable[bytes],
    *,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    chunk_size: int | None = None,
) -> Raw:
    """Exactly this body: a mapping as JSON, a list of `bytes` as chunks. For a server only."""
    if isinstance(body, Mapping):
        body = json.dumps(body)
    if isinstance(body, str):
        body = body.encode()
    chunks = [body] if isinstance(body, bytes) else list(body)
    if chunk_size is not None:
        whole = b"".join(chunks)
        chunks = [whole[at : at + chunk_size] for at in range(0, len(whole), chunk_size)]
    return Raw(tuple(chunks), status, headers or {})


def as_reply(answer: object) -> Reply:
    """The `Reply` that a text, a call or a list of calls stands for."""
    if isinstance(answer, Reply):
        return answer
    if isinstance(answer, str):
        return reply(answer)
    if isinstance(answer, ToolCall | list | tuple):
        return reply(calls=answer)
    raise bad_option("script", "made of texts, call(), reply(), faults and functions giving those")


class Script(Generic[R]):
    """Hands out one step for each request, from any thread, and keeps the requests."""

    def __init__(self, steps: Sequence[Step], repeat: bool) -> None:
        self.requests: list[R] = []
        self.arrival = threading.Condition()
        self._steps = steps
        self._repeat = repeat

    def take(self, request: R) -> Step:
        """The step that answers `request`."""
        with self.arrival:
            index = len(self.requests)
            self.requests.append(request)
            self.arrival.notify_all()
        if self._steps and (self._repeat or index < len(self._steps)):
            return self._steps[index % len(self._steps)]
        raise ConfigurationError(
            f"The script has no step left for request {index + 1}",
            hint="Add a step to the script, or pass repeat=True.",
            side_effect_state="not_started",
        )
