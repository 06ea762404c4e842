"""What every dialect does to read a reply, whole or as events.

Rules:
- Anything wrong is raised as a `Failure`. An event of an unknown type is skipped; one that cannot
  be parsed is not, since it may have held part of the answer.
- A stream is whole only if its closing signal came.
- An empty or cut reply is returned as it is, for the caller to judge.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from surefoot.errors import IncompleteStreamError, ProviderError
from surefoot.messages import Message, ToolCall, Usage, VendorState
from surefoot.providers.contract import ModelReply, ReplySink
from surefoot.providers.failures import Failure, classify, classify_body
from surefoot.providers.limits import MAX_DEPTH, MAX_VALUES, check_call_count, check_value_count
from surefoot.providers.presets import Preset
from surefoot.redaction import mask_text

T = TypeVar("T")
Finish = Literal["stop", "length", "paused"]

_KEEP_ALIVES = (b"", b"ping", b"keep-alive", b"keepalive")
_ESCAPES = rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89ab]..)(?=\")|(\\ud[c-f]..)|(\\ud[89ab]..)"
_decode_any = msgspec.json.Decoder().decode


class Question(NamedTuple):
    """What reading a reply needs to know of its request."""

    preset: Preset
    vendor: str
    model_id: str
    stream: bool
    real_names: Mapping[str, str]
    allows_calls: bool
    output_cap: int | None
    binding: int | None


class Reader(ABC):
    """Reads one reply. Subclasses fill `text`, `reasoning` and the calls, then call `reply`."""

    sink: ReplySink | None = None
    closed = False
    """The closing signal came, and nothing may follow it."""
    saw_event = False
    reply_id: str | None = None
    _last_call_is_cut = False
    _half_pair = b""
    _calls_begun = 0

    def __init__(self, question: Question) -> None:
        self.question = question
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[ToolCall] = []

    @abstractmethod
    def on_whole(self, body: bytes) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def on_event(self, data: bytes) -> None:
        """Take one event's data."""

    @abstractmethod
    def build(self) -> ModelReply:
        """The reply, once all of it was taken."""

    def may_end(self) -> bool:
        """Whether the stream is whole if its body ends cleanly here."""
        return self.closed

    def read_whole(self, body: bytes) -> ModelReply:
        """The reply in a plain body."""
        check_value_count(body)
        try:
            self.on_whole(body)
            return self.build()
        except (ValueError, RecursionError) as error:
            if body.startswith(b"<"):
                page = classify_body(200, body, {}, self.question.preset).detail
                raise Failure(ProviderError, page) from None
            raise _garbled(error) from None

    def read_events(self, events: list[bytes], *, may_be_cut: bool = False) -> None:
        """Take events, up to the closing signal."""
        for data in events:
            if self.closed:
                return
            self.saw_event = True
            if len(data) > MAX_VALUES:  # spares each ordinary event a call
                check_value_count(data)
            try:
                self.on_event(data)
            except (ValueError, RecursionError) as error:
                if may_be_cut:
                    raise Failure(IncompleteStreamError, "it ended inside an event") from None
                if data.strip() not in _KEEP_ALIVES:
                    raise _garbled(error) from None

    def end_of_stream(self) -> ModelReply:
        """The reply that the events made up."""
        if not self.may_end():
            raise Failure(IncompleteStreamError, "there was no closing signal")
        try:
            return self.build()
        except (ValueError, RecursionError) as error:
            raise _garbled(error) from None

    def catch_up(self, sink: ReplySink | None, reply: ModelReply) -> None:
        """Hand over what the reply holds that no delta carried."""
        if sink is None:
            return
        for whole, pieces, hand_over in (
            (reply.message.reasoning, self.reasoning, sink.reasoning),
            (reply.message.text, self.text, sink.text),
        ):
            given = "".join(pieces) if self.sink is not None else ""
            if len(whole) > len(given) and whole.startswith(given):
                hand_over(whole[len(given) :])

    def reported(self, body: Any) -> Failure:
        """The meaning of an error that came behind status 200."""
        return classify(body, 200, {}, self.question.preset)

    def decode(self, decode: Callable[[bytes], T], data: bytes) -> T:
        """Parse JSON. Only if that fails are lone surrogates looked for."""
        try:
            return decode(data)
        except msgspec.DecodeError:
            return decode(re.sub(_ESCAPES, self._mend_escape, data))

    def _mend_escape(self, found: re.Match[bytes]) -> bytes:
        # Servers with UTF-16 strings can split one character between two deltas.
        if found[1] and self.saw_event:
            self._half_pair = found[1]
            return b""
        if found[2] and self._half_pair:
            return self._half_pair + found[2]
        return rb"\ufffd" if found.lastindex else found[0]

    def add_text(self, delta: str) -> None:
        """Keep a piece of the answer, and hand it over."""
        self.text.append(delta)
        if self.sink is not None and delta:
            self.sink.text(delta)

    def add_reasoning(self, delta: str) -> None:
        """Keep a piece of visible reasoning, and hand it over."""
        self.reasoning.append(delta)
        if self.sink is not None and delta:
            self.sink.reasoning(delta)

    def count_call(self) -> None:
        """Take note of a call as it begins, so that an endless stream of them ends early."""
        self._calls_begun += 1
        check_call_count(self._calls_begun)

    def add_call(self, call_id: str | None, name: str | None, arguments: Any) -> None:
        """Keep a finished call, whose arguments are JSON text or data."""
        self._last_call_is_cut = False
        if isinstance(arguments, str):
            check_value_count(arguments.encode(errors="replace"))
            try:
                arguments = _decode_any(arguments) if arguments.strip() else None
            except (ValueError, RecursionError) as error:
                self._last_call_is_cut = "truncated" in str(error)
        name = self.question.real_names.get(name or "", name or "")
        call_id = mask_text(call_id or "")  # events and spans show it
        if arguments is None or (isinstance(arguments, dict) and not _too_deep(arguments)):
            self.calls.append(ToolCall(call_id, name, arguments or {}))
        else:
            self.calls.append(ToolCall(call_id, name, malformed=True))

    def reply(
        self, usage: Usage, finish: Finish | None, state: Any, whole: tuple[str, str] | None = None
    ) -> ModelReply:
        """`finish` is `None` if the provider gave none. `whole` replaces the text and reasoning."""
        if state and _too_deep(state):
            raise RecursionError
        if self._last_call_is_cut and self._seems_cut(usage, finish):
            finish = "length"
        text, reasoning = whole or ("".join(self.text), "".join(self.reasoning))
        vendor, model_id = self.question.vendor, self.question.model_id
        kept = VendorState(vendor, model_id, state) if state else None
        message = Message("assistant", text, (), tuple(self.calls), reasoning, kept)
        return ModelReply(message, usage, finish or "stop")

    def _seems_cut(self, usage: Usage, finish: Finish | None) -> bool:
        # Some hosts report a normal end for arguments that the cap cut off. A lone call can get
        # the benefit of the doubt, as nothing runs either way; beside other calls it cannot.
        cap = self.question.output_cap
        at_cap = cap is not None and (usage.output_tokens or 0) >= cap
        return at_cap or finish is None or len(self.calls) > 1


