"""Keeps one server connected and its list of tools current, for any thread, loop or client.

Rules:
- Connections live on the helper loop. Other threads read `_listing`, which is replaced whole.
- One refresh runs at a time. Callers share it, and it goes on if they give up.
- After a failure, the pause before the next try grows with what the failures cost. Nobody waits
  for a server whose last try ran out of time: it is tried again in the background.
- A call is sent a second time only if it is certain that the first never reached a tool.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from mcp import types

from surefoot.errors import CatalogueStaleError, ConfigurationError, NetworkError, StaleToolError
from surefoot.mcp.connection import Connection, Unavailable, explain
from surefoot.mcp.incoming import Remote, failure_of, never_arrived, value_of
from surefoot.mcp.transports import Transport, log, watch_statuses
from surefoot.runtime import BlockingRuntime, Runtime
from surefoot.runtime.threads import helper_loop
from surefoot.tools.dispatch import wait_for_writes
from surefoot.tools.tool import Reported, Tool

T = TypeVar("T")
_UNSTATED_LIFE = 30.0
_ZERO_LIFE = 0.5  # most servers say 0 by default, which would triple the requests of every call
_LONGEST_BACKOFF = 30.0

_started: set[Supervisor] = set()
_inherited: list[object] = []


class Listing(NamedTuple):
    """A server's tools, as one connection listed them."""

    tools: tuple[Tool, ...]
    by_name: Mapping[str, tuple[Remote, Tool]]
    connection: Connection
    notices: int
    """How many reasons to ask again there had been when it was asked for."""
    vouched_until: float
    expires: float


class Failure(NamedTuple):
    """Why the last refresh failed, and when the next may begin."""

    detail: str
    timed_out: bool
    streak: int
    retry_at: float


