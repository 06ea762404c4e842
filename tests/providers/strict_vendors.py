"""Stand-ins for real vendors: each signs its reasoning, and refuses what the real one refuses.

A vendor is a step for `ScriptedServer`. It calls the first tool on offer `calls` times, then
answers "Done". A broken rule fails the test when the server closes.
"""

import base64
import hashlib
import json
import re

from official_types import check_request
from recorded import events, values_of

from surefoot.testing import raw

SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Vendor:
    factory = model_id = None

    def __init__(self, calls=1):
        self.calls = calls
        self.issued = {}
        """What each signed reply must come back as, by signature."""

    def __call__(self, request):
        body = request.json
        own_mark = f"SIGN{type(self).__name__}"
        assert set(re.findall(r"SIGN[A-Za-z]+", request.body.decode())) <= {own_mark}
        self.check(body, request)
        names = [n for n in values_of("name", body.get("tools", [])) if isinstance(n, str)]
        assert all(map(SAFE_NAME.fullmatch, names))
        assert len(set(names)) == len(names)
        signature = f"{own_mark}{len(self.issued)}".ljust(24, "0")  # also valid base64
        self.calls -= 1
        whole, stream = self.answer(body, signature, names[0] if self.calls >= 0 else None)
        return raw(events(*stream) if request.stream else whole, chunk_size=37)

    def check_schema(self, schema):
        assert schema["type"] == "object"
        assert "properties" in schema
        assert not schema.keys() & {"anyOf", "oneOf", "allOf", "$ref"}


