"""Each way of stopping a run, at each place where it can be waiting.

Every place would wait for at least 9 seconds, so a run that ends within `SOON` was cut short.
"""

import asyncio
import contextvars
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

import attrs
import pytest

from support import eventually, in_thread
from surefoot import Agent, AsyncAgent, CancelToken, ToolContext, errors, tool
from surefoot.providers import openai_compatible
from surefoot.testing import ScriptedModel, call, hang, http_error

SOON = 3
PLACES = [
    "backoff",
    "connect",
    "handshake",
    "request",
    "reused connection",
    "body",
    "own provider",
    "def tool",
    "async tool",
]


@attrs.frozen
class Place:
    options: dict
    reached: Callable
    released: Callable = lambda: True
    effect: str = "not_started"


class Places:
    def __init__(self, serve, cleanup):
        self.serve, self.cleanup = serve, cleanup

    def backoff(self):
        server, events = self.serve(http_error(503, retry_after=9)), []
        options = {"model": server.model(), "on_event": events.append}
        return Place(options, lambda: any(event.type == "model.retry" for event in events))

    def connect(self):
        if sys.platform != "linux":
            pytest.skip("only Linux leaves a caller waiting when the backlog is full")
        listener, events = self._listen(), []
        self.cleanup.enter_context(socket.create_connection(listener.getsockname()))
        options = {"model": self._model("http", listener), "on_event": events.append}
        return Place(options, lambda: any(event.type == "model.request" for event in events))

    def handshake(self):
        listener = self._listen()

        def closed():
            with listener.accept()[0] as connection:
                connection.settimeout(SOON)
                while connection.recv(4096):
                    pass
            return True

        options = {"model": self._model("https", listener)}
        return Place(options, lambda: select.select([listener], [], [], 0)[0], closed)

    def request(self):
        return self._served(hang())

    def reused_connection(self):
        return self._served(http_error(503, retry_after=0), hang())

    def body(self):
        return self._served(hang(keep_alive=0.02))

    def own_provider(self):
        started, stopped = threading.Event(), threading.Event()

        class Slow:
            model_id = "slow"

            def complete(self, request, sink, cancel):
                started.set()
                if cancel.wait(30):
                    stopped.set()
                raise errors.ProviderError()

        return Place({"model": Slow()}, started.is_set, lambda: stopped.wait(SOON))

    def def_tool(self):
        started, stopped, finish = threading.Event(), threading.Event(), threading.Event()

        def pay(ctx: ToolContext) -> None:
            """Send money."""
            started.set()
            if ctx.cancel.wait(30):
                stopped.set()
            finish.wait(30)

        def told():
            finish.set()
            return stopped.wait(SOON)

        self.cleanup.callback(finish.set)
        options = {"model": ScriptedModel(call("pay")), "tools": [pay]}
        return Place(options, started.is_set, told, "unknown")

    def async_tool(self):
        started, stopped = threading.Event(), threading.Event()

        async def pay() -> None:
            """Send money."""
            started.set()
            try:
                await asyncio.sleep(30)
            finally:
                stopped.set()

        options = {"model": ScriptedModel(call("pay")), "tools": [pay]}
        return Place(options, started.is_set, lambda: stopped.wait(SOON), "unknown")

    def _served(self, *script):
        server = self.serve(*script)
        return Place(
            {"model": server.model()},
            lambda: len(server.requests) == len(script),
            lambda: server.requests[-1].closed.wait(SOON),
        )

    def _listen(self):
        return self.cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))

    def _model(self, scheme, listener):
        return openai_compatible("m", base_url=f"{scheme}://127.0.0.1:{listener.getsockname()[1]}")


@pytest.fixture(params=PLACES)
def place(request, serve):
    backup = ScriptedModel("Never")
    with ExitStack() as cleanup:
        made = getattr(Places(serve, cleanup), request.param.replace(" ", "_"))()
        made.options["fallbacks"] = [backup]
        yield made
    assert backup.requests == []


def once_waiting(place, stop):
    """Call `stop` from another thread when the run has got there. The future gives the time."""

    def wait_then_stop():
        eventually(place.reached)
        time.sleep(0.05)
        stop()
        return time.monotonic()

    return in_thread(wait_then_stop)


def test_a_token(client, place):
    agent, token = client.agent(**place.options), CancelToken()
    stopped = once_waiting(place, token.cancel)
    with pytest.raises(errors.AbortError) as caught:
        agent.run("Hello", cancel=token)
    assert time.monotonic() - stopped.result() < SOON
    assert (caught.value.side_effect_state, caught.value.retryable) == (place.effect, False)
    assert place.released()


@pytest.mark.parametrize("place", PLACES[1:], indirect=True)
def test_the_deadline(client, place):
    agent = client.agent(**place.options)
    started = time.monotonic()
    with pytest.raises(errors.DeadlineExceededError) as caught:
        agent.run("Hello", timeout=1)
    assert 1 <= time.monotonic() - started < 1 + SOON
    assert caught.value.side_effect_state == place.effect
    assert caught.value.retryable == (place.effect == "not_started")
    assert place.released()


def test_task_cancellation(place):
    async def main():
        async with AsyncAgent(**place.options) as agent:
            task, loop = asyncio.create_task(agent.run("Hello")), asyncio.get_running_loop()
            stopped = once_waiting(place, lambda: loop.call_soon_threadsafe(task.cancel))
            await asyncio.wait([task], timeout=8)
            assert task.cancelled()
            assert time.monotonic() - stopped.result() < SOON
            assert await asyncio.to_thread(place.released)

    asyncio.run(main())


