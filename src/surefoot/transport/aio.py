"""An exchange on the running loop, ended by cancelling its task for just that one wait."""

from __future__ import annotations

import asyncio
import atexit
import os
from collections.abc import AsyncGenerator, Awaitable
from time import monotonic
from typing import Any, TypeVar, cast

import httpx

from surefoot.runtime import AsyncRuntime
from surefoot.transport.exchange import CONNECT_TIMEOUT, Exchange
from surefoot.transport.pool import FreeList, new_transport

T = TypeVar("T")


class _Transport(httpx.AsyncHTTPTransport):
    def __init__(self, **options: Any) -> None:
        from surefoot.transport.asyncio_network import Network  # a blocking script needs no anyio

        super().__init__(**options)
        # httpcore takes a network, but httpx has no option to pass one on.
        self.network = self._pool._network_backend = Network()

    async def aclose(self) -> None:
        self.network.sever()  # httpcore forgets a socket whose handshake was cancelled
        await super().aclose()


_Idle = FreeList[_Transport]
_Pool = tuple[_Idle, AsyncGenerator[None, None]]
_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
_inherited: list[_Pool] = []


def _abandon(pool: _Pool | None) -> None:
    if pool is not None:
        for transport in pool[0].remove_used_by(None):
            transport.network.abandon()


def _forget_closed_loops() -> None:
    """A loop that is closed by hand may never tell its async generators."""
    for loop in _pools.copy():
        if loop.is_closed():
            _abandon(_pools.pop(loop, None))


@atexit.register
def _close_at_exit() -> None:
    _forget_closed_loops()
    for pool in _inherited:
        _abandon(pool)


def _forget_after_fork() -> None:
    # The parent still uses these, and shares their loop's selector: they must not be touched.
    _inherited.extend(_pools.values())
    _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


async def _own(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
    # A loop closes its started async generators before it ends: the only hook there is.
    try:
        yield
    finally:
        await close_idle(loop, None)
        _pools.pop(loop, None)


async def _new_pool(loop: asyncio.AbstractEventLoop) -> _Idle:
    _forget_closed_loops()
    idle: _Idle = FreeList(most_per_route=512)
    owner = _own(loop)
    _pools[loop] = (idle, owner)
    await anext(owner)
    return idle


async def close_idle(loop: asyncio.AbstractEventLoop, client: object) -> None:
    """Close this loop's idle connections that `client` used last, or all."""
    if loop in _pools:
        for transport in _pools[loop][0].remove_used_by(client):
            await transport.aclose()


class AsyncExchange(Exchange):
    """An exchange under the asyncio runtime."""

    runtime: AsyncRuntime
    _transport: _Transport | None = None
    _response: httpx.Response | None = None
    _chunks: AsyncGenerator[bytes, None]
    _timer: asyncio.TimerHandle | None = None
    _waiting: asyncio.Task[Any] | None = None
    _cancelled_task = False

    def _interrupt(self) -> None:
        if self._waiting is not None and not self.interrupted:
            self._cancelled_task = self._waiting.cancel()
        elif self._transport is not None and not self._ended:
            self._transport.network.sever()  # the reader is busy, but the provider should stop
        self.interrupted = True

    def _interrupt_from_any_thread(self) -> None:
        self.runtime.on_loop(self._interrupt)

    def _set_alarm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        # The margin keeps a loop with a coarse clock from waking just before the deadline.
        self._timer = self.runtime.loop.call_later(self.until - monotonic() + 1e-3, self._interrupt)

    async def _interruptible(self, step: Awaitable[T]) -> T:
        task = self._waiting = asyncio.current_task(self.runtime.loop)
        assert task is not None
        others = task.cancelling()
        try:
            return await step
        except asyncio.CancelledError:
            if self._cancelled_task and task.cancelling() <= others + 1:
                raise TimeoutError from None
            raise
        finally:
            self._waiting = None
            if self._cancelled_task:
                self._cancelled_task = False
                task.uncancel()

    async def _send(self, request: httpx.Request) -> httpx.Response:
        loop, route = self.runtime.loop, self.endpoint.route
        self._idle = _pools[loop][0] if loop in _pools else await _new_pool(loop)
        self._transport = self._idle.take(route) or new_transport(_Transport, route)
        self._set_alarm()
        if self.runtime.token is not None:
            self.runtime.token._subscribe(self._interrupt_from_any_thread)
        request.extensions = {"timeout": CONNECT_TIMEOUT}
        self._response = await self._interruptible(self._transport.handle_async_request(request))
        self._chunks = cast(Any, self._response.stream).__aiter__()
        return self._response

    def _receive(self) -> Awaitable[bytes | None]:  # type: ignore[override]
        return self._interruptible(anext(self._chunks, None))

    async def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self.runtime.token is not None:
            self.runtime.token._unsubscribe(self._interrupt_from_any_thread)
        transport, self._transport = self._transport, None
        if transport is None:
            return
        if self.runtime.loop.is_closed():  # a stream that was left open is being collected
            transport.network.abandon()
            return
        unwanted = [transport]
        try:
            if self._response is not None:
                await self._chunks.aclose()
                await self._response.aclose()
            if self._ended and self.runtime.loop in _pools:
                unwanted = self._idle.give(self.endpoint.route, transport, self.runtime.client)
        finally:
            for each in unwanted:
                await each.aclose()
