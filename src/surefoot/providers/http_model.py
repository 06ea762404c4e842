"""A model behind HTTP: one attempt, the same for every dialect."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import httpx

from surefoot.errors import AgentError, IncompleteStreamError, NetworkError, ProviderError
from surefoot.providers.contract import Model, ModelReply, ModelRequest, ReplySink, Send
from surefoot.providers.dialects.base import Dialect
from surefoot.providers.dialects.reader import Question, Reader
from surefoot.providers.failures import Failure, classify_body
from surefoot.providers.headers import HeaderList, Headers, shown
from surefoot.providers.presets import Preset
from surefoot.redaction import printable
from surefoot.runtime import Runtime
from surefoot.transport import Endpoint, EventReader, Exchange, new_exchange

_FILLER = b" \t\r\n\xef\xbb\xbf"  # keep-alive blanks, and a byte order mark
_REQUEST_ID_HEADERS = (
    "x-request-id",
    "request-id",
    "apim-request-id",
    "x-generation-id",
    "mistral-correlation-id",
    "x-ds-trace-id",
    "x-kong-request-id",
)


class HttpModel(Model):
    """Holds no connection and no state of a run, so it serves any client on any thread."""

    def __init__(
        self,
        preset: Preset,
        model_id: str,
        base_url: str,
        headers: Headers,
        extra_body: Mapping[str, Any],
        http_client: httpx.Client | httpx.AsyncClient | None,
    ) -> None:
        self.provider = preset.name
        self.model_id = model_id
        self._preset = preset
        self._headers = headers
        self._http_client = http_client
        address, _, query = base_url.partition("?")
        address = address.rstrip("/")
        if address != preset.base_url:  # a stand-in may not do all that the provider does
            preset = preset._replace(shows_schema=False)
        kind: type[Dialect] = import_module(f"{__package__}.dialects.{preset.dialect}").DIALECT
        plain, streamed = (_url(address, path, query) for path in kind.paths(model_id))
        self._plain = Endpoint(plain)
        self._streamed = self._plain if streamed == plain else Endpoint(streamed)
        self._dialect = kind(preset, model_id, self._vendor(address), extra_body)

    def __repr__(self) -> str:
        return f"<Model {self.provider}:{self.model_id} at {self._plain.origin}>"

    def _vendor(self, address: str) -> str:
        """Models with the same vendor may read each other's reasoning state."""
        place = self._plain.url.host
        if self.provider == "openai_compatible":  # by checksum, as a path may hold a secret
            place += f"#{zlib.crc32(address.encode()):08x}"
        maker = self.model_id.partition("/")[0] if self._preset.many_vendors else ""
        return f"{self.provider} {place} {maker}".rstrip()

    def prepare(self, request: ModelRequest) -> Send:
        return partial(self._send, *self._dialect.encode(request))

    async def _send(
        self, body: bytes, question: Question, runtime: Runtime, sink: ReplySink, seconds: float
    ) -> ModelReply:
        headers = self._headers.fixed
        reader = self._dialect.reader(question)
        exchange = None
        try:
            headers = await self._headers.for_attempt(runtime)
            endpoint = self._streamed if question.stream else self._plain
            exchange = new_exchange(runtime, endpoint, seconds, self._http_client)
            await exchange.post(headers, body)
            return await self._receive(exchange, reader, sink if question.stream else None)
        except Failure as failure:
            error = failure.to_error(self._preset, exchange.headers if exchange else {})
            error.details = self._details(exchange, headers, failure.request_id or reader.reply_id)
        except AgentError as other:
            other.details = self._details(exchange, headers, reader.reply_id) | other.details
            raise
        finally:
            if exchange is not None:
                await exchange.close()
        raise error  # out here, so that the unredacted failure is not its `__context__`

    async def _receive(
        self, exchange: Exchange, reader: Reader, sink: ReplySink | None
    ) -> ModelReply:
        if exchange.status >= 300:
            body = b""
            with suppress(NetworkError):  # the status alone still says much
                body = await exchange.read_all()
            raise classify_body(exchange.status, body, exchange.headers, self._preset)
        # Servers mislabel bodies and ignore "stream", so the first byte decides what this is.
        start = b""
        try:
            while not start and (chunk := await exchange.read()):
                start = chunk.lstrip(_FILLER)
            if not start and sink is None:
                raise Failure(ProviderError, "the reply has no body")
            if not start.startswith((b"{", b"[", b"<")):
                return await _read_events(exchange, reader, sink, start)
        except NetworkError as lost:
            if sink is None:
                raise
            raise Failure(IncompleteStreamError, lost.detail, cause=lost.__cause__) from None
        reply = reader.read_whole(start + await exchange.read_all())
        reader.catch_up(sink, reply)
        return reply

    def _details(
        self, exchange: Exchange | None, sent: HeaderList, id_in_body: str | None
    ) -> dict[str, Any]:
        received = getattr(exchange, "headers", {})
        request_id = next(filter(None, map(received.get, _REQUEST_ID_HEADERS)), id_in_body)
        return {
            "provider": self.provider,
            "model_id": self.model_id,
            "status": getattr(exchange, "status", None),
            "request_id": printable(request_id) if request_id else None,
            "request_headers": shown(sent),
        }


async def _read_events(
    exchange: Exchange, reader: Reader, sink: ReplySink | None, start: bytes
) -> ModelReply:
    events = EventReader()
    reader.sink = sink
    chunk = start
    while chunk:
        reader.read_events(events.feed(chunk))
        await exchange.runtime.flush()
        if reader.closed:
            await exchange.drain()
            break
        chunk = await exchange.read()
    else:
        reader.read_events(events.finish(), may_be_cut=True)
    if start and not reader.saw_event and not _is_event_stream(exchange, start):
        raise Failure(ProviderError, start.decode(errors="replace"))
    reply = reader.end_of_stream()
    reader.catch_up(sink, reply)
    return reply


def _is_event_stream(exchange: Exchange, start: bytes) -> bool:
    labelled = "event-stream" in exchange.headers.get("content-type", "")
    return labelled or start.startswith((b"data:", b"event:", b":"))


def _url(address: str, path: str, query: str) -> str:
    # Other clients want the whole URL, or Anthropic's with "/v1": people paste both.
    address = address.removesuffix(path)
    if path.startswith("/v1/"):
        address = address.removesuffix("/v1")
    return address + path + (f"{'&' if '?' in path else '?'}{query}" if query else "")
