"""A minimal model server in all four dialects. It prints its plain and its TLS origin.

usage: server.py CA_FILE
"""

import asyncio
import json
import re
import ssl
import sys
from functools import cache

import trustme
from workloads import KEY, prose

PIECE = 100
RESULT_MARKS = {
    "chat": re.compile(rb'"tool_call_id"'),
    "responses": re.compile(rb'"function_call_output"'),
    "messages": re.compile(rb'"tool_result"'),
    "gemini": re.compile(rb'"functionResponse"'),
}


def chat(call_id, pieces, streamed):
    head = {"id": "r", "object": "chat.completion", "created": 1, "model": "m"}
    usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
    finish = "tool_calls" if call_id else "stop"

    def content(text, first=True):
        if not call_id:
            return {"role": "assistant", "content": text} if first else {"content": text}
        call = {"index": 0, "function": {"arguments": text}}
        if first:
            call |= {"id": call_id, "type": "function"}
            call["function"]["name"] = "get_weather"
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    if not streamed:
        choice = {"index": 0, "message": content("".join(pieces)), "finish_reason": finish}
        return {**head, "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    deltas = [(content(piece, n == 0), None) for n, piece in enumerate(pieces)] + [({}, finish)]
    chunks = [
        {**head, "choices": [{"index": 0, "delta": d, "finish_reason": f}]} for d, f in deltas
    ]
    return [*chunks, {**head, "choices": [], "usage": usage}, "[DONE]"]


def responses(call_id, pieces, streamed):
    text = "".join(pieces)
    item = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    item["content"] = [{"type": "output_text", "text": text}]
    if call_id:
        item = {"type": "function_call", "call_id": call_id, "name": "get_weather"}
        item["arguments"] = text
    usage = {"input_tokens": 20, "output_tokens": 5}
    whole = {"id": "r", "status": "completed", "output": [item], "usage": usage}
    if not streamed:
        return whole
    delta = {"type": "response.output_text.delta", "item_id": "m", "output_index": 0}
    return [
        *({**delta, "content_index": 0, "delta": piece} for piece in pieces),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def messages(call_id, pieces, streamed):
    block = {"type": "text", "text": "".join(pieces)}
    if call_id:
        block = {"type": "tool_use", "id": call_id, "name": "get_weather"}
        block["input"] = json.loads("".join(pieces))
    usage = {"input_tokens": 20, "output_tokens": 5}
    stop = {"stop_reason": "tool_use" if call_id else "end_turn"}
    head = {"id": "r", "type": "message", "role": "assistant", "content": [], "usage": usage}
    if not streamed:
        return {**head, "content": [block], **stop}
    delta = {"type": "content_block_delta", "index": 0}
    return [
        {"type": "message_start", "message": head},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({**delta, "delta": {"type": "text_delta", "text": piece}} for piece in pieces),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def gemini(call_id, pieces, streamed):
    def chunk(part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, **more}
        usage = {"promptTokenCount": 20, "candidatesTokenCount": 5}
        return {"candidates": [candidate], "usageMetadata": usage}

    part = {"text": "".join(pieces)}
    if call_id:
        part = {"functionCall": {"name": "get_weather", "args": json.loads("".join(pieces))}}
    if not streamed:
        return chunk(part, finishReason="STOP")
    *most, last = pieces
    return [*(chunk({"text": each}) for each in most), chunk({"text": last}, finishReason="STOP")]


DIALECTS = {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini}


def whole_response(status, data):
    body = json.dumps(data).encode()
    head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % (status, len(body)) + body


@cache
def response(dialect, turn, deltas, argument_bytes, typed):
    """With a `turn`, a tool call; otherwise the answer."""
    pieces = ["word "] * (deltas or 1) + ["done"]
    if turn or typed:
        data = {"city": prose(argument_bytes) or "Paris"} if turn else {"text": "".join(pieces)}
        text = json.dumps(data)
        pieces = [text[start : start + PIECE] for start in range(0, len(text), PIECE)]
    data = DIALECTS[dialect](turn and f"call_{turn}", pieces, bool(deltas))
    if not deltas:
        return whole_response(b"200 OK", data)
    events = [f"data: {e if e == '[DONE]' else json.dumps(e)}\n\n".encode() for e in data]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"
    return head + b"\r\n" + b"".join(b"%x\r\n%s\r\n" % (len(e), e) for e in (*events, b""))


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, bytearray()

    def data_received(self, data):
        self.buffer += data
        end = self.buffer.find(b"\r\n\r\n")
        if end < 0:
            return
        length = int(re.search(rb"(?i)content-length: (\d+)", self.buffer[:end])[1])
        if len(self.buffer) >= end + 4 + length:
            request, self.buffer = bytes(self.buffer), bytearray()
            self.answer(request[:end].split()[1].decode(), request)

    def answer(self, path, request):
        plan = re.match(r"/(-?\d+)-(\d+)-(\d+)-(\d+)-(\d)", path).groups()
        turns, deltas, delay_ms, argument_bytes, typed = map(int, plan)
        dialect = next((name for name in DIALECTS if f"/{name}" in path), "gemini")
        done = len(RESULT_MARKS[dialect].findall(request)) if turns > 0 else 0
        if turns < 0:
            refusal = {"error": {"message": f"Incorrect API key: {KEY}", "code": "invalid_api_key"}}
            reply = whole_response(b"401 Unauthorized", refusal)
        else:
            reply = response(
                dialect, done + 1 if done < turns else 0, deltas, argument_bytes, typed
            )
        if delay_ms:
            asyncio.get_running_loop().call_later(delay_ms / 1000, self.transport.write, reply)
        else:
            self.transport.write(reply)


async def main(ca_file):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    loop, origins = asyncio.get_running_loop(), []
    for scheme, tls in (("http", None), ("https", context)):
        server = await loop.create_server(Connection, "127.0.0.1", 0, ssl=tls, backlog=8192)
        origins.append(f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    print(*origins, flush=True)
    await asyncio.to_thread(sys.stdin.read)  # it ends with its parent


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
