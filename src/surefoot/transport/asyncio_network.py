"""asyncio's own sockets under httpx's async transport.

The default, anyio, enters a cancel scope and takes a turn of the loop for every read and write:
a quarter of a request's CPU. We need neither, as an exchange is ended by cancelling its task.
"""

from __future__ import annotations

import asyncio
import select
import socket
import ssl
from collections import deque
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any, TypeVar, cast

import anyio
import httpcore
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

T = TypeVar("T")
_MOST_BUFFERED = 4
_HEAD_START = 0.25
_FAULTS = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)


class _Socket(asyncio.Protocol, ByteStream):
    """Writes never wait, as a request is in memory already. Reads hold a few chunks at most."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._ended = False
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._chunks.append(data)
        if len(self._chunks) == _MOST_BUFFERED:
            self.transport.pause_reading()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended, self._error = True, exc
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def _change(self) -> None:
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    async def receive(self, max_bytes: int = 65536) -> bytes:
        # Both of our readers, h11 and the TLS layer, take a chunk of any size.
        while not self._chunks:
            if self._ended:
                raise self._error or anyio.EndOfStream
            await self._change()
        if len(self._chunks) == _MOST_BUFFERED:
            self.transport.resume_reading()
        return self._chunks.popleft()

    async def send(self, item: bytes) -> None:
        if self.transport.is_closing():
            raise anyio.BrokenResourceError
        self.transport.write(item)

    async def send_eof(self) -> None:
        self.transport.write_eof()

    def abort(self) -> None:
        if not self.transport.is_closing():
            # Closing alone says nothing while a forked child has a copy. uvloop lends only a `dup`.
            with suppress(OSError), self.transport.get_extra_info("socket").dup() as twin:
                twin.shutdown(socket.SHUT_RDWR)
        if not self._ended:
            self.transport.abort()

    def abandon(self) -> None:
        # asyncio closes a socket only on its loop, and warns if it is collected instead.
        if not self._ended and (finish := getattr(self.transport, "_call_connection_lost", None)):
            self._waiter = None
            finish(None)

    async def aclose(self) -> None:
        self.abort()
        while not self._ended:
            await self._change()

    def is_readable(self) -> bool:
        """On an idle connection, this means that the server has closed it."""
        if self._chunks or self.transport.is_closing():
            return True
        if not hasattr(select, "poll"):
            return False
        poll = select.poll()  # the loop may have been kept too busy to notice
        poll.register(self.transport.get_extra_info("socket"), select.POLLIN)
        return bool(poll.poll(0))


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, bottom: _Socket, top: ByteStream) -> None:
        self._socket, self._top = bottom, top

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return await self._top.receive(max_bytes)
        except anyio.EndOfStream:
            return b""
        except _FAULTS as fault:
            raise httpcore.ReadError(fault) from fault

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            if buffer:
                await self._top.send(buffer)
        except _FAULTS as fault:
            raise httpcore.WriteError(fault) from fault

    async def aclose(self) -> None:
        await self._socket.aclose()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.AsyncNetworkStream:
        # asyncio's own TLS would hold a quarter of a megabyte for each connection.
        handshake = TLSStream.wrap(
            self._top, hostname=server_hostname, ssl_context=ssl_context, standard_compatible=False
        )
        return _Stream(self._socket, await _connecting(handshake, timeout))

    def get_extra_info(self, info: str) -> Any:
        return self._socket.is_readable() if info == "is_readable" else None


async def _connecting(step: Awaitable[T], timeout: float | None) -> T:
    try:
        async with asyncio.timeout(timeout):
            return await step
    except (*_FAULTS, anyio.EndOfStream) as fault:
        raise httpcore.ConnectError(str(fault) or type(fault).__name__) from fault


async def _connect(address: str, port: int) -> _Socket:
    _, connected = await asyncio.get_running_loop().create_connection(_Socket, address, port)
    return connected


async def _race(host: str, port: int) -> _Socket:
    """Try a name's addresses a moment apart. uvloop lacks asyncio's `happy_eyeballs_delay`."""
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    by_family: dict[int, list[str]] = {}
    for family, *_, address in found:
        by_family.setdefault(family, []).append(str(address[0]))
    waiting = deque(filter(None, chain(*zip_longest(*by_family.values()))))
    attempts: list[asyncio.Task[_Socket]] = []
    pending: set[asyncio.Task[_Socket]] = set()
    try:
        while waiting or pending:
            if waiting:
                attempts.append(asyncio.create_task(_connect(waiting.popleft(), port)))
                pending.add(attempts[-1])
            done, pending = await asyncio.wait(
                pending, timeout=_HEAD_START if waiting else None, return_when="FIRST_COMPLETED"
            )
            for attempt in done:
                if attempt.exception() is None:
                    attempts.remove(attempt)
                    return attempt.result()
        return attempts[0].result()  # which raises
    finally:
        for attempt in attempts:
            attempt.cancel()
            attempt.add_done_callback(_discard)


def _discard(attempt: asyncio.Task[_Socket]) -> None:
    if not attempt.cancelled() and attempt.exception() is None:
        attempt.result().abort()


class Network(httpcore.AsyncNetworkBackend):
    """The network of one transport, which has one socket at a time."""

    _socket: _Socket | None = None

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        self.sever()
        is_name = ":" not in host and not host[-1:].isdigit()
        self._socket = await _connecting((_race if is_name else _connect)(host, port), timeout)
        return _Stream(self._socket, self._socket)

    def sever(self) -> None:
        """Close the socket, whatever httpcore is doing with it."""
        if self._socket is not None:
            self._socket.abort()

    def abandon(self) -> None:
        """Close the socket without its loop, which will not run again."""
        if self._socket is not None:
            self._socket.abandon()