class Chat(Vendor):
    """OpenAI's own Chat Completions."""

    factory, model_id = "openai_chat", "gpt-5"
    allowed_id = r".{1,40}"
    own_fields = frozenset()

    def new_id(self):
        return f"call_{len(self.issued)}"

    def reasoning(self, signature):
        return {}

    def check(self, body, request):
        check_request(request, echoed_from=bool(self.own_fields))
        for tool in body.get("tools", []):
            self.check_schema(tool["function"]["parameters"])
        waiting = []
        for message in body["messages"]:
            if message["role"] == "tool":
                assert message["tool_call_id"] == waiting.pop(0)
                continue
            assert not waiting
            assert message.keys() <= {"role", "content", "tool_calls", *self.own_fields}
            for call in message.get("tool_calls", []):
                assert re.fullmatch(self.allowed_id, call["id"])
                assert SAFE_NAME.fullmatch(call["function"]["name"])
                assert isinstance(json.loads(call["function"]["arguments"]), dict)
                assert self.issued.get(call["id"], {}).items() <= message.items()
                waiting.append(call["id"])
        assert not waiting

    def answer(self, body, signature, tool):
        call_id, state = self.new_id(), self.reasoning(signature)
        self.issued[call_id] = state
        message = {"role": "assistant", "content": "Done", **state}
        if tool:
            function = {"name": tool, "arguments": '{"city": "Oslo"}'}
            call = {"index": 0, "id": call_id, "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        end = {"finish_reason": "tool_calls" if tool else "stop"}
        deltas = [{"choices": [{"delta": {name: value}}]} for name, value in message.items()]
        return {"choices": [{"message": message, **end}]}, [*deltas, {"choices": [end]}, "[DONE]"]


class Mistral(Chat):
    factory, model_id = "mistral", "mistral-medium-latest"
    allowed_id = r"[A-Za-z0-9]{9}"

    def new_id(self):
        return f"Mistral{len(self.issued):02}"

    def check(self, body, request):
        super().check(body, request)
        assert "tool user" not in " ".join(message["role"] for message in body["messages"])
        assert not body.keys() & {"max_completion_tokens", "stream_options"}


class DeepSeek(Chat):
    factory, model_id = "deepseek", "deepseek-v4-flash"
    own_fields = frozenset({"reasoning_content"})

    def reasoning(self, signature):
        return {"reasoning_content": signature}

    def new_id(self):
        return f"functions.look:{len(self.issued)}"

    def check(self, body, request):
        super().check(body, request)
        assert all("reasoning_content" in m for m in body["messages"] if m["role"] == "assistant")


class OpenRouter(Chat):
    factory, model_id = "openrouter", "google/gemini-3-pro"
    allowed_id = r".+"
    own_fields = frozenset({"reasoning_details"})

    def new_id(self):
        return f"tool_{'long' * 16}_{len(self.issued)}"

    def reasoning(self, signature):
        detail = {"type": "reasoning.encrypted", "id": self.new_id(), "data": signature}
        return {"reasoning_details": [detail]}

    def check(self, body, request):
        super().check(body, request)
        for message in body["messages"]:
            if "reasoning_details" in message and "tool_calls" in message:
                assert message["reasoning_details"][0]["id"] == message["tool_calls"][0]["id"]


class Responses(Vendor):
    factory, model_id = "openai", "gpt-5"

    def check(self, body, request):
        check_request(request)
        assert body["store"] is False
        for tool in body.get("tools", []):
            assert tool["strict"] is False
            self.check_schema(tool["parameters"])
        items, waiting = body["input"], []
        for at, item in enumerate(items):
            if item.get("type") == "function_call_output":
                assert item["call_id"] == waiting.pop(0)
            elif item.get("type") == "function_call":
                assert 0 < len(item["call_id"]) <= 64
                assert SAFE_NAME.fullmatch(item["name"])
                waiting.append(item["call_id"])
            else:
                assert not waiting
            if "id" in item:  # nothing is stored, so a reply's items come back together
                reply = self.issued[item["id"].partition("_")[2]]
                start = at - [each["id"] for each in reply].index(item["id"])
                assert items[start : start + len(reply)] == reply
        assert not waiting

    def answer(self, body, signature, tool):
        text = {"type": "output_text", "text": "Looking" if tool else "Done", "annotations": []}
        message = {"type": "message", "id": f"msg_{signature}", "role": "assistant"}
        message |= {"status": "completed", "content": [text]}
        reasoning = {"type": "reasoning", "id": f"rs_{signature}", "summary": []}
        items = [
            {**reasoning, "encrypted_content": signature},
            {**message, "phase": "commentary" if tool else "final_answer"},
        ]
        if tool:
            call = {"type": "function_call", "id": f"fc_{signature}", "name": tool}
            items += [{**call, "call_id": f"call_r{self.calls}", "arguments": '{"city":"Oslo"}'}]
        self.issued[signature] = items
        whole = {"status": "completed", "output": items}
        return whole, [
            {"type": "response.output_item.added", "item": {**reasoning, "encrypted_content": "x"}},
            {"type": "response.output_text.delta", "delta": text["text"]},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": whole},
        ]


class Anthropic(Vendor):
    """One of the newest models, which tie thinking to all that came before it."""

    factory, model_id = "anthropic", "claude-opus-5-5"

    def prefix(self, body, length):
        before = [body.get("system"), body.get("tools"), body["messages"][:length]]
        return hashlib.sha256(json.dumps(before).encode()).hexdigest()

    def check(self, body, request):
        check_request(request)
        assert request.headers["anthropic-version"]
        assert body.get("tool_choice", {}).get("type") not in ("any", "tool")
        for tool in body.get("tools", []):
            self.check_schema(tool["input_schema"])
        waiting, used = [], set()
        for at, message in enumerate(body["messages"]):
            assert message["content"]
            blocks = [] if isinstance(message["content"], str) else message["content"]
            assert all(block["text"].strip() for block in blocks if block["type"] == "text")
            assert [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"] == waiting
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", each) for each in waiting)
            assert used.isdisjoint(waiting)
            used.update(waiting)
            for signature in values_of("signature", blocks):
                assert self.issued[signature] == (self.prefix(body, at), blocks)
        assert not waiting

    def answer(self, body, signature, tool):
        last = {"type": "text", "text": "Done"}
        last_delta = {"type": "text_delta", "text": "Done"}
        if tool:
            last = {"type": "tool_use", "id": f"toolu_{len(self.issued)}", "name": tool}
            last |= {"input": {"city": "Oslo"}}
            last_delta = {"type": "input_json_delta", "partial_json": '{"city": "Oslo"}'}
        hidden = {"type": "redacted_thinking", "data": signature}
        blocks = [{"type": "thinking", "thinking": "Hm", "signature": signature}, hidden, last]
        self.issued[signature] = (self.prefix(body, len(body["messages"])), blocks)
        end = {"stop_reason": "tool_use" if tool else "end_turn"}

        def start(index, block):
            return {"type": "content_block_start", "index": index, "content_block": block}

        def delta(index, piece):
            return {"type": "content_block_delta", "index": index, "delta": piece}

        return {"type": "message", "content": blocks, **end}, [
            {"type": "message_start", "message": {"content": []}},
            start(0, {"type": "thinking", "thinking": "", "signature": ""}),
            delta(0, {"type": "thinking_delta", "thinking": "Hm"}),
            delta(0, {"type": "signature_delta", "signature": signature}),
            start(1, hidden),
            start(2, last | ({"input": {}} if tool else {"text": ""})),
            delta(2, last_delta),
            {"type": "message_delta", "delta": end},
            {"type": "message_stop"},
        ]


class Gemini(Vendor):
    factory, model_id = "google", "gemini-3-pro"

    def check(self, body, request):
        check_request(request)
        assert "key=" not in request.path
        for schema in values_of("parametersJsonSchema", body):
            self.check_schema(schema)
        waiting = []
        for content in body["contents"]:
            parts = content["parts"]
            assert parts
            answers = values_of("functionResponse", parts)
            assert [(each.get("id"), each["name"]) for each in answers] == waiting
            assert all(isinstance(each["response"], dict) for each in answers)
            calls = [part for part in parts if "functionCall" in part]
            waiting = [(call.get("id"), call["name"]) for call in values_of("functionCall", calls)]
            assert not calls or "thoughtSignature" in calls[0]
            for signature in values_of("thoughtSignature", parts):
                base64.urlsafe_b64decode(signature)
                if signature == "skip_thought_signature_validator":
                    assert not any(call_id for call_id, _ in waiting)
                else:
                    assert self.issued[signature] == parts
        assert not waiting

    def answer(self, body, signature, tool):
        parts = [{"text": "Done"}, {"text": "", "thoughtSignature": signature}]
        if tool:
            call = {"id": f"g{len(self.issued)}", "name": tool, "args": {"city": "Oslo"}}
            parts = [{"text": "Looking"}, {"functionCall": call, "thoughtSignature": signature}]
        self.issued[signature] = parts

        def chunk(parts, **more):
            return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

        thought = {"text": "Hm", "thought": True}
        pieces = [chunk([thought]), chunk(parts[:1]), chunk(parts[1:], finishReason="STOP")]
        return chunk([thought, *parts], finishReason="STOP"), pieces


VENDORS = [Chat, Mistral, DeepSeek, OpenRouter, Responses, Anthropic, Gemini]