def text_at(data: Any, name: str) -> str:
    """The text under `name` in a JSON object; empty if it is missing or null."""
    if type(data) is dict and type(text := data.get(name) or "") is str:
        return text
    raise ValueError(f'"{name}" is not text')


def count(counters: Any, *path: str) -> int | None:
    """The token count at `path`, or `None`. A strange counter never spoils a reply."""
    for name in path:
        if not isinstance(counters, dict):
            return None
        counters = counters.get(name)
    return counters if type(counters) is int and counters >= 0 else None


def total(*counts: int | None) -> int | None:
    """The sum of the known counts, or `None` if there is none."""
    known = [each for each in counts if each is not None]
    return sum(known) if known else None


def openai_usage(usage: Any, sent: str, made: str) -> Usage:
    """Usage as both OpenAI dialects give it, under their own names for input and output."""
    read, written = count(usage, sent), count(usage, made)
    reasoning = count(usage, f"{made}_details", "reasoning_tokens")
    if reasoning and count(usage, "total_tokens") == total(read, written, reasoning):
        written = total(written, reasoning)  # xAI counts reasoning apart
    cached = count(usage, f"{sent}_details", "cached_tokens")
    if cached is None:
        cached = count(usage, "prompt_cache_hit_tokens")
    cache_writes = count(usage, f"{sent}_details", "cache_write_tokens")
    return Usage(read, written, cached, cache_writes, reasoning)


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for each in level
            for item in (each.values() if type(each) is dict else each)
            if type(item) in (dict, list)
        ]
        if not level:
            return False
    return True


def _garbled(error: Exception) -> Failure:
    problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return Failure(ProviderError, f"the reply cannot be read: {problem}")
