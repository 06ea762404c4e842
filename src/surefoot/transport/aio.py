"""An exchange on the running loop, ended by cancelling its task for just that one wait."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar, cast

import httpx

from surefoot.runtime import AsyncRuntime
from surefoot.transport.exchange import CONNECT_TIMEOUT, Exchange
from surefoot.transport.pool import FreeList, new_transport

T = TypeVar("T")
_Idle = FreeList[httpx.AsyncHTTPTransport]
_pools: dict[asyncio.AbstractEventLoop, tuple[_Idle, AsyncGenerator[None, None]]] = {}


async def _own(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
    # A loop closes its started async generators before it ends: the only hook there is.
    try:
        yield
    finally:
        await close_idle(loop, None)
        del _pools[loop]


async def _new_pool(loop: asyncio.AbstractEventLoop) -> _Idle:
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
    _transport: httpx.AsyncHTTPTransport | None = None
    _response: httpx.Response | None = None
    _chunks: AsyncGenerator[bytes, None]
    _timer: asyncio.TimerHandle | None = None
    _waiting: asyncio.Task[Any] | None = None
    _cancelled_task = False
    _connected: Any = None

    def _interrupt(self) -> None:
        if self._waiting is not None and not self.interrupted:
            self._cancelled_task = self._waiting.cancel()
        elif self._response is not None and not (self._ended or self._response.is_closed):
            # A stream's reader is busy elsewhere, and the provider should stop all the same.
            with suppress(OSError):
                stream = self._response.extensions["network_stream"]
                stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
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

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            self._connected = info["return_value"]

    async def _send(self, request: httpx.Request) -> httpx.Response:
        loop, route = self.runtime.loop, self.endpoint.route
        self._idle = _pools[loop][0] if loop in _pools else await _new_pool(loop)
        self._transport = self._idle.take(route) or new_transport(httpx.AsyncHTTPTransport, route)
        self._set_alarm()
        if self.runtime.token is not None:
            self.runtime.token._subscribe(self._interrupt_from_any_thread)
        request.extensions = {"timeout": CONNECT_TIMEOUT}
        if route.scheme == "https":
            request.extensions["trace"] = self._trace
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
        if self._transport is None:
            return
        unwanted = [self._transport]
        try:
            if self._response is not None:
                await self._chunks.aclose()
                await self._response.aclose()
            elif self._connected is not None:  # httpcore leaks it when a handshake is cancelled
                await self._connected.aclose()
            if self._ended and self.runtime.loop in _pools:
                unwanted = self._idle.give(
                    self.endpoint.route, self._transport, self.runtime.client
                )
        finally:
            for transport in unwanted:
                await transport.aclose()
