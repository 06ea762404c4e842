"""Chat Completions, as OpenAI and the many servers that copy it speak it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from surefoot.errors import ContentFilteredError, OverloadedError, ProviderError
from surefoot.messages import Attachment, Message
from surefoot.providers.contract import ModelReply, ModelRequest
from surefoot.providers.dialects.base import (
    Dialect,
    Json,
    Transcript,
    attachments_of,
    data_url,
    to_json,
)
from surefoot.providers.dialects.reader import Finish, Question, Reader, openai_usage
from surefoot.providers.dialects.schemas import OPENAI_RULES, OutputSchema
from surefoot.providers.failures import Failure

_CUT = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_FAILED = {
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive"), ContentFilteredError),
    **dict.fromkeys(("error", "abort", "network_error"), ProviderError),
    "insufficient_system_resource": OverloadedError,
}


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallPiece(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None  # where Gemini's copy of this API puts its signature


class _Part(msgspec.Struct, gc=False):
    type: str = "text"
    text: str = ""
    thinking: list[_Part] | str = ""


class _Delta(msgspec.Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_CallPiece] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = None
    x_groq: Any = None
    error: Any = None
    message: Any = None
    detail: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class _Call:
    """A tool call whose pieces are still arriving."""

    def __init__(self) -> None:
        self.id = self.name = ""
        self.pieces: list[str] = []
        self.extra_content: Any = None

    def is_followed_by(self, call_id: str | None, arguments: str) -> bool:
        """Whether a named piece starts another call. Some hosts give every call index 0."""
        if call_id and self.id and call_id != self.id:
            return True
        if not (arguments.startswith("{") and self.pieces and self.pieces[-1].endswith("}")):
            return False
        try:
            msgspec.json.decode("".join(self.pieces), type=msgspec.Raw)
        except msgspec.DecodeError:
            return False
        return True


class _ChatReader(Reader):
    _finish: str | None = None
    _usage: Any = None
    _saw_choice = False
    _reasoning_field: str | None = None

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self._calls: list[_Call] = []
        self._call_at: dict[int | None, _Call] = {}
        self._refusal: list[str] = []
        self._details: list[Json] = []

    def on_whole(self, body: bytes) -> None:
        if body.startswith(b"["):
            raise self.reported(msgspec.json.decode(body))
        self._take(body)

    def on_event(self, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            self.closed = True
        else:
            self._take(data)

    def may_end(self) -> bool:
        return self.closed or self._finish is not None  # some hosts never send [DONE]

    def _take(self, data: bytes) -> None:
        chunk = self.decode(_decode_chunk, data)
        if chunk.error or (chunk.choices is None and self._is_flat_error(chunk, data)):
            raise self.reported(self.decode(msgspec.json.decode, data))
        if chunk.usage:
            self._usage = chunk.usage
        elif isinstance(chunk.x_groq, dict):
            self._usage = chunk.x_groq.get("usage") or self._usage
        for choice in chunk.choices or ():
            if choice.index and self._saw_choice:
                continue
            if choice.error:
                raise self.reported({"error": choice.error})
            delta = choice.delta if self.saw_event else choice.message
            if delta is None and not self._saw_choice:
                delta = choice.message or choice.delta
            self._saw_choice = True
            if delta is not None:
                self._take_delta(delta)
            # A later "stop" must not hide that the reply was cut or filtered.
            if choice.finish_reason and self._finish not in (*_CUT, *_FAILED):
                self._finish = choice.finish_reason.lower()

    def _is_flat_error(self, chunk: _Chunk, data: bytes) -> bool:
        return bool(chunk.message or chunk.detail) and (not self.saw_event or b'"error"' in data)

    def _take_delta(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self.add_reasoning(thought)
        if delta.reasoning_details:
            self._details += delta.reasoning_details
            for detail in () if thought else delta.reasoning_details:
                if isinstance(words := detail.get("text") or detail.get("summary"), str):
                    self.add_reasoning(words)
        if isinstance(delta.content, str):
            self.add_text(delta.content)
        elif delta.content:
            self._take_parts(delta.content)
        if delta.refusal:
            self._refusal.append(delta.refusal)
        if delta.tool_calls:
            for piece in delta.tool_calls:
                self._take_call(piece)

    def _take_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            if part.type == "text":
                self.add_text(part.text)
            elif isinstance(part.thinking, str):
                self.add_reasoning(part.thinking)
            else:
                self.add_reasoning("".join(inner.text for inner in part.thinking))

    def _take_call(self, piece: _CallPiece) -> None:
        function = piece.function or _Function()
        name, arguments = function.name, function.arguments
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_json(arguments).decode()
        call = self._call_at.get(piece.index) if self.saw_event else None
        if call is None or (name and call.name and call.is_followed_by(piece.id, arguments)):
            self.count_call()
            call = self._call_at[piece.index] = _Call()
            self._calls.append(call)
        if name and name != call.name:
            call.name += name
        if arguments:
            call.pieces.append(arguments)
        call.id = call.id or piece.id or ""
        call.extra_content = piece.extra_content or call.extra_content

    def build(self) -> ModelReply:
        if not self._saw_choice:
            raise Failure(ProviderError, "the reply has no choices")
        if self._refusal:
            raise Failure(ContentFilteredError, "".join(self._refusal))
        if self._finish in _FAILED:
            raise Failure(_FAILED[self._finish], f'the reply ended with "{self._finish}"')
        state: Json = {}
        if self._details:
            state["reasoning_details"] = _joined(self._details) if self.saw_event else self._details
        elif self._reasoning_field:
            state[self._reasoning_field] = "".join(self.reasoning)
        for position, call in enumerate(self._calls):
            self.add_call(call.id, call.name, "".join(call.pieces))
            if call.extra_content:
                state.setdefault("extra_content", {})[str(position)] = call.extra_content
        finish: Finish | None = "length" if self._finish in _CUT else "stop"
        usage = openai_usage(self._usage, "prompt_tokens", "completion_tokens")
        return self.reply(usage, finish if self._finish else None, state)


def _joined(pieces: list[Json]) -> list[Json]:
    """OpenRouter's streamed `reasoning_details`, as they are in a reply that is not streamed."""
    blocks: list[tuple[Json, str, list[str]]] = []
    for piece in pieces:
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            str(piece.get("type")), ""
        )
        words = piece.get(field) or ""
        last = blocks[-1][0] if blocks else {}
        same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if not (field and same) or (words and last.get("signature")):
            blocks.append((dict(piece), field, []))
        block, _, texts = blocks[-1]
        block.update((name, value) for name, value in piece.items() if value)
        texts.append(msgspec.convert(words, str))
    return [
        block | {field: "".join(texts)} if field in block else block
        for block, field, texts in blocks
    ]