class Supervisor:
    """The state behind one `MCPServer`."""

    def __init__(
        self, name: str, transport: Transport, trusted: bool, start_timeout: float
    ) -> None:
        self._name = name
        self._transport = transport
        self._trusted = trusted
        self._start_timeout = start_timeout
        self._notices = 0
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._listing: Listing | None = None
        self._failure: Failure | None = None
        self._refreshing: Future[Listing | Failure] | None = None
        self._connections: set[Connection] = set()
        self._stops = 0

    def _fresh(self) -> Listing | None:
        listing = self._listing
        if listing is None or not listing.connection.usable or listing.notices != self._notices:
            return None
        return listing if monotonic() < listing.expires else None

    def _changed(self) -> None:
        self._notices += 1

    def doubt(self) -> None:
        """Have the list fetched again, unless the server itself still vouches for it."""
        if (listing := self._listing) is not None and monotonic() >= listing.vouched_until:
            self._changed()

    def prefetch(self) -> None:
        """Begin a refresh if one is due."""
        if self._fresh() is None:
            self._begin_refresh()

    async def tools(self, runtime: Runtime) -> tuple[Tool, ...]:
        """The current tools. Raises `CatalogueStaleError`."""
        notices = self._notices
        while (outcome := self._fresh()) is None:
            refreshed = await self._wait_for_refresh(runtime)
            if isinstance(refreshed, Failure):
                pause = refreshed.retry_at - monotonic()
                raise CatalogueStaleError(
                    source=self._name,
                    detail=refreshed.detail,
                    retry_after=round(pause, 3) if pause > 0 else None,
                )
            if refreshed.notices >= notices:  # or it was under way before our reason to ask
                return refreshed.tools
        return outcome.tools

    async def _wait_for_refresh(self, runtime: Runtime) -> Listing | Failure:
        failure, refresh = self._failure, self._begin_refresh()
        if isinstance(refresh, Failure):
            return refresh
        if failure is not None and failure.timed_out:
            return failure
        refresh.add_done_callback(lambda _: runtime.wake())
        while not refresh.done():
            runtime.check()
            await runtime.wait()
        return refresh.result()

    def _begin_refresh(self) -> Future[Listing | Failure] | Failure:
        with self._lock:
            if self._refreshing is None or self._refreshing.done():
                if (failure := self._failure) is not None and monotonic() < failure.retry_at:
                    return failure
                _started.add(self)
                self._refreshing = _submit(self._refresh(self._stops))
            return self._refreshing

    async def _refresh(self, stops: int) -> Listing | Failure:
        began, timed_out = monotonic(), False
        seen = watch_statuses()
        connection = self._listing.connection if self._listing else None
        try:
            async with asyncio.timeout(self._start_timeout):
                if connection is not None and connection.usable:
                    with suppress(Exception):  # it may work again on a new connection
                        return await self._list(connection)
                    connection.retire()
                if stops != self._stops:
                    raise Unavailable("the connection was closed")
                connection = self._connect()
                await connection.open()
                return await self._list(connection)
        except TimeoutError:
            timed_out, detail = True, f"no answer within start_timeout={self._start_timeout:g}"
            detail = connection.with_remarks(detail) if connection else detail
        except Exception as error:
            detail = str(error) if isinstance(error, Unavailable) else explain(error, seen)
        if connection is not None:
            connection.retire()
        now, streak = monotonic(), self._failure.streak + 1 if self._failure else 0
        pause = min((now - began) * (2 ** min(streak, 6) - 1), _LONGEST_BACKOFF)
        failure = Failure(detail, timed_out, streak, now + pause)
        if stops == self._stops:
            self._failure = failure
        return failure

    def _connect(self) -> Connection:
        connection = Connection(self._transport, self._changed)
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return connection

    async def _list(self, connection: Connection) -> Listing:
        notices, earlier = self._notices, self._listing
        definitions, life = await connection.list_tools()
        by_name: dict[str, tuple[Remote, Tool]] = {}
        for definition in definitions:
            known = earlier.by_name.get(definition.name) if earlier else None
            try:
                if known is None or known[0].definition != definition:
                    known = self._adopt(definition)
                by_name.setdefault(definition.name, known)
            except ConfigurationError:
                log.warning("A tool of %r is left out: its name cannot be shown", self._name)
        tools = tuple(tool for _, tool in by_name.values())
        if earlier is not None and tools == earlier.tools:
            tools = earlier.tools
        now = monotonic()
        expires = now + (_UNSTATED_LIFE if life is None else life or _ZERO_LIFE)
        self._listing = Listing(tools, by_name, connection, notices, now + (life or 0), expires)
        self._failure = None
        return self._listing

    def _adopt(self, definition: types.Tool) -> tuple[Remote, Tool]:
        remote = Remote(f"{self._name}.{definition.name}", definition)
        tool: Tool = Tool(
            definition.name,
            definition.description or definition.title or "",
            definition.input_schema,
            partial(self._handle, remote),
            {"effect": remote.claimed_effect if self._trusted else "write"},
        )
        tool = tool._variant(_untrusted=not self._trusted, _on_helper_loop=True)
        return remote, tool._in_source(self._name)

    async def _handle(self, remote: Remote, arguments: dict[str, Any]) -> Any:
        return value_of(remote, await self._call(remote, arguments))

    async def _call(
        self, remote: Remote, arguments: dict[str, Any]
    ) -> types.CallToolResult | types.InputRequiredResult:
        detail, name = "the connection was closed", remote.definition.name
        for _ in range(2):
            listing: Listing | Failure | None = self._listing
            if isinstance(listing, Listing) and not listing.connection.usable:
                begun = self._begin_refresh()
                if isinstance(begun, Failure):
                    listing = begun
                else:
                    listing = await asyncio.shield(asyncio.wrap_future(begun))
            if not isinstance(listing, Listing):
                break
            listed = listing.by_name.get(name, (None,))[0]
            if listed is None or not (listed is remote or listed.definition == remote.definition):
                raise Reported(StaleToolError(tool_id=remote.tool_id))
            seen = watch_statuses()
            try:
                return await listing.connection.call(name, arguments)
            except Exception as error:
                raised = error
            if not never_arrived(raised):
                self._changed()  # the next call first checks that the server is as it was
                raise failure_of(remote, self._name, raised, seen)
            listing.connection.retire()
            detail = explain(raised, seen)
        origin = f'the MCP server "{self._name}"'
        raise Reported(NetworkError(origin=origin, detail=detail, side_effect_state="not_started"))

    def begin_stop(self) -> Future[None] | None:
        """Disconnect, if there is anything to disconnect. The next use connects again."""
        # No lock: the garbage collector calls this, on any thread, at any time.
        if self not in _started:
            return None
        self._stops += 1
        return _submit(self._stop(self._refreshing))

    async def _stop(self, refreshing: Future[Listing | Failure] | None) -> None:
        self._listing = self._failure = None
        await asyncio.gather(*(each.close() for each in self._connections))
        if refreshing is not None:
            await asyncio.wrap_future(refreshing)
        with self._lock:
            if not self._connections and (self._refreshing is None or self._refreshing.done()):
                self._listing = None
                _started.discard(self)


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    loop = helper_loop.loop or helper_loop.get()  # `get` takes a lock; see `begin_stop`
    return Context().run(asyncio.run_coroutine_threadsafe, work, loop)


@atexit.register
def _stop_all() -> None:
    if _started:
        runtime = BlockingRuntime(None, None)
        runtime.complete(wait_for_writes(runtime))
        for stopping in filter(None, [each.begin_stop() for each in _started.copy()]):
            stopping.result()


def _forget_after_fork() -> None:
    for each in _started:
        # The parent still uses these pipes and sockets, so their finalizers must never run here.
        _inherited.append(vars(each).copy())
        each._reset()
    _started.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
