"""`serve` and `asgi_app`: a router's tools on standard input and output, or over HTTP."""

from __future__ import annotations

import asyncio
import inspect
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, redirect_stdout
from typing import Any

import uvicorn
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot.client.options import NAME, check, list_of, require_name
from surefoot.errors.options import bad_option
from surefoot.mcp.service import PRINCIPAL, Served, Service
from surefoot.mcp.transports import log
from surefoot.redaction import redacted_copy

Identify = Callable[[Request], str | Awaitable[str | None] | None]
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_HOSTS = list_of(
    lambda host: isinstance(host, str) and host and not {"/", "*"} & set(host),
    'a list of host names, such as ["tools.example.com"]',
)


def serve(
    tools_or_router: Served,
    *,
    name: str = "surefoot",
    principal: str | Identify | None = None,
    deps: Any = None,
    port: int | None = None,
    host: str = "127.0.0.1",
    allowed_hosts: Sequence[str] = _LOOPBACK,
) -> None:
    """Offer tools on standard input and output until they close; with `port`, over HTTP.

    Every call goes through the router's validation, policy, approvals and ledger.
    """
    if asyncio._get_running_loop() is not None:
        raise bad_option("serve", "called outside an event loop; inside one, use asgi_app")
    if port is None:
        require_name("name", name)
        if callable(principal):
            raise bad_option("principal", "a string, unless port= is given")
        check({"principal": principal}, {"principal": NAME})
        return asyncio.run(_on_stdio(Service(tools_or_router, name, principal, deps)))
    app = asgi_app(
        tools_or_router, name=name, principal=principal, deps=deps, allowed_hosts=allowed_hosts
    )
    with _bind(host, port) as listener:
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        return uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    require_name("host", host)
    if type(port) is not int or not 0 < port < 65536:
        raise bad_option("port", "a whole number from 1 to 65535")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise bad_option("port", f"a free port on this host ({error})") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _on_stdio(service: Service) -> None:
    server = service.server
    # The transport diverts descriptor 1, but a buffered `print` would come out after it is back.
    async with stdio_server() as (incoming, outgoing):
        sys.stdout.flush()
        with redirect_stdout(sys.stderr):
            async with service.running():
                await server.run(incoming, outgoing, server.create_initialization_options())


def asgi_app(
    tools_or_router: Served,
    *,
    name: str = "surefoot",
    principal: str | Identify | None = None,
    deps: Any = None,
    allowed_hosts: Sequence[str] = _LOOPBACK,
) -> Starlette:
    """An ASGI app that offers tools at `/mcp`, to requests for one of `allowed_hosts`.

    `principal` may be a function from the request to its principal, or to `None` to refuse it.
    """
    require_name("name", name)
    fixed = None if callable(principal) else principal
    check(
        {"principal": fixed, "allowed_hosts": allowed_hosts},
        {"principal": NAME, "allowed_hosts": _HOSTS},
    )
    service = Service(tools_or_router, name, fixed, deps)
    # A web page can reach a local port, directly or by DNS rebinding, but not under these names.
    hosts = [form for host in allowed_hosts for form in (host, f"{host}:*")]
    security = TransportSecuritySettings(
        allowed_hosts=hosts,
        allowed_origins=[f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts],
    )
    door = _Door(principal if callable(principal) else None)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        sessions = StreamableHTTPSessionManager(service.server, security_settings=security)
        async with service.running(), sessions.run():
            door.inside = sessions.handle_request
            yield

    return Starlette(routes=[Route("/mcp", door)], lifespan=lifespan)


class _Door:
    """Lets in only the requests that the host can name a principal for."""

    inside: ASGIApp | None = None

    def __init__(self, identify: Identify | None) -> None:
        self._identify = identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.inside is None:
            raise bad_option("asgi_app", "run with its lifespan: app.router.lifespan_context(app)")
        if self._identify is not None:
            principal = await _principal_of(Request(scope), self._identify)
            if not (isinstance(principal, str) and principal):
                refusal = Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
                return await refusal(scope, receive, send)
            scope = {**scope, PRINCIPAL: principal}
        return await self.inside(scope, receive, send)


async def _principal_of(request: Request, identify: Identify) -> object:
    try:
        if inspect.iscoroutinefunction(identify):
            return await identify(request)
        named = await run_in_threadpool(identify, request)
        return await named if inspect.isawaitable(named) else named
    except Exception as error:
        log.error("Naming a request's principal failed", exc_info=redacted_copy(error))
        return None