@pytest.fixture
def ctrl_c():
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("kind", [Agent, AsyncAgent])
def test_ctrl_c(kind, place, ctrl_c):
    agent = kind(**place.options)
    stopped = once_waiting(place, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        agent.run("Hello") if kind is Agent else asyncio.run(agent.run("Hello"))
    assert time.monotonic() - stopped.result() < SOON
    assert place.released()


@pytest.mark.parametrize("place", ["def tool", "async tool"], indirect=True)
def test_a_token_stops_a_stream_too(client, place):
    agent, token = client.agent(**place.options), CancelToken()
    once_waiting(place, token.cancel)
    with pytest.raises(errors.AbortError) as caught, agent.stream("Hello", cancel=token) as stream:
        list(stream)
    assert caught.value.side_effect_state == "unknown"
    assert place.released()


def test_asyncio_timeout_works_around_a_run(serve):
    async def main():
        async with AsyncAgent(model=serve(hang()).model()) as agent, asyncio.timeout(0.1):
            await agent.run("Hello")

    with pytest.raises(TimeoutError):
        asyncio.run(main())


def test_a_cancelled_token_sends_nothing(client):
    model, token = ScriptedModel("Never"), CancelToken()
    token.cancel()
    with pytest.raises(errors.AbortError):
        client.agent(model=model).run("Hello", cancel=token)
    assert model.requests == []


def test_one_token_stops_its_runs_and_no_other(client, serve):
    server, token = serve(hang(), hang(), "Alive", "Alive"), CancelToken()
    agent = client.agent(model=server.model())
    runs = [in_thread(agent.run, "Hello", cancel=token) for _ in range(2)]
    server.wait_for_request(2)
    assert agent.run("Hello").output == "Alive"
    token.cancel()
    assert [run.exception(SOON).code for run in runs] == ["aborted"] * 2
    assert agent.run("Hello").output == "Alive"


def test_cancelling_after_the_end_spares_the_connection(client, serve):
    server, token = serve("One", "Two"), CancelToken()
    agent = client.agent(model=server.model(), max_retries=0)
    agent.run("Hello", cancel=token)
    token.cancel()
    assert agent.run("Hello").output == "Two"
    assert server.requests[1].connection == 1


def test_writes_queued_behind_a_cancellation_never_start(client):
    paid, token = [], CancelToken()

    def pay(amount: int) -> None:
        """Send money."""
        paid.append(amount)
        token.cancel()

    model = ScriptedModel([call("pay", amount=1), call("pay", amount=2)], "Never")
    with pytest.raises(errors.AbortError), client.agent(model=model, tools=[pay]) as agent:
        agent.run("Pay", cancel=token)
    assert (paid, len(model.requests)) == ([1], 1)


def test_a_cancelled_read_took_no_effect(client):
    token = CancelToken()

    @tool(effect="read")
    async def look() -> None:
        """Look something up."""
        token.cancel()
        await asyncio.sleep(30)

    with pytest.raises(errors.AbortError) as caught:
        client.agent(model=ScriptedModel(call("look")), tools=[look]).run("Look", cancel=token)
    assert caught.value.side_effect_state == "not_started"


def test_close_waits_for_a_write_and_the_ledger_gets_its_true_outcome(client):
    token, finish, paid = CancelToken(), threading.Event(), []

    def pay() -> None:
        """Send money."""
        token.cancel()
        finish.wait(30)
        paid.append(1)

    agent = client.agent(model=ScriptedModel(call("pay")), tools=[pay])
    with pytest.raises(errors.AbortError):
        agent.run("Pay", cancel=token)
    assert len(agent.unresolved()) == 1
    threading.Timer(0.2, finish.set).start()
    agent.close()
    assert paid == [1]
    assert not agent.unresolved()


EXITING = """
import asyncio, sys, time, surefoot
from surefoot.testing import ScriptedModel, call

token = surefoot.CancelToken()

@surefoot.tool(timeout=2)
def pay() -> None:
    "Send money."
    token.cancel()
    time.sleep(float(sys.argv[2]))
    print("paid")

agent = getattr(surefoot, sys.argv[1])(model=ScriptedModel(call("pay")), tools=[pay])
try:
    asyncio.run(agent.run("Pay", cancel=token))
except surefoot.AgentError as error:
    print(error.side_effect_state)
"""


@pytest.mark.parametrize("kind", ["Agent", "AsyncAgent"])
@pytest.mark.parametrize(("seconds", "printed"), [("0.8", "unknown paid"), ("600", "unknown")])
def test_exit_waits_for_a_write_up_to_its_timeout(kind, seconds, printed):
    command = [sys.executable, "-W", "error", "-c", EXITING, kind, seconds]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (printed.split(), "")


def test_a_def_tool_runs_on_a_worker_with_the_callers_contextvars(client):
    user, seen = contextvars.ContextVar("user"), []

    def who() -> None:
        """Note the user."""
        seen.append((user.get(), threading.current_thread() is threading.main_thread()))

    user.set("dana")
    client.agent(model=ScriptedModel(call("who"), "Done"), tools=[who]).run("Who?")
    assert seen == [("dana", False)]


def test_an_inline_tool_stays_on_the_calling_thread():
    threads = []

    @tool(inline=True)
    def where() -> None:
        """Note the thread."""
        threads.append(threading.current_thread())

    Agent(model=ScriptedModel(call("where"), "Done"), tools=[where]).run("Where?")
    assert threads == [threading.current_thread()]
