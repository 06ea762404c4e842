"""One session with a server, from its start to its end. All of it runs on the helper loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any, Self

import anyio
from mcp import Client, ClientSession, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from surefoot.mcp.transports import Transport, watch_statuses
from surefoot.redaction import describe, redact_text

_ACKNOWLEDGE_SECONDS = 1.0
_FAREWELL_SECONDS = 2.0
_LONGEST_PAUSE = 60.0
_MOST_PAGES = 10_000


class Unavailable(Exception):
    """The server could not be started or listed. The text is redacted."""


def explain(error: BaseException, seen: list[int]) -> str:
    """What a foreign exception says, in one redacted line."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    cause = error.__cause__ or error
    text = describe(cause, str) or type(cause).__name__
    status = f"HTTP {seen[-1]}: " if seen and seen[-1] >= 400 else ""
    return " ".join(redact_text(status + text).split())[:500]


class Connection:
    """It is `usable` from the end of `open` until the server goes away or it is retired."""

    session: ClientSession

    def __init__(self, transport: Transport, on_change: Callable[[], None]) -> None:
        self.usable = False
        self.on_change = on_change
        self._transport = transport
        self._calls = 0
        self._remarks: deque[str] = deque(maxlen=8)
        self._failure = "the connection was closed"
        self._settled = asyncio.Event()
        self._ending = asyncio.Event()
        self._scope = anyio.CancelScope()
        # It outlives the call that needed it, so it must not keep that call's contextvars.
        self.task = asyncio.create_task(self._run(), context=Context())

    async def open(self) -> None:
        """Wait until it is usable, or raise `Unavailable`."""
        await self._settled.wait()
        if not self.usable:
            raise Unavailable(self.with_remarks(self._failure))

    def with_remarks(self, failure: str) -> str:
        """`failure`, and the last that the server wrote to its standard error."""
        said = " | ".join(self._remarks.copy())[-500:]
        return f"{failure}; the server last said {said!r}" if said else failure

    async def _run(self) -> None:
        seen = watch_statuses()
        try:
            with self._scope:
                # `Client` only negotiates: its own `call_tool` may send a call twice.
                async with (
                    Client(self._streams(), cache=None, validate_tool_results=False) as client,
                    anyio.create_task_group() as group,
                ):
                    self.session, tools = client.session, client.server_capabilities.tools
                    modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
                    if modern and tools and tools.list_changed:
                        listening = asyncio.Event()
                        group.start_soon(self._listen, client, listening)
                        with anyio.move_on_after(_ACKNOWLEDGE_SECONDS):
                            await listening.wait()
                    if not self._ending.is_set():
                        self.usable = True
                        self._settled.set()
                        await self._ending.wait()
                    group.cancel_scope.cancel()
        except Exception as error:
            self._failure = explain(error, seen)
        finally:
            self.usable = False
            self._settled.set()

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        async with self._transport.open(self._remarks) as (incoming, outgoing):
            yield _Incoming(incoming, self), _Outgoing(outgoing, self)

    async def _listen(self, client: Client, listening: asyncio.Event) -> None:
        """Since 2026-07-28, change notices come only to those who ask."""
        seen = watch_statuses()
        pause = 1.0
        while True:
            with suppress(Exception):  # without notices, the list still expires
                async with client.listen(tools_list_changed=True) as notices:
                    if listening.is_set():
                        self.on_change()  # one may have been missed
                    listening.set()
                    async for _ in notices:
                        pause = 1.0
            listening.set()
            seen.clear()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def list_tools(self) -> tuple[list[types.Tool], float | None]:
        """Every page of the list, and for how many seconds the server vouches for it."""
        tools, lives = [], []
        cursors: set[str] = set()
        params = None
        while True:
            page = await self.session.list_tools(params=params)
            tools += page.tools
            if "ttl_ms" in page.model_fields_set:
                lives.append(page.ttl_ms / 1000)
            if not page.next_cursor:
                return tools, min(lives, default=None)
            if page.next_cursor in cursors or len(cursors) >= _MOST_PAGES:
                raise Unavailable("its pages never end")
            cursors.add(page.next_cursor)
            params = types.PaginatedRequestParams(cursor=page.next_cursor)

    async def call(
        self, name: str, arguments: dict[str, Any]
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Send one call, once. Cancelling this tells the server."""
        self._calls += 1
        try:
            return await self.session.call_tool(name, arguments, allow_input_required=True)
        finally:
            self._calls -= 1
            if not self.usable:
                self.retire()

    def retire(self) -> None:
        """Take no more calls, and end when those under way have."""
        self.usable = False
        if not self._calls:
            self.end()

    def end(self) -> None:
        """End now. A child process is asked to exit, and killed if it does not."""
        self.usable = False
        if not self._settled.is_set():
            self._scope.cancel()
        elif not self._ending.is_set():
            self._scope.deadline = anyio.current_time() + _FAREWELL_SECONDS
        self._ending.set()

    def lost(self) -> None:
        """Note that the server has gone. During the start, that shows as an error anyway."""
        self.usable = False
        self._ending.set()

    async def close(self) -> None:
        """End, once calls that were just cancelled have had a moment to tell the server."""
        self.usable = False
        for _ in range(20):
            if not self._calls:
                break
            await asyncio.sleep(0.01)
        self.end()
        await asyncio.wait([self.task])


class _Tap:
    """One direction of a transport, which the session uses as if it were the stream itself."""

    def __init__(self, stream: Any, connection: Connection) -> None:
        self._stream = stream
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._connection.lost()
        await self._stream.aclose()


class _Incoming(_Tap):
    """Sees a change notice before any result that follows it, which a handler may not."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._stream)
        message = getattr(item, "message", None)
        if type(message) is types.JSONRPCNotification and (
            message.method == "notifications/tools/list_changed"
        ):
            self._connection.on_change()
        return item


class _Outgoing(_Tap):
    """Lets a server put its question in an input-required result.

    Older revisions are not told so: their servers would ask in mid-call, with nobody to answer.
    """

    async def send(self, item: Any) -> None:
        meta = (getattr(item.message, "params", None) or {}).get("_meta", ())
        if (key := types.CLIENT_CAPABILITIES_META_KEY) in meta:
            meta[key] = {**meta[key], "elicitation": {"form": {}, "url": {}}}
        await self._stream.send(item)
