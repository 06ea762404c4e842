"""OpenAI's Responses API, used without its storage: every request holds the whole conversation."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from surefoot.errors import ContentFilteredError, ProviderError
from surefoot.messages import Attachment, Message
from surefoot.providers.contract import ModelReply, ModelRequest
from surefoot.providers.dialects.base import Dialect, Json, Transcript, data_url, to_json
from surefoot.providers.dialects.reader import Finish, Question, Reader, openai_usage, text_at
from surefoot.providers.dialects.schemas import OPENAI_RULES, OutputSchema
from surefoot.providers.failures import Failure

_CALL_ID = re.compile(r".{1,64}")
_PLAIN = ("message", "function_call")
_CLOSING = ("response.completed", "response.incomplete", "response.failed")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_NO_REASONING = ("gpt-3", "gpt-4", "chatgpt")  # these refuse to be asked for it


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Any = None
    response: msgspec.Raw = msgspec.Raw(b"null")  # repeats the whole request, so parsed only last
    error: Any = None


class _Response(msgspec.Struct):
    status: str | None = None
    output: list[Json] | None = None
    incomplete_details: Json | None = None
    usage: Any = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_response = msgspec.json.Decoder(_Response).decode


class _ResponsesReader(Reader):
    _response: _Response

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self._done: list[Json] = []

    def on_whole(self, body: bytes) -> None:
        if not body.startswith(b"["):
            self._response = self.decode(_decode_response, body)
            if self._response.output is not None or self._response.status:
                return
        raise self.reported(self.decode(msgspec.json.decode, body))

    def on_event(self, data: bytes) -> None:
        if data == b"[DONE]":  # some proxies add it; it does not say that the reply is whole
            return
        event = self.decode(_decode_event, data)
        if event.type == "response.output_text.delta":
            self.add_text(msgspec.convert(event.delta, str))
        elif event.type in _REASONING_DELTAS:
            self.add_reasoning(msgspec.convert(event.delta, str))
        elif event.type == "response.output_item.done":
            self._done.append(item := msgspec.convert(event.item, Json))
            if item.get("type") == "function_call":
                self.count_call()
        elif event.type in _CLOSING:
            self._response = self.decode(_decode_response, bytes(event.response))
            if event.type != "response.completed" or not self._response.status:
                self._response.status = event.type.removeprefix("response.")
            self.closed = True
        elif event.type == "error" or event.error:
            raise self.reported(self.decode(msgspec.json.decode, data))

    def build(self) -> ModelReply:
        finish = self._finish()
        items = self._done
        if len(listed := self._response.output or []) > len(items):
            done = {text_at(item, "id"): item for item in items if item.get("id")}
            items = [done.get(text_at(item, "id"), item) for item in listed]
        thoughts = []
        for item in items:
            kind = text_at(item, "type")
            if kind == "message" and (refusal := "".join(_texts(item, "content", "refusal"))):
                raise Failure(ContentFilteredError, refusal)
            if kind == "reasoning":
                thoughts += _texts(item, "summary") or _texts(item, "content")
            elif kind == "function_call":
                name, arguments = text_at(item, "name"), item.pop("arguments", None)
                self.add_call(text_at(item, "call_id"), name, arguments)
                if item.get("status") == "incomplete":
                    finish = "length"
        state = None
        if any(item.get("phase") or item.get("type") not in _PLAIN for item in items):
            state = {"items": items}
        text = _text_of(items) or "".join(self.text)
        usage = openai_usage(self._response.usage, "input_tokens", "output_tokens")
        return self.reply(usage, finish, state, (text, "".join(self.reasoning or thoughts)))

    def _finish(self) -> Finish:
        response = self._response
        if response.error:
            raise self.reported({"error": response.error})
        reason = text_at(response.incomplete_details or {}, "reason")
        if reason in ("max_output_tokens", "max_tokens"):
            return "length"
        if reason or response.status not in ("completed", None):
            kind = ContentFilteredError if reason == "content_filter" else ProviderError
            raise Failure(kind, f'the reply ended with "{reason or response.status}"')
        return "stop"


def _texts(item: Json, within: str, field: str = "text") -> list[str]:
    return [text_at(part, field) for part in msgspec.convert(item.get(within) or [], list)]


def _text_of(items: list[Json]) -> str:
    messages = (item for item in items if item.get("type") == "message")
    return "".join(text for item in messages for text in _texts(item, "content"))


class ResponsesDialect(Dialect):
    """`POST /responses`."""

    reader = _ResponsesReader
    schema_rules = OPENAI_RULES

    @staticmethod
    def paths(model_id: str) -> tuple[str, str]:
        return "/responses", "/responses"

    def tool(self, name: str, description: str, schema: Json) -> Json:
        # Strict mode would make every optional parameter required.
        declared = {"name": name, "description": description, "parameters": schema, "strict": False}
        return {"type": "function", **declared}

    def add_user(self, transcript: Transcript, message: Message) -> None:
        transcript.add({"role": "user", "content": _content(message)})

    def add_assistant(self, transcript: Transcript, message: Message, state: Any) -> None:
        if state and _describes(state["items"], message):
            items = _replayable(state["items"])
        else:
            items = [_said(message.text)] if message.text else []
            items += ({"type": "function_call"} for _ in message.tool_calls)
        calls = iter(message.tool_calls)
        for item in items:
            if item.get("type") == "function_call":
                call = next(calls)
                call_id, name = transcript.send_call(call, _CALL_ID)
                arguments = to_json(call.arguments).decode()
                item = {**item, "call_id": call_id, "name": name, "arguments": arguments}
            transcript.add(item)

    def add_results(self, transcript: Transcript, results: Sequence[Message]) -> None:
        for (call_id, _), result in transcript.pair(results):
            output = _content(result)
            transcript.add({"type": "function_call_output", "call_id": call_id, "output": output})

    def is_native(self, request: ModelRequest, output: OutputSchema) -> bool:
        return True

    def body(
        self, request: ModelRequest, transcript: Transcript, output: OutputSchema | None
    ) -> Json:
        settings = request.settings
        body: Json = {"model": self.model_id, "input": transcript.entries, "store": False}
        if not self.model_id.removeprefix("ft:").startswith(_NO_REASONING):
            body["include"] = ["reasoning.encrypted_content"]
        if transcript.system:
            body["instructions"] = transcript.system
        if request.tools:
            body["tools"] = transcript.tools.encoded
            if request.tool_choice in ("none", "required"):
                body["tool_choice"] = request.tool_choice
            elif request.tool_choice != "auto":
                name = transcript.tools.sent_name(request.tool_choice)
                body["tool_choice"] = {"type": "function", "name": name}
        if output is not None:
            body["text"] = {"format": {"type": "json_schema", **output.openai_format()}}
        if request.stream:
            body["stream"] = True
        if settings.temperature is not None:
            body["temperature"] = settings.temperature
        if settings.max_output_tokens is not None:
            body["max_output_tokens"] = settings.max_output_tokens
        if settings.reasoning_effort:
            body["reasoning"] = {"effort": settings.reasoning_effort}
            if request.stream and settings.reasoning_effort != "none":
                body["reasoning"]["summary"] = "auto"  # without it there are no reasoning deltas
        if settings.prompt_cache:
            body["prompt_cache_key"] = transcript.cache_key()
        return body


def _describes(items: list[Json], message: Message) -> bool:
    """Whether the message is still what these items said: its owner may have edited it."""
    calls = sum(item.get("type") == "function_call" for item in items)
    return (_text_of(items), calls) == (message.text, len(message.tool_calls))


def _replayable(items: list[Json]) -> list[Json]:
    """Without storage, reasoning must carry its content, and needs the item that followed it."""
    items = list(items)
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    reasoning = [item for item in items if item.get("type") == "reasoning"]
    if all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        return items
    # An item's id would make the provider look for the reasoning that went before it.
    return [_unlinked(item) for item in items if item.get("type") in _PLAIN]


def _unlinked(item: Json) -> Json:
    if item["type"] == "function_call":
        return {"type": "function_call"}
    phase = {"phase": item["phase"]} if item.get("phase") else {}
    return _said(_text_of([item])) | phase


def _said(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}  # llama.cpp needs the type


def _content(message: Message) -> str | list[Json]:
    if not message.attachments:
        return message.text
    text = [{"type": "input_text", "text": message.text}] if message.text else []
    return [*text, *map(_attachment, message.attachments)]


def _attachment(attachment: Attachment) -> Json:
    if attachment.is_image:
        return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
    if attachment.url is not None:
        return {"type": "input_file", "file_url": attachment.url}
    name = attachment.name or "document.pdf"
    return {"type": "input_file", "filename": name, "file_data": data_url(attachment)}


DIALECT = ResponsesDialect
