"""HTTP on httpx: lent connections, cancellation, size limits and server-sent events."""

from __future__ import annotations

import httpx

from surefoot.runtime import AsyncRuntime, Runtime
from surefoot.transport import aio, blocking
from surefoot.transport.endpoint import Endpoint
from surefoot.transport.exchange import Exchange
from surefoot.transport.own_client import OwnClientExchange
from surefoot.transport.sse import EventReader

__all__ = ["Endpoint", "EventReader", "Exchange", "close_connections", "new_exchange"]


def new_exchange(
    runtime: Runtime,
    endpoint: Endpoint,
    seconds: float,
    http_client: httpx.Client | httpx.AsyncClient | None = None,
) -> Exchange:
    """One request and its response, which together may take that many seconds."""
    if (client := http_client or runtime.http_client) is not None:
        return OwnClientExchange(runtime, endpoint, seconds, client)
    if isinstance(runtime, AsyncRuntime):
        return aio.AsyncExchange(runtime, endpoint, seconds)
    return blocking.BlockingExchange(runtime, endpoint, seconds)


async def close_connections(runtime: Runtime) -> None:
    """Close the idle connections that this runtime's client used last."""
    blocking.close_idle(runtime.client)
    if runtime.loop is not None:
        await aio.close_idle(runtime.loop, runtime.client)
