"""A small desk of tools for the router's tests, and stores that misbehave on demand."""

import asyncio
import threading
from contextlib import contextmanager

from support import in_thread
from surefoot import ToolContext, tool
from surefoot.errors import StoreUnavailableError
from surefoot.stores import MemoryStore
from surefoot.testing import ScriptedModel


def facts_of(outcome):
    return outcome.status, outcome.stage, outcome.code, outcome.side_effect_state


def shown(request):
    """The ids of the tools in a model request, without the router's own two."""
    return [each.name for each in request.tools if each.name not in ("no_match", "ask_user")]


async def never(*_):
    await asyncio.Event().wait()


class Desk:
    """Makes routers over `refund`, which notes each run, and does `then(ctx)` before returning."""

    def __init__(self, client):
        self.client, self.paid = client, []
        self.then = lambda ctx: None

    def refund(self, order_id: str, ctx: ToolContext, cents: int = 500) -> str:
        """Give money back on an order."""
        self.paid.append((order_id, cents))
        self.then(ctx)
        return f"Refunded {order_id}"

    def router(self, *script, tool_options=None, **options):
        self.model = ScriptedModel(*script)
        tools = [tool(self.refund, **tool_options or {})]
        return self.client.router(**{"tools": tools, "model": self.model, **options})

    def asking(self, *script, **options):
        """A router whose `refund` needs approval."""
        return self.router(*script, tool_options={"needs_approval": True}, **options)

    @contextmanager
    def busy(self, method, *args, **options):
        """Make this call, and hold it inside the handler for the block. Gives its `Future`."""
        entered, release = threading.Event(), threading.Event()
        self.then = lambda ctx: (entered.set(), release.wait(30))
        future = in_thread(method, *args, **options)
        try:
            assert entered.wait(30)
            self.then = lambda ctx: None
            yield future
        finally:
            release.set()
            future.result(30)


class FaultyStore(MemoryStore):
    down = damaged = dead = False

    def read(self, kind, key):
        row = super().read(kind, key)
        if self.damaged and row is not None:
            return type(row)(row.kind, row.key, row.revision, row.status, row.updated, b"{")
        return row

    def write(self, *changes):
        if self.down:
            raise StoreUnavailableError(detail="it is down")
        return super().write(*changes)

    def is_alive(self, owner):
        return not self.dead
