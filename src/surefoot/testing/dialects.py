"""A scripted reply as each vendor would send it. Nothing here is shared with the client's code."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Protocol

from surefoot.messages import ToolCall, Usage
from surefoot.testing.script import Reply

Json = dict[str, Any]
_MODEL = "scripted"
_SIGNATURE = "c2NyaXB0ZWQ="


class Dialect(Protocol):
    """A stream is `opening` and then `closing`; a fault takes the place of `closing`."""

    def whole(self, reply: Reply) -> Json: ...
    def opening(self, reply: Reply) -> Iterator[str]: ...
    def closing(self, reply: Reply) -> Iterator[str]: ...
    def error(self, status: int, message: str, code: str | None) -> Json: ...
    def error_event(self, message: str) -> str: ...


def _data(payload: Json) -> str:
    return f"data: {json.dumps(payload)}\n\n"


def _event(kind: str, /, **fields: Any) -> str:
    return f"event: {kind}\n" + _data({"type": kind, **fields})


def _known(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, {})}


def _less(total: int | None, *shares: int | None) -> int | None:
    return None if total is None else total - sum(share or 0 for share in shares)


def _arguments(call: ToolCall) -> str:
    return '{"unfinished": ' if call.malformed else json.dumps(call.arguments)


def _halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def _openai_usage(usage: Usage, sent: str, received: str) -> Json | None:
    cache = _known(cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens)
    counts = {
        f"{sent}_tokens": usage.input_tokens,
        f"{received}_tokens": usage.output_tokens,
        f"{sent}_tokens_details": cache,
        f"{received}_tokens_details": _known(reasoning_tokens=usage.reasoning_tokens),
    }
    return _known(**counts, total_tokens=usage.total_tokens) or None


class Chat:
    """OpenAI Chat Completions."""

    def whole(self, reply: Reply) -> Json:
        message = _known(
            role="assistant",
            reasoning_content=reply.reasoning or None,
            tool_calls=[self._call(call, _arguments(call)) for call in reply.calls] or None,
        )
        message["content"] = reply.text or None
        choice = {"index": 0, "message": message, "finish_reason": self._finish(reply)}
        return self._envelope("chat.completion", [choice], reply.usage)

    def opening(self, reply: Reply) -> Iterator[str]:
        yield self._delta({"role": "assistant", "content": ""})
        if reply.reasoning:
            yield self._delta({"reasoning_content": reply.reasoning})
        for piece in reply.pieces:
            yield self._delta({"content": piece})
        for index, call in enumerate(reply.calls):
            first, rest = _halves(_arguments(call))
            yield self._delta({"tool_calls": [{"index": index, **self._call(call, first)}]})
            yield self._delta({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})

    def closing(self, reply: Reply) -> Iterator[str]:
        yield self._delta({}, self._finish(reply))
        yield _data(self._envelope("chat.completion.chunk", [], reply.usage))
        yield "data: [DONE]\n\n"

    def error(self, status: int, message: str, code: str | None) -> Json:
        usual = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
        code = code or {**usual, 503: "server_is_overloaded"}.get(status)
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, message: str) -> str:
        return _data(self.error(503, message, None))

    def _call(self, call: ToolCall, arguments: str) -> Json:
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id, "type": "function", "function": function}

    def _finish(self, reply: Reply) -> str:
        stop = "tool_calls" if reply.calls else "stop"
        return {"stop": stop, "length": "length", "filtered": "content_filter"}[reply.finish]

    def _delta(self, delta: Json, finish: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return _data(self._envelope("chat.completion.chunk", [choice], Usage()))

    def _envelope(self, kind: str, choices: list[Json], usage: Usage) -> Json:
        head = {"id": "chatcmpl-1", "object": kind, "created": 0, "model": _MODEL}
        return {**head, "choices": choices, "usage": _openai_usage(usage, "prompt", "completion")}


class Responses:
    """OpenAI Responses."""

    def whole(self, reply: Reply) -> Json:
        reason = {"length": "max_output_tokens", "filtered": "content_filter"}.get(reply.finish)
        return {
            **self._envelope("incomplete" if reason else "completed"),
            "incomplete_details": reason and {"reason": reason},
            "output": list(self._items(reply)),
            "usage": _openai_usage(reply.usage, "input", "output"),
        }

    def opening(self, reply: Reply) -> Iterator[str]:
        yield _event("response.created", response=self._envelope("in_progress"))
        for index, item in enumerate(self._items(reply)):
            blank: Json
            if item["type"] == "reasoning":
                kind, blank, place = "reasoning_summary_text", {"summary": []}, {"summary_index": 0}
                deltas: tuple[str, ...] = (reply.reasoning,)
            elif item["type"] == "message":
                kind, blank, place = "output_text", {"content": []}, {"content_index": 0}
                deltas = reply.pieces
            else:
                kind, blank, place = "function_call_arguments", {"arguments": ""}, {}
                deltas = _halves(item["arguments"])
            yield _event("response.output_item.added", output_index=index, item={**item, **blank})
            where = {"item_id": item["id"], "output_index": index, **place}
            if item["type"] == "message":
                yield _event("response.content_part.added", **where, part=self._text(""))
            for delta in deltas:
                yield _event(f"response.{kind}.delta", **where, delta=delta)
            yield _event("response.output_item.done", output_index=index, item=item)

    def closing(self, reply: Reply) -> Iterator[str]:
        response = self.whole(reply)
        yield _event(f"response.{response['status']}", response=response)

    def error(self, status: int, message: str, code: str | None) -> Json:
        return Chat().error(status, message, code)

    def error_event(self, message: str) -> str:
        return _event("error", code="server_is_overloaded", message=message, param=None)

    def _envelope(self, status: str) -> Json:
        head = {"id": "resp_1", "object": "response", "created_at": 0, "model": _MODEL}
        return {**head, "status": status, "error": None, "output": []}

    def _text(self, text: str) -> Json:
        return {"type": "output_text", "text": text, "annotations": []}

    def _items(self, reply: Reply) -> Iterator[Json]:
        if reply.reasoning:
            summary = [{"type": "summary_text", "text": reply.reasoning}]
            state = {"summary": summary, "encrypted_content": _SIGNATURE}
            yield {"type": "reasoning", "id": "rs_1", **state}
        if reply.text:
            body = {"role": "assistant", "content": [self._text(reply.text)]}
            yield {"type": "message", "id": "msg_1", "status": "completed", **body}
        for index, call in enumerate(reply.calls):
            body = {"call_id": call.id, "name": call.name, "arguments": _arguments(call)}
            yield {"type": "function_call", "id": f"fc_{index}", "status": "completed", **body}


class Anthropic:
    """Anthropic Messages."""

    def whole(self, reply: Reply) -> Json:
        content: list[Json] = []
        if reply.reasoning:
            content += [{"type": "thinking", "thinking": reply.reasoning, "signature": _SIGNATURE}]
        if reply.text:
            content += [{"type": "text", "text": reply.text}]
        for call in reply.calls:
            given = _arguments(call) if call.malformed else call.arguments
            content += [{"type": "tool_use", "id": call.id, "name": call.name, "input": given}]
        stop = "tool_use" if reply.calls else "end_turn"
        usage = reply.usage
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": _MODEL,
            "content": content,
            "stop_reason": {"length": "max_tokens", "filtered": "refusal"}.get(reply.finish, stop),
            "usage": _known(
                input_tokens=_less(
                    usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens
                ),
                output_tokens=usage.output_tokens,
                cache_read_input_tokens=usage.cached_tokens,
                cache_creation_input_tokens=usage.cache_write_tokens,
                output_tokens_details=_known(thinking_tokens=usage.reasoning_tokens),
            ),
        }

    def opening(self, reply: Reply) -> Iterator[str]:
        message = self.whole(reply)
        yield _event("message_start", message={**message, "content": [], "stop_reason": None})
        calls = iter(reply.calls)
        for index, block in enumerate(message["content"]):
            blank: Json
            if block["type"] == "thinking":
                blank = {"thinking": "", "signature": ""}
                deltas = [{"type": f"{name}_delta", name: block[name]} for name in blank]
            elif block["type"] == "text":
                blank = {"text": ""}
                deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces]
            else:
                blank, halves = {"input": {}}, _halves(_arguments(next(calls)))
                deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
            yield _event("content_block_start", index=index, content_block={**block, **blank})
            for delta in deltas:
                yield _event("content_block_delta", index=index, delta=delta)
            yield _event("content_block_stop", index=index)

    def closing(self, reply: Reply) -> Iterator[str]:
        message = self.whole(reply)
        delta = {"stop_reason": message["stop_reason"]}
        yield _event("message_delta", delta=delta, usage=message["usage"])
        yield _event("message_stop")

    def error(self, status: int, message: str, code: str | None) -> Json:
        kinds = {401: "authentication", 402: "billing", 403: "permission", 404: "not_found"}
        kinds |= {429: "rate_limit", 503: "overloaded", 529: "overloaded"}
        kind = kinds.get(status, "api" if status >= 500 else "invalid_request")
        return {"type": "error", "error": {"type": code or f"{kind}_error", "message": message}}

    def error_event(self, message: str) -> str:
        return _event("error", **self.error(529, message, None))


class Gemini:
    """Gemini's generateContent."""

    def whole(self, reply: Reply) -> Json:
        return self._last(reply, list(self._parts(reply, (reply.text,) if reply.text else ())))

    def opening(self, reply: Reply) -> Iterator[str]:
        for part in self._parts(reply, reply.pieces):
            yield _data(self._envelope([part]))

    def closing(self, reply: Reply) -> Iterator[str]:
        yield _data(self._last(reply, [{"text": ""}]))

    def error(self, status: int, message: str, code: str | None) -> Json:
        names = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}
        names |= {402: "RESOURCE_EXHAUSTED", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
        name = code or names.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}

    def error_event(self, message: str) -> str:
        return _data(self.error(503, message, None))

    def _parts(self, reply: Reply, pieces: tuple[str, ...]) -> Iterator[Json]:
        if reply.reasoning:
            yield {"text": reply.reasoning, "thought": True}
        for piece in pieces:
            yield {"text": piece}
        for index, call in enumerate(reply.calls):
            given = _arguments(call) if call.malformed else call.arguments
            signed = {"thoughtSignature": _SIGNATURE} if reply.reasoning and index == 0 else {}
            yield {"functionCall": {"id": call.id, "name": call.name, "args": given}, **signed}

    def _envelope(self, parts: list[Json], **more: str) -> Json:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **more}
        return {"candidates": [candidate], "modelVersion": _MODEL, "responseId": "response-1"}

    def _last(self, reply: Reply, parts: list[Json]) -> Json:
        usage = reply.usage
        counts = _known(
            promptTokenCount=usage.input_tokens,
            candidatesTokenCount=_less(usage.output_tokens, usage.reasoning_tokens),
            thoughtsTokenCount=usage.reasoning_tokens,
            cachedContentTokenCount=usage.cached_tokens,
            totalTokenCount=usage.total_tokens,
        )
        finish = {"stop": "STOP", "length": "MAX_TOKENS", "filtered": "SAFETY"}[reply.finish]
        return {**self._envelope(parts, finishReason=finish), **_known(usageMetadata=counts)}


def dialect_for(path: str) -> Dialect:
    """The dialect that a request's path names."""
    path = path.partition("?")[0]
    if path.endswith("/responses"):
        return Responses()
    if path.endswith("/messages"):
        return Anthropic()
    return Gemini() if path.lower().endswith("generatecontent") else Chat()