class ChatDialect(Dialect):
    """`POST /chat/completions`."""

    reader = _ChatReader
    schema_rules = OPENAI_RULES

    @staticmethod
    def paths(model_id: str) -> tuple[str, str]:
        return "/chat/completions", "/chat/completions"

    @cached_property
    def _allowed_id(self) -> re.Pattern[str]:
        return re.compile(self.preset.call_id)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        function = {"name": name, "description": description, "parameters": schema}
        return {"type": "function", "function": function}

    def add_user(self, transcript: Transcript, message: Message) -> None:
        if transcript.after_results and self.preset.needs_reply_to_results:
            transcript.add({"role": "assistant", "content": "OK"})
        transcript.after_results = False
        content: Any = message.text
        if message.attachments:
            content = [{"type": "text", "text": content}] if content else []
            content += map(self._attachment, message.attachments)
        transcript.add({"role": "user", "content": content})

    def _attachment(self, attachment: Attachment) -> Json:
        url = data_url(attachment)
        if attachment.is_image:
            return {"type": "image_url", "image_url": {"url": url}}
        if self.preset.takes_document_url:
            return {"type": "document_url", "document_url": url}
        name = attachment.name or "document.pdf"
        return {"type": "file", "file": {"filename": name, "file_data": url}}

    def add_assistant(self, transcript: Transcript, message: Message, state: Any) -> None:
        if not (message.text or message.tool_calls):
            return
        transcript.after_results = False
        entry: Json = {"role": "assistant", "content": message.text, **(state or {})}
        extra_content = entry.pop("extra_content", {})
        if self.preset.needs_reasoning_content:
            entry.setdefault("reasoning_content", entry.get("reasoning", ""))
        # Reasoning details can name the calls that they belong to.
        allowed = None if "reasoning_details" in entry else self._allowed_id
        for position, call in enumerate(message.tool_calls):
            call_id, name = transcript.send_call(call, allowed)
            function = {"name": name, "arguments": to_json(call.arguments).decode()}
            sent: Json = {"id": call_id, "type": "function", "function": function}
            if extra_content and str(position) in extra_content:
                sent["extra_content"] = extra_content[str(position)]
            entry.setdefault("tool_calls", []).append(sent)
        transcript.add(entry)

    def add_results(self, transcript: Transcript, results: Sequence[Message]) -> None:
        for (call_id, _), result in transcript.pair(results):
            transcript.add({"role": "tool", "tool_call_id": call_id, "content": result.text})
        transcript.after_results = True
        for message in attachments_of(results):
            self.add_user(transcript, message)

    def is_native(self, request: ModelRequest, output: OutputSchema) -> bool:
        # Most servers enforce a schema from the first token, which shuts out tool calls.
        may_call = request.tools and request.tool_choice != "none"
        return not may_call or self.model_id.startswith(self.preset.schema_with_tools)

    def body(
        self, request: ModelRequest, transcript: Transcript, output: OutputSchema | None
    ) -> Json:
        preset, settings = self.preset, request.settings
        messages: list[Any] = transcript.entries
        if transcript.system:
            messages = [{"role": "system", "content": transcript.system}, *messages]
        body: Json = {"model": self.model_id, "messages": messages}
        if request.tools and (output is None or self.model_id.startswith(preset.schema_with_tools)):
            body["tools"] = transcript.tools.encoded
            if request.tool_choice in ("none", "required"):
                body["tool_choice"] = request.tool_choice
            elif request.tool_choice != "auto":
                name = transcript.tools.sent_name(request.tool_choice)
                body["tool_choice"] = {"type": "function", "function": {"name": name}}
        if output is not None:
            body["response_format"] = {"type": preset.output_mode}
            if preset.output_mode == "json_schema":
                body["response_format"]["json_schema"] = output.openai_format()
        if request.stream:
            body["stream"] = True
            if preset.needs_usage_option:
                body["stream_options"] = {"include_usage": True}
        if settings.temperature is not None:
            body["temperature"] = settings.temperature
        if settings.max_output_tokens is not None:
            body[preset.cap_field] = settings.max_output_tokens
        if settings.reasoning_effort and preset.nests_effort:
            body["reasoning"] = {"effort": settings.reasoning_effort}
        elif settings.reasoning_effort:
            body["reasoning_effort"] = settings.reasoning_effort
        if settings.prompt_cache and preset.cache_field == "cache_control":
            body["cache_control"] = {"type": "ephemeral"}
        elif settings.prompt_cache and preset.cache_field:
            body["prompt_cache_key"] = transcript.cache_key()
        return body


DIALECT = ChatDialect
