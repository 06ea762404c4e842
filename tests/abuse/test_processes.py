"""Forks, loops closed by hand, clients left open, old consoles. Children run under `-X dev`."""

import os

import pytest
from abuse_support import in_child

from surefoot.testing import call, http_error

SETUP = """
import asyncio, gc, os, sys, warnings
from surefoot import Agent, AsyncAgent, tool
from surefoot.providers import openai_compatible

@tool(effect="read")
def plain() -> str:
    "A def tool."
    return "a"

@tool(effect="read")
async def awaited() -> str:
    "An async def tool."
    return "b"

options = dict(
    model=openai_compatible("m", base_url=sys.argv[1]), tools=[plain, awaited], max_retries=0
)
blocking, agent = Agent(**options), AsyncAgent(**options)
"""


def echo(request):
    messages = request.json["messages"]
    if messages[-1]["role"] != "tool":
        return [call("plain"), call("awaited")]
    return " ".join(each["content"] for each in messages if each["role"] != "assistant")


@pytest.fixture
def server(serve):
    return serve(echo, repeat=True)


@pytest.mark.parametrize(
    "program",
    [
        "print(blocking.run('Hi').output)",
        "print(asyncio.run(agent.run('Hi')).output)",
        "print(blocking.run('Hi').output); del blocking; gc.collect()",
        "s = blocking.stream('Hi'); next(s.text()); print('Hi a b')",
        "s = blocking.stream('Hi'); next(s.text()); del s; gc.collect(); print('Hi a b')",
        "async def main():\n await anext(agent.stream('Hi').text()); print('Hi a b')\n"
        "asyncio.run(main())",
        "async def main():\n global s; s = agent.stream('Hi'); await anext(s.text())\n"
        "asyncio.run(main()); print('Hi a b')",
    ],
    ids=["run", "async", "dropped", "open stream", "dropped stream", "async dropped", "async open"],
)
def test_forgetting_to_close_prints_no_warning(server, program):
    assert in_child(SETUP + program, server.url) == "Hi a b\n"


def test_loops_that_are_closed_by_hand_leave_no_socket_behind(server):
    program = """
for _ in range(20):
    loop = asyncio.new_event_loop()
    assert loop.run_until_complete(agent.run("Hi")).output == "Hi a b"
    loop.close()
    gc.collect()
print(len(os.listdir("/dev/fd")))
"""
    assert int(in_child(SETUP + program, server.url)) < 10


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ("blocking.run(name)", "blocking.run(name)"),
        ("loop.run_until_complete(agent.run(name))", "asyncio.run(agent.run(name))"),
    ],
    ids=["blocking", "async"],
)
def test_a_forked_child_shares_no_connection_or_thread(server, parent, child):
    program = f"""
warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
loop, name = asyncio.new_event_loop(), "parent"
{parent}
if not (pid := os.fork()):
    name = "child"
    assert {child}.output == "child a b"
    gc.collect()
    os._exit(0)
assert os.waitpid(pid, 0)[1] == 0
assert {parent}.output == "parent a b"
loop.close()
"""
    in_child(SETUP + program, server.url)
    assert [request.connection for request in server.requests] == [1, 1, 2, 2, 1, 1]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_that_is_not_utf_8(serve, monkeypatch, encoding):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    program = """
import logging
from surefoot import AgentError, ConsoleTracer

logging.basicConfig(level="INFO", stream=sys.stdout)
try:
    blocking.run("Hi", on_event=ConsoleTracer())
except AgentError as error:
    print(error.code)
"""
    server = serve(call("晴"), http_error(400, "雨"))
    printed = in_child(SETUP + program, server.url)
    assert all(each in printed for each in (r"-> \u6674", r"\u96e8", "\ninvalid_request\n"))
