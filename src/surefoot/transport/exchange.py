"""One POST and its response: limits and the meaning of failures, for every kind of connection.

    exchange = new_exchange(...)
    try:
        await exchange.post(headers, body)
        while chunk := await exchange.read(): ...
    finally:
        await exchange.close()

Redirects are never followed, so a key cannot leave the host it was meant for.
"""

from __future__ import annotations

import ssl
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import monotonic
from typing import Any

import httpx

from surefoot.errors import (
    AgentError,
    AgentTimeoutError,
    CertificateRejectedError,
    LimitExceededError,
    NetworkError,
)
from surefoot.redaction import describe, printable, redacted_copy
from surefoot.runtime import Runtime
from surefoot.transport.endpoint import Endpoint

MAX_RESPONSE_BYTES = 64 * 1024 * 1024
CONNECT_TIMEOUT = {"connect": 30.0}
_DRAIN_SECONDS = 0.1
_UNZIPPED_PIECE = 256 * 1024  # one compressed chunk can hold a thousand times its size
_ZIPPED = (b"gzip", b"x-gzip", b"deflate")
_FAULTS = (httpx.HTTPError, httpx.StreamError, OSError, UnicodeError, zlib.error)


class Exchange(ABC):
    """Every method raises only `AgentError`, within the time allowed, and at once if cancelled."""

    status: int
    headers: httpx.Headers
    interrupted = False
    _ended = False
    _size = 0
    _unzip: Any = None
    _has_more_zipped = False

    def __init__(self, runtime: Runtime, endpoint: Endpoint, seconds: float) -> None:
        self.runtime = runtime
        self.endpoint = endpoint
        self.seconds = seconds
        self.until = min(monotonic() + seconds, runtime.deadline)

    @abstractmethod
    async def _send(self, request: httpx.Request) -> httpx.Response: ...

    @abstractmethod
    async def _receive(self) -> bytes | None:
        """The next piece of the raw body, or `None` at its end."""

    @abstractmethod
    def _set_alarm(self) -> None:
        """Make sure of an interruption at `self.until`."""

    @abstractmethod
    async def close(self) -> None:
        """Give the connection back if the response was read to its end, and close it if not."""

    async def post(self, headers: Sequence[tuple[bytes, bytes]], body: bytes) -> None:
        """Send the request, and wait for `status` and `headers`."""
        request = httpx.Request(
            "POST",
            self.endpoint.url,
            headers=[
                (b"host", self.endpoint.host),
                (b"content-length", b"%d" % len(body)),
                *headers,
            ],
            stream=httpx.ByteStream(body),
        )
        try:
            response = await self._send(request)
        except _FAULTS as fault:
            failure = self._failure(fault)
        else:
            self.status, self.headers = response.status_code, response.headers
            for name, value in response.headers.raw:
                if name.lower() == b"content-encoding" and value.lower() in _ZIPPED:
                    self._unzip = zlib.decompressobj(zlib.MAX_WBITS | 32)
            return
        raise failure

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        fault = None
        chunk: bytes | None
        try:
            while not (self.interrupted or self.runtime.aborted):
                if self._has_more_zipped:
                    chunk = self._unzip.unconsumed_tail
                    if self.runtime.stop_reason() or monotonic() >= self.until:
                        break  # nothing here waits, so nothing else would notice
                else:
                    chunk = await self._receive()
                if self.interrupted:  # closing the socket can look like the end of the body
                    break
                if chunk is None:
                    self._ended = True
                    return b""
                if self._unzip is not None:
                    chunk = self._unzip.decompress(chunk, _UNZIPPED_PIECE)
                    self._has_more_zipped = len(chunk) == _UNZIPPED_PIECE and not self._unzip.eof
                    if self._unzip.unused_data:
                        raise zlib.error("data after the end of the compressed body")
                self._size += len(chunk)
                if self._size > MAX_RESPONSE_BYTES:
                    raise LimitExceededError(
                        subject="The response", limit=MAX_RESPONSE_BYTES, unit="bytes"
                    )
                if chunk:
                    return chunk
        except _FAULTS as caught:
            fault = caught
        raise self._failure(fault)

    async def read_all(self) -> bytes:
        """The rest of the body."""
        chunks = []
        while chunk := await self.read():
            chunks.append(chunk)
        return b"".join(chunks)

    async def drain(self) -> None:
        """After a stream's closing signal, wait briefly for its end, to keep the connection."""
        self.until = min(self.until, monotonic() + _DRAIN_SECONDS)
        self._set_alarm()
        try:
            while not self._ended:
                await self.read()
        except AgentError:
            pass

    def _is_proxied(self) -> bool:
        return self.endpoint.route.proxy is not None

    def _failure(self, fault: BaseException | None) -> AgentError:
        if (reason := self.runtime.stop_reason()) is not None:
            return reason
        if fault is None or self.interrupted:
            return AgentTimeoutError(operation="model call", seconds=self.seconds)
        detail = printable(describe(fault, str)) or type(fault).__name__
        if self._is_proxied():
            detail += " (through a proxy)"
        kind = CertificateRejectedError if _is_about_certificate(fault) else NetworkError
        failure = kind(origin=self.endpoint.origin, detail=detail)
        failure.__cause__ = redacted_copy(fault)
        return failure


def _is_about_certificate(fault: BaseException | None) -> bool:
    while fault is not None and not isinstance(fault, ssl.SSLCertVerificationError):
        fault = fault.__cause__ or fault.__context__
    return fault is not None
