"""An exchange on the caller's thread, which any other thread can end.

A blocked read or TLS handshake ends when a duplicate of its socket is shut down. No socket is
exposed while connecting, so a request that must connect runs on a worker that can be abandoned.
"""

from __future__ import annotations

import atexit
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

import httpx

from surefoot.runtime.threads import alarms
from surefoot.transport.endpoint import Route
from surefoot.transport.exchange import CONNECT_TIMEOUT, Exchange
from surefoot.transport.pool import FreeList, new_transport


class _MustReconnect(Exception):
    """The idle connection had closed. Nothing was sent."""


class _Connection:
    def __init__(self, route: Route) -> None:
        self.transport = new_transport(httpx.HTTPTransport, route)
        self.twin: socket.socket | None = None
        self.severed = False
        self.lock = threading.RLock()  # a closed descriptor's number may be reused at once

    def on_first_request(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            self.twin = info["return_value"].get_extra_info("socket").dup()
            if self.severed:
                self.sever()

    def sever(self) -> None:
        with self.lock, suppress(OSError):
            self.severed = True
            if self.twin is not None:
                self.twin.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self.lock:
            if self.twin is not None:
                self.twin.close()
        self.transport.close()


def _on_later_request(event: str, info: dict[str, Any]) -> None:
    if event.endswith(".connect_tcp.started"):
        raise _MustReconnect


_idle: FreeList[_Connection] = FreeList(most_per_route=128)


def close_idle(client: object = None) -> None:
    """Close the idle connections that `client` used last, or all."""
    for connection in _idle.remove_used_by(client):
        connection.close()


atexit.register(close_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=close_idle)  # the child's copies only


class BlockingExchange(Exchange):
    """An exchange under the blocking runtime."""

    _connection: _Connection | None = None
    _response: httpx.Response | None = None
    _chunks: Iterator[bytes] | None = None
    _connecting: _Connection | None = None

    def _interrupt(self) -> None:
        self.interrupted = True
        if (connection := self._connection or self._connecting) is not None:
            connection.sever()

    def _set_alarm(self) -> None:
        alarms.set(self._interrupt, self.until)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        self._connection = _idle.take(self.endpoint.route)
        self._set_alarm()
        if self.runtime.token is not None:
            self.runtime.token._subscribe(self._interrupt)
        if self._connection is not None:
            request.extensions = {"trace": _on_later_request}
            try:
                self._response = self._connection.transport.handle_request(request)
            except _MustReconnect:
                self._connection.close()
                self._connection = None
        if self._response is None:
            self._response = await self._connect_and_send(request)
        self._chunks = iter(cast(httpx.SyncByteStream, self._response.stream))
        return self._response

    async def _connect_and_send(self, request: httpx.Request) -> httpx.Response:
        connection = self._connecting = _Connection(self.endpoint.route)
        request.extensions = {"trace": connection.on_first_request, "timeout": CONNECT_TIMEOUT}
        job = self.runtime.start(
            lambda: connection.transport.handle_request(request), is_async=False
        )
        try:
            if not await self.runtime.join(job, self.until):
                self.interrupted = True
                raise TimeoutError
        except BaseException:
            connection.sever()
            job.when_done(lambda _: connection.close())
            raise
        self._connection = connection
        return cast(httpx.Response, job.outcome())

    async def _receive(self) -> bytes | None:
        assert self._chunks is not None
        return next(self._chunks, None)

    async def close(self) -> None:
        alarms.clear(self._interrupt)
        if self.runtime.token is not None:
            self.runtime.token._unsubscribe(self._interrupt)
        connection = self._connection
        if connection is None:
            return
        # An interruption sets its flag first, so one that still saw the connection stops its reuse.
        self._connection = self._connecting = None
        reusable = False
        if self._response is not None:
            self._response.close()
            stream = self._response.extensions["network_stream"]
            reusable = self._ended and stream.get_extra_info("socket").fileno() >= 0
        unwanted = [connection]
        if reusable and not self.interrupted:
            unwanted = _idle.give(self.endpoint.route, connection, self.runtime.client)
        for each in unwanted:
            each.close()
