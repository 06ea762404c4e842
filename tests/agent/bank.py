"""Tools whose effects a test can count, and what the agent tests share besides."""

import json
import sys
import threading
from pathlib import Path

import pytest

from support import DIALECTS
from surefoot import Agent, AgentError, OverloadedError, ToolContext, tool
from surefoot.errors import StoreUnavailableError
from surefoot.testing import ScriptedServer

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("providers", "stores")]


class Bank:
    """`paid` has every amount that `pay`, `refund`, `wire` or `crash` moved."""

    def __init__(self):
        self.paid, self.contexts, self.looks = [], [], 0
        self.wiring, self.release = threading.Event(), threading.Event()

        def move(amount, ctx):
            self.paid.append(amount)
            self.contexts.append(ctx)
            return f"moved {amount}"

        @tool
        def pay(amount: int, ctx: ToolContext) -> str:
            return move(amount, ctx)

        @tool(needs_approval=True)
        def refund(amount: int, ctx: ToolContext) -> str:
            return move(amount, ctx)

        @tool(timeout=10)
        def wire(amount: int, ctx: ToolContext) -> str:
            """The first call goes on until `release`."""
            moved = move(amount, ctx)
            if not self.wiring.is_set():
                self.wiring.set()
                self.release.wait(10)
            return moved

        @tool
        def crash(amount: int, ctx: ToolContext) -> str:
            raise KeyError(move(amount, ctx))

        @tool(effect="read")
        def balance() -> int:
            self.looks += 1
            return 100 - sum(self.paid)

        self.balance = balance
        self.tools = [pay, refund, wire, crash, balance]


def outage():
    """A model failure that is retryable, but not worth waiting for."""
    return OverloadedError(retry_after=3600)


def stops(code, function, *args, **options):
    """The error, of that code, that the call raises."""
    with pytest.raises(AgentError) as caught:
        function(*args, **options)
    assert caught.value.code == code, caught.value
    return caught.value


def resume(agent, streamed, run_id, **options):
    if not streamed:
        return agent.resume(run_id, **options)
    with agent.resume_stream(run_id, **options) as stream:
        list(stream)
        return stream.result


def roles(messages):
    """One letter for each message: u, a or t."""
    return "".join(message.role[0] for message in messages)


def told(messages):
    """What the model read of each call; failures are parsed."""
    return [json.loads(m.text) if m.is_error else m.text for m in messages if m.role == "tool"]


def watch_writes(store, before=lambda changes: None, after=lambda changes: None):
    """Call back around each of the store's writes, in place of any earlier callbacks."""

    def write(*changes):
        before(changes)
        written = type(store).write(store, *changes)
        after(changes)
        return written

    store.write = write


def store_is_down(changes=None):
    raise StoreUnavailableError(detail="it is down")


def assert_valid_everywhere(*histories):
    """Send each history, exactly as given, to a strict vendor of each dialect."""
    from strict_vendors import Anthropic, Chat, Gemini, Responses

    vendors = (Chat, Responses, Anthropic, Gemini)
    assert len(vendors) == len(DIALECTS)
    for vendor in vendors:
        with ScriptedServer(vendor(calls=0), repeat=True) as server:
            model = server.model(vendor.factory, model_id=vendor.model_id)
            with Agent(model=model, tools=Bank().tools, max_retries=0) as agent:
                for history in histories:
                    sent = agent.run("And now?", history=history).messages
                    assert sent[: len(history)] == list(history), "it needed mending"
