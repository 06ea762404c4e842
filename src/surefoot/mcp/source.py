"""`MCPServer`: a server's tools, as a source for any client."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence

import httpx2

from surefoot.client.options import FLAG, Rule, check
from surefoot.mcp.supervisor import Supervisor
from surefoot.mcp.transports import Http, Stdio, Transport
from surefoot.runtime import NEVER, Runtime
from surefoot.tools.catalogue import ToolSource, check_source_name
from surefoot.tools.tool import Tool, is_duration

_START_TIMEOUT = 20.0  # an older server may ignore the first request, which takes 10 s to tell
_RULES = {
    "trusted": FLAG,
    "start_timeout": Rule(None, lambda v: is_duration(v) and v < NEVER, "seconds above 0"),
}


class MCPServer(ToolSource):
    """An MCP server, for `tools=[...]`. Make one with `MCPServer.stdio` or `MCPServer.http`.

    It connects on first use, and disconnects when the last client that has it is closed. Its tools
    are writes that need approval, unless it is `trusted` or the client has a `policy`.
    """

    def __init__(
        self, name: str, transport: Transport, trusted: bool, start_timeout: float
    ) -> None:
        self.name = check_source_name(name)
        check({"trusted": trusted, "start_timeout": start_timeout}, _RULES)
        self._supervisor = Supervisor(name, transport, trusted, start_timeout)
        self._clients: weakref.WeakSet[object] = weakref.WeakSet()
        weakref.finalize(self, self._supervisor.begin_stop).atexit = False

    @classmethod
    def stdio(
        cls,
        name: str,
        command: str | os.PathLike[str],
        args: Sequence[str | os.PathLike[str]] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        trusted: bool = False,
        start_timeout: float = _START_TIMEOUT,
    ) -> MCPServer:
        """A child process. Its environment is `env` and the usual minimum, such as `PATH`."""
        return cls(name, Stdio(name, command, args, env, cwd), trusted, start_timeout)

    @classmethod
    def http(
        cls,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: httpx2.Auth | tuple[str, str] | None = None,
        trusted: bool = False,
        start_timeout: float = _START_TIMEOUT,
    ) -> MCPServer:
        """A Streamable HTTP server. `auth` is a user and password, or an `httpx2.Auth`."""
        return cls(name, Http(url, headers, auth), trusted, start_timeout)

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"

    async def _list(self, runtime: Runtime) -> Sequence[Tool]:
        return await self._supervisor.tools(runtime)

    def _prefetch(self) -> None:
        self._supervisor.prefetch()

    def _doubt(self) -> None:
        self._supervisor.doubt()

    def _attach(self, client: object) -> None:
        self._clients.add(client)

    def _release(self, client: object) -> None:
        self._clients.discard(client)
        if not self._clients and (stopping := self._supervisor.begin_stop()):
            stopping.result()
