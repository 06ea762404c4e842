"""Google's Gemini API."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote

import msgspec

from surefoot.errors import ContentFilteredError, InvalidRequestError, ProviderError
from surefoot.messages import Attachment, Message, Usage
from surefoot.providers.contract import ModelReply, ModelRequest
from surefoot.providers.dialects.base import (
    THINKING_BUDGETS,
    Dialect,
    Json,
    Transcript,
    attachments_of,
)
from surefoot.providers.dialects.reader import Question, Reader, count, text_at, total
from surefoot.providers.dialects.schemas import BOUNDS, OutputSchema, SchemaRules
from surefoot.providers.failures import Failure

_SIGNATURE = "thoughtSignature"
_NOT_OUR_CALL = "skip_thought_signature_validator"
_CUT = ("MAX_TOKENS", "CONTINUATION")
_FILTERED = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE|MODEL_ARMOR")


class _Content(msgspec.Struct, gc=False):
    parts: list[Json] | None = None


class _Candidate(msgspec.Struct, rename="camel", gc=False):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None


class _Feedback(msgspec.Struct, rename="camel", gc=False):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Chunk(msgspec.Struct, rename="camel", gc=False):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: Any = None
    response_id: str | None = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_decode_chunks = msgspec.json.Decoder(list[_Chunk]).decode


class _GeminiReader(Reader):
    _finish: str | None = None
    _finish_message: str | None = None
    _saw_candidate = False
    _usage: Any = None

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self._parts: list[Json] = []
        self._unsigned_from = 0
        """Where the pieces of `text` begin that are not yet in `_parts`."""

    def on_whole(self, body: bytes) -> None:
        if not body.startswith(b"["):
            return self.on_event(body)
        for chunk in self.decode(_decode_chunks, body):  # a stream, without `alt=sse`
            self._take(chunk)
        return None

    def on_event(self, data: bytes) -> None:
        if data != b"[DONE]":  # some proxies add it
            self._take(self.decode(_decode_chunk, data))

    def may_end(self) -> bool:
        return self._finish is not None  # but more may follow it, so we read to the end

    def _take(self, chunk: _Chunk) -> None:
        self.reply_id = chunk.response_id or self.reply_id
        if chunk.error:
            raise self.reported({"error": chunk.error})
        if (feedback := chunk.prompt_feedback) and feedback.block_reason:
            raise Failure(
                ContentFilteredError, feedback.block_reason_message or feedback.block_reason
            )
        if count(chunk.usage_metadata, "promptTokenCount") is not None or self._usage is None:
            self._usage = chunk.usage_metadata  # some chunks have the field, but no counts
        for candidate in chunk.candidates or ():
            if candidate.index:
                continue
            self._saw_candidate = True
            for part in (candidate.content.parts if candidate.content else None) or ():
                self._take_part(part)
            if candidate.finish_reason and self._finish in (None, "STOP"):
                self._finish, self._finish_message = (
                    candidate.finish_reason,
                    candidate.finish_message,
                )

    def _take_part(self, part: Json) -> None:
        text = text_at(part, "text")
        if "text" not in part or part.get(_SIGNATURE):
            self._keep_unsigned_text()
            self._parts.append(part)
            self._unsigned_from += not part.get("thought")
        (self.add_reasoning if part.get("thought") else self.add_text)(text)
        if (call := part.get("functionCall")) is not None:
            self.count_call()
            call_id = text_at(call, "id")
            self.add_call(call_id, text_at(call, "name"), call.get("args"))
            part["functionCall"] = {"id": call_id} if call_id else {}  # holds the call's place

    def _keep_unsigned_text(self) -> None:
        if text := "".join(self.text[self._unsigned_from :]):
            self._parts.append({"text": text})
        self._unsigned_from = len(self.text)

    def build(self) -> ModelReply:
        finish = self._finish
        if not self._saw_candidate:
            raise Failure(ProviderError, "the reply has no candidates")
        # A call of an undeclared tool is passed on, so that the model learns there is none.
        unknown_tool = (
            finish == "UNEXPECTED_TOOL_CALL" and self.calls and self.question.allows_calls
        )
        if finish and finish not in ("STOP", *_CUT) and not unknown_tool:
            kind = InvalidRequestError if finish == "MISSING_THOUGHT_SIGNATURE" else ProviderError
            detail = f'the reply ended with "{finish}". {self._finish_message or ""}'
            raise Failure(ContentFilteredError if _FILTERED.search(finish) else kind, detail)
        state = None
        if self._parts:
            self._keep_unsigned_text()
            state = {"parts": self._parts}
        counters = self._usage
        thoughts = count(counters, "thoughtsTokenCount")
        usage = Usage(
            total(count(counters, "promptTokenCount"), count(counters, "toolUsePromptTokenCount")),
            total(count(counters, "candidatesTokenCount"), thoughts),
            cached_tokens=count(counters, "cachedContentTokenCount"),
            reasoning_tokens=thoughts,
        )
        return self.reply(usage, "length" if finish in _CUT else "stop", state)


class GeminiDialect(Dialect):
    """`POST /models/<model>:generateContent`."""

    reader = _GeminiReader
    schema_rules = SchemaRules(
        keywords=BOUNDS, formats=frozenset(("date-time", "date", "time")), closed=False
    )

    @staticmethod
    def paths(model_id: str) -> tuple[str, str]:
        model = f"/models/{quote(model_id.removeprefix('models/'), safe='')}"
        return f"{model}:generateContent", f"{model}:streamGenerateContent?alt=sse"

    @cached_property
    def _is_before_3(self) -> bool:
        return re.search(r"gemini-[12]\b", self.model_id) is not None

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "parametersJsonSchema": schema}

    def add_user(self, transcript: Transcript, message: Message) -> None:
        text = [{"text": message.text}] if message.text or not message.attachments else []
        transcript.add({"role": "user", "parts": [*text, *map(_attachment, message.attachments)]})

    def add_assistant(self, transcript: Transcript, message: Message, state: Any) -> None:
        if not (message.text or message.tool_calls):
            return
        if state and _describes(state["parts"], message):
            parts = [dict(part) for part in state["parts"]]
        else:
            parts = [{"text": message.text}] if message.text else []
            parts += ({"functionCall": {}} for _ in message.tool_calls)
        places = [part for part in parts if "functionCall" in part]
        for part, call in zip(places, message.tool_calls, strict=True):
            # Only an id that Gemini made goes back to it; results also pair by name and order.
            own_id, name = part["functionCall"].get("id", ""), transcript.tools.sent_name(call.name)
            part["functionCall"] = {**part["functionCall"], "name": name, "args": call.arguments}
            transcript.open_calls.append((own_id, name))
        if places and not self._is_before_3:
            places[0].setdefault(_SIGNATURE, _NOT_OUR_CALL)
        transcript.add({"role": "model", "parts": parts})

    def add_results(self, transcript: Transcript, results: Sequence[Message]) -> None:
        parts = []
        for (own_id, name), result in transcript.pair(results):
            answer = {
                "name": name,
                "response": {"error" if result.is_error else "output": result.text},
            }
            parts.append({"functionResponse": {"id": own_id, **answer} if own_id else answer})
        transcript.add({"role": "user", "parts": parts})
        for message in attachments_of(results):
            self.add_user(transcript, message)

    def is_native(self, request: ModelRequest, output: OutputSchema) -> bool:
        return output.strict is not None and not (request.tools and self._is_before_3)

    def body(
        self, request: ModelRequest, transcript: Transcript, output: OutputSchema | None
    ) -> Json:
        settings = request.settings
        body: Json = {"contents": transcript.entries}
        if transcript.system:
            body["systemInstruction"] = {"parts": [{"text": transcript.system}]}
        if request.tools:
            body["tools"] = [{"functionDeclarations": transcript.tools.encoded}]
            if request.tool_choice != "auto":
                choice: Json = {"mode": "NONE" if request.tool_choice == "none" else "ANY"}
                if request.tool_choice not in ("none", "required"):
                    choice["allowedFunctionNames"] = [
                        transcript.tools.sent_name(request.tool_choice)
                    ]
                body["toolConfig"] = {"functionCallingConfig": choice}
        config: Json = {}
        if settings.temperature is not None:
            config["temperature"] = settings.temperature
        if settings.max_output_tokens is not None:
            config["maxOutputTokens"] = settings.max_output_tokens
        if effort := settings.reasoning_effort:
            level = {"none": "minimal", "xhigh": "high", "max": "high"}.get(effort, effort)
            thinking: Json = {"thinkingLevel": level.upper()}
            if self._is_before_3:
                thinking = {"thinkingBudget": THINKING_BUDGETS[effort]}
            config["thinkingConfig"] = {**thinking, "includeThoughts": effort != "none"}
        if output is not None:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": output.strict}
        if config:
            body["generationConfig"] = config
        return body


def _describes(parts: list[Json], message: Message) -> bool:
    """Whether the message is still what these parts said: its owner may have edited it."""
    text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
    calls = sum("functionCall" in part for part in parts)
    return (text, calls) == (message.text, len(message.tool_calls))


def _attachment(attachment: Attachment) -> Json:
    if attachment.url is not None:
        return {"fileData": {"mimeType": attachment.media_type, "fileUri": attachment.url}}
    return {"inlineData": {"mimeType": attachment.media_type, "data": attachment.base64()}}


DIALECT = GeminiDialect
