"""Anthropic's Messages API.

The newest models tie a thinking block to the tools, system prompt and messages before it. So the
state holds a checksum of those, and its thinking is left out whenever they have changed.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from surefoot.errors import (
    ContentFilteredError,
    ContextLengthExceededError,
    IncompleteStreamError,
    ProviderError,
)
from surefoot.messages import Attachment, Message, Usage
from surefoot.providers.contract import ModelReply, ModelRequest
from surefoot.providers.dialects.base import THINKING_BUDGETS, Dialect, Json, Transcript
from surefoot.providers.dialects.reader import Finish, Question, Reader, count, text_at, total
from surefoot.providers.dialects.schemas import STRING_FORMATS, OutputSchema, SchemaRules
from surefoot.providers.failures import Failure

_CALL_ID = re.compile(r"[A-Za-z0-9_-]+")
_THINKING = ("thinking", "redacted_thinking")
_NEWEST = (99, 0)
_DEFAULT_CAP = 16_384  # the API insists on one
_CACHED = {"type": "ephemeral"}
_UNFINISHED: dict[str, Finish] = {
    "max_tokens": "length",
    "pause_turn": "paused",
    "compaction": "paused",
}
_FAILED = {
    "refusal": ContentFilteredError,
    "model_context_window_exceeded": ContextLengthExceededError,
    "schema_enforcement_failed": ProviderError,
}
_FIELD_OF_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: Any = None
    delta: Any = None
    content_block: Any = None
    message: Any = None
    usage: Any = None
    error: Any = None


class _Whole(msgspec.Struct):
    content: list[Json] | None = None
    stop_reason: str | None = None
    stop_details: Any = None
    usage: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _AnthropicReader(Reader):
    _stop_reason: str | None = None
    _stop_details: Any = None

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []
        """Each block as it started, and the pieces that came for each of its fields."""
        self._open: dict[str, tuple[Json, dict[str, list[str]]]] = {}
        self._usage: Json = {}

    def on_whole(self, body: bytes) -> None:
        data = self.decode(msgspec.json.decode, body)
        if not isinstance(data, dict) or data.get("error") or "content" not in data:
            raise self.reported(data)
        self._take_message(data)

    def _take_message(self, data: Any) -> None:
        message = msgspec.convert(data, _Whole)
        for block in message.content or ():
            self._start(block)
        self._stop_reason = message.stop_reason or self._stop_reason
        self._stop_details = message.stop_details
        self._take_usage(message.usage)

    def _take_usage(self, usage: Any) -> None:
        if isinstance(usage, dict):  # cumulative, so later counts replace earlier ones
            self._usage.update((name, n) for name, n in usage.items() if n is not None)

    def on_event(self, data: bytes) -> None:
        event = self.decode(_decode_event, data)
        if event.type == "content_block_delta":
            self._take_delta(event)
        elif event.type == "content_block_start":
            self._start(msgspec.convert(event.content_block, Json))
            self._open[str(event.index)] = self._blocks[-1]
        elif event.type == "message_start":
            self._take_message(event.message)
        elif event.type == "message_delta":
            self._take_message(event.delta)
            self._take_usage(event.usage)
        elif event.type == "message_stop":
            if self._stop_reason is None:
                raise Failure(IncompleteStreamError, "there was no stop reason")
            self.closed = True
        elif event.type == "error" or event.error:
            raise self.reported(self.decode(msgspec.json.decode, data))

    def _start(self, block: Json) -> None:
        if not (kind := text_at(block, "type")):
            raise ValueError("a block has no type")
        self._blocks.append((block, {}))
        if kind == "text":
            block["text"] = text_at(block, "text")
            self.add_text(block["text"])
        elif kind == "thinking":
            self.add_reasoning(text_at(block, "thinking"))
        elif kind == "tool_use":
            self.count_call()

    def _take_delta(self, event: _Event) -> None:
        kind = text_at(event.delta, "type")
        field = _FIELD_OF_DELTA.get(kind)
        if (found := self._open.get(str(event.index))) is None:
            raise ValueError("a delta came for a block that never started")
        if field is not None:
            piece = text_at(event.delta, field)
            found[1].setdefault(field, []).append(piece)
            if field == "text":
                self.add_text(piece)
            elif field == "thinking":
                self.add_reasoning(piece)
        elif kind == "citations_delta":
            citations = found[0]["citations"] = found[0].get("citations") or []
            if type(citations) is not list:
                raise ValueError("the citations are not a list")
            citations.append(event.delta.get("citation"))

    def build(self) -> ModelReply:
        reason = self._stop_reason or ""
        if reason in _FAILED:
            said = isinstance(self._stop_details, dict) and self._stop_details.get("explanation")
            raise Failure(_FAILED[reason], str(said or f'the reply ended with "{reason}"'))
        blocks = [self._finished(block, pieces) for block, pieces in self._blocks]
        state = None
        if any(block.get("type") not in ("text", "tool_use") for block in blocks):
            state = {"blocks": blocks, "bound_to": self.question.binding}
        cached = count(self._usage, "cache_read_input_tokens")
        written = count(self._usage, "cache_creation_input_tokens")
        fresh = count(self._usage, "input_tokens")
        usage = Usage(
            None if fresh is None else total(fresh, cached, written),
            count(self._usage, "output_tokens"),
            cached,
            written,
            count(self._usage, "output_tokens_details", "thinking_tokens"),
        )
        return self.reply(usage, _UNFINISHED.get(reason, "stop") if reason else None, state)

    def _finished(self, block: Json, pieces: dict[str, list[str]]) -> Json:
        for field, texts in pieces.items():
            block[field] = text_at(block, field) + "".join(texts)
        arguments = text_at(block, "partial_json")
        block.pop("partial_json", None)
        if block.get("type") == "tool_use":
            given = arguments or block.get("input")
            self.add_call(text_at(block, "id"), text_at(block, "name"), given)
            return {"type": "tool_use"}  # holds the call's place
        if arguments and self._stop_reason != "max_tokens":  # a tool that the provider runs
            block["input"] = msgspec.json.decode(arguments)
        return block


class AnthropicDialect(Dialect):
    """`POST /v1/messages`."""

    reader = _AnthropicReader
    schema_rules = SchemaRules(
        keywords=frozenset(("default",)),
        formats=STRING_FORMATS | {"uri"},
        closed=True,
        limits=(("optional", 24), ("unions", 16)),
    )

    @staticmethod
    def paths(model_id: str) -> tuple[str, str]:
        return "/v1/messages", "/v1/messages"

    @cached_property
    def _version(self) -> tuple[int, int]:
        """The model's generation. A name that tells none is taken for the newest."""
        found = re.search(r"claude-(?:[a-z]+-)?(\d\d?)(?:[-.](\d))?(?!\d)", self.model_id)
        return (int(found[1]), int(found[2] or 0)) if found else _NEWEST

    def binding(self, transcript: Transcript) -> int | None:
        return transcript.checksum()

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def add_user(self, transcript: Transcript, message: Message) -> None:
        transcript.add({"role": "user", "content": _content(message)})

    def add_assistant(self, transcript: Transcript, message: Message, state: Any) -> None:
        calls: list[Json] = []
        for call in message.tool_calls:
            call_id, name = transcript.send_call(call, _CALL_ID)
            calls.append({"type": "tool_use", "id": call_id, "name": name, "input": call.arguments})
        blocks: list[Json] = [{"type": "text", "text": message.text}, *calls]
        if state and _describes(state["blocks"], message):
            in_order = iter(calls)
            blocks = [next(in_order) if b["type"] == "tool_use" else b for b in state["blocks"]]
            if self._version >= (5, 1) and state["bound_to"] != transcript.checksum():
                blocks = [block for block in blocks if block["type"] not in _THINKING]
        blocks = [b for b in blocks if b["type"] != "text" or b["text"].strip()]  # refused if blank
        if any(block["type"] not in _THINKING for block in blocks):
            transcript.add({"role": "assistant", "content": blocks})

    def add_results(self, transcript: Transcript, results: Sequence[Message]) -> None:
        blocks = []
        for (call_id, _), result in transcript.pair(results):
            block: Json = {"type": "tool_result", "tool_use_id": call_id}
            if result.text.strip() or result.attachments:
                block["content"] = _content(result)
            if result.is_error:
                block["is_error"] = True
            blocks.append(block)
        transcript.add({"role": "user", "content": blocks})

    def is_native(self, request: ModelRequest, output: OutputSchema) -> bool:
        return output.strict is not None and self._version >= (4, 5)

    def body(
        self, request: ModelRequest, transcript: Transcript, output: OutputSchema | None
    ) -> Json:
        settings = request.settings
        cap = settings.max_output_tokens or (_DEFAULT_CAP if self._version >= (3, 7) else 4096)
        body: Json = {"model": self.model_id, "max_tokens": cap, "messages": transcript.entries}
        if transcript.system.strip():
            body["system"] = transcript.system
        if settings.prompt_cache:
            body["cache_control"] = _CACHED
            if "system" in body:  # a second breakpoint, which other conversations can share
                body["system"] = [
                    {"type": "text", "text": body["system"], "cache_control": _CACHED}
                ]
        if request.tools:
            body["tools"] = transcript.tools.encoded
            if request.tool_choice in ("none", "required"):
                body["tool_choice"] = {"type": "none" if request.tool_choice == "none" else "any"}
            elif request.tool_choice != "auto":
                name = transcript.tools.sent_name(request.tool_choice)
                body["tool_choice"] = {"type": "tool", "name": name}
        if request.stream:
            body["stream"] = True
        if settings.temperature is not None:
            body["temperature"] = settings.temperature
        if (effort := settings.reasoning_effort) == "none":
            body["thinking"] = {"type": "disabled"}
        elif effort and self._version >= (4, 6):
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
            body["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        elif effort:
            if settings.max_output_tokens is None:
                cap = body["max_tokens"] = 32_000
            # Thinking counts against the cap, so it leaves room for an answer.
            budget = max(1024, min(THINKING_BUDGETS[effort], cap * 3 // 4))
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if output is not None:
            native = {"type": "json_schema", "schema": output.strict}
            body.setdefault("output_config", {})["format"] = native
        return body


def _describes(blocks: list[Json], message: Message) -> bool:
    """Whether the message is still what these blocks said: its owner may have edited it."""
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = sum(block["type"] == "tool_use" for block in blocks)
    return (text, calls) == (message.text, len(message.tool_calls))


def _content(message: Message) -> str | list[Json]:
    if not message.attachments:
        return message.text
    text = [{"type": "text", "text": message.text}] if message.text.strip() else []
    return [*map(_attachment, message.attachments), *text]


def _attachment(attachment: Attachment) -> Json:
    source: Json = {"type": "url", "url": attachment.url}
    if attachment.url is None:
        source = {
            "type": "base64",
            "media_type": attachment.media_type,
            "data": attachment.base64(),
        }
    return {"type": "image" if attachment.is_image else "document", "source": source}


DIALECT = AnthropicDialect
