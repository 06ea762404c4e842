"""A provider's reply past each stated limit is refused, in a process with little memory."""

import itertools
import json
import sys
import zlib

import pytest
from abuse_support import in_child, listening, read_request

from support import ask
from surefoot import Tool, errors
from surefoot.testing import call, hang, raw, reply

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")

CAPPED = """
import asyncio, resource, sys
from surefoot import Agent, AgentError, AsyncAgent
from surefoot.providers import openai_compatible

resource.setrlimit(resource.RLIMIT_DATA, (300 * 2**20, 300 * 2**20))
options = dict(model=openai_compatible("m", base_url=sys.argv[1]), max_retries=0, timeout=40)
for run in (Agent(**options).run, lambda prompt: asyncio.run(AsyncAgent(**options).run(prompt))):
    try:
        run("Hi")
    except AgentError as error:
        print(error.code, error.what_happened)
"""
MEGABYTE = 2**20


def endless(start, piece):
    return itertools.chain([start], itertools.repeat(piece * (MEGABYTE // len(piece))))


def zipped(chunks):
    """Flushed every 48 MB, so that one read of the socket holds about that much."""
    packer = zlib.compressobj(wbits=31)
    while True:
        yield b"".join(map(packer.compress, itertools.islice(chunks, 48))) + packer.flush(2)


def event(delta):
    return b"data: %b\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode()


def tool_calls():
    for index in itertools.count():
        function = {"name": "pay", "arguments": "{}"}
        yield event({"tool_calls": [{"index": index, "id": f"c{index}", "function": function}]})


def crowded_arguments():
    for piece in ['{"a": [', *["{}," * 100_000] * 50, "{}]}"]:
        yield event({"tool_calls": [{"function": {"name": "pay", "arguments": piece}}]})
    yield b"data: [DONE]\n\n"


BODY = "limit_exceeded The response is over the limit of 67108864 bytes"
EVENT = "limit_exceeded A stream event is over the limit of 16777216 bytes"
DEEP = "the reply cannot be read: it is nested too deeply"
CROWDED = "limit_exceeded The reply's JSON is over the limit of 1000000 commas"
CROWD = b'{"usage": [%b{}]}' % (b"{}," * 5 * MEGABYTE)
CASES = {
    "body": (lambda: endless(b'{"id": "', b"x"), BODY),
    "error body": (lambda: endless(b"", b"x"), BODY),
    "blanks": (lambda: endless(b"", b" "), BODY),
    "text": (lambda: endless(b"", event({"content": "x" * 4000})), BODY),
    "one line": (lambda: endless(b"data: ", b"x"), EVENT),
    "one event": (lambda: endless(b"", b"data: %b\n" % (b"x" * 50)), EVENT),
    "zipped body": (lambda: zipped(endless(b'{"id": "', b"0")), BODY),
    "zipped lines": (lambda: zipped(endless(b"", b": .\n")), EVENT),
    "deep body": (lambda: [b'{"usage": ' + b"[" * 500_000], DEEP),
    "deep event": (lambda: [b'data: {"usage": %b\n\n' % (b"[" * 500_000)], DEEP),
    "crowded body": (lambda: [CROWD], CROWDED),
    "crowded error body": (lambda: [CROWD], CROWDED),
    "crowded event": (lambda: [b"data: %b\n\n" % CROWD], CROWDED),
    "crowded arguments": (crowded_arguments, CROWDED),
    "tool calls": (tool_calls, "limit_exceeded The reply is over the limit of 128 tool calls"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_under_a_memory_cap(name):
    chunks, expected = CASES[name]

    def respond(connection):
        read_request(connection)
        status = 500 if name.endswith("error body") else 200
        encoding = "gzip" if name.startswith("zipped") else "identity"
        connection.sendall(f"HTTP/1.1 {status} X\r\ncontent-encoding: {encoding}\r\n\r\n".encode())
        for chunk in chunks():
            connection.sendall(chunk)

    with listening(respond) as port:
        lines = in_child(CAPPED, f"http://127.0.0.1:{port}").splitlines()
    assert [expected in line for line in lines] == [True, True], lines


def test_endless_headers_are_refused(client, serve):
    server = serve(raw("{}", headers={"x-padding": "x" * MEGABYTE}))
    with pytest.raises(errors.NetworkError, match="too long"):
        client.agent(model=server.model(), max_retries=0).run("Hi")


def test_128_calls_run_and_of_129_none_does(client, serve, dialect, streamed):
    ran = []

    async def note(number: int) -> None:
        """Take a note."""
        ran.append(number)

    calls = [call("note", number=number) for number in range(129)]
    server = serve(reply(calls=calls[:128]), reply(calls=calls))
    with pytest.raises(errors.LimitExceededError, match="128 tool calls"):
        ask(client.agent(model=server.model(dialect), tools=[note]), streamed)
    assert ran == list(range(128))


def test_too_many_calls_are_refused_before_their_stream_ends(client, serve, dialect):
    server = serve(hang([call("note", number=number) for number in range(130)]))
    with pytest.raises(errors.LimitExceededError, match="128 tool calls"):
        ask(client.agent(model=server.model(dialect)), streamed=True, timeout=20)


def test_arguments_64_deep_run_and_deeper_ones_are_told_to_the_model(
    client, serve, dialect, streamed
):
    calls = [
        call("take", value=json.loads("[" * (depth - 1) + "]" * (depth - 1)))
        for depth in (64, 65, 129, 600)
    ]
    take = Tool.from_schema("take", "Take anything.", {"type": "object"}, lambda _: "Taken")
    agent = client.agent(model=serve(calls, "Done.").model(dialect), tools=[take])
    codes = [each.code for each in ask(agent, streamed).steps[0].tool_results]
    assert codes == [None, *["invalid_tool_input"] * 3]
