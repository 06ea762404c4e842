"""A router behind the protocol's two tool methods. There is no method that decides a proposal."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

from mcp import types
from mcp.server import Server, ServerRequestContext

from surefoot.errors.options import bad_option
from surefoot.mcp.outgoing import Offer, answer, crash, failure
from surefoot.mcp.transports import log
from surefoot.redaction import redacted_copy
from surefoot.router.clients import AsyncRouter, Router
from surefoot.runtime import AsyncRuntime, CancelToken
from surefoot.tools.catalogue import ToolLike, Toolset, ToolSource
from surefoot.tools.results import Executed
from surefoot.tools.tool import Tool

Served = Router | AsyncRouter | ToolLike | Iterable[ToolLike]
PRINCIPAL = "surefoot.principal"
"""Where an HTTP request's scope holds the principal that the host named for it."""
_FIXED_LIFE_MS = 60_000


class Service:
    """One served router."""

    def __init__(self, served: Served, name: str, principal: str | None, deps: Any) -> None:
        self._is_own = not isinstance(served, Router | AsyncRouter)
        if not isinstance(served, Router | AsyncRouter):
            alone = callable(served) or isinstance(served, Toolset | ToolSource)
            if not (alone or isinstance(served, Iterable)):
                raise bad_option("tools_or_router", "a list of tools, or a Router")
            served = AsyncRouter(tools=[served] if alone else served)  # type: ignore[list-item,arg-type]
        self._core = served._core
        self._principal = principal
        self._deps = deps
        self._offers: WeakKeyDictionary[Tool, Offer] = WeakKeyDictionary()
        self._calls: set[asyncio.Task[types.CallToolResult]] = set()
        self.server: Server[Any] = Server(
            name,
            on_list_tools=self._list,
            on_call_tool=self._call,
            get_tool_input_schema=self._input_schema,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Afterwards, calls get to record their outcomes, and a router that we made is closed."""
        try:
            yield
        finally:
            if self._calls:
                await asyncio.wait(self._calls)
            if self._is_own:
                runtime = self._core.runtime(AsyncRuntime, self._core.options, "call")
                await runtime.complete(self._core.close(runtime))

    def _offer(self, tool: Tool) -> Offer:
        if (offer := self._offers.get(tool)) is None:
            offer = self._offers[tool] = Offer(tool)
        return offer

    def _input_schema(self, name: str) -> dict[str, Any] | None:
        tool = self._core.catalogue.fixed.by_id.get(name)
        return None if tool is None else self._offer(tool).definition.input_schema

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        catalogue = self._core.catalogue
        snapshot = await catalogue.snapshot(AsyncRuntime(None, None))
        return types.ListToolsResult(
            tools=[self._offer(tool).definition for tool in snapshot.tools if tool._enforceable],
            ttl_ms=0 if catalogue.sources else _FIXED_LIFE_MS,
        )

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        scope = {} if context.request is None else context.request.scope
        cancel = CancelToken()
        options = {
            "principal": scope.get(PRINCIPAL, self._principal),
            "deps": self._deps,
            "cancel": cancel,
        }
        # The protocol layer cancels at every await, so the pipeline needs a task of its own.
        task = asyncio.create_task(self._execute(params, options))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            cancel.cancel()
            raise

    async def _execute(
        self, params: types.CallToolRequestParams, options: dict[str, Any]
    ) -> types.CallToolResult:
        try:
            name = params.name or " "  # no tool has this name either
            runtime, work = self._core.execute(AsyncRuntime, name, params.arguments, options)
            outcome = await runtime.complete(work)
            if not isinstance(outcome, Executed):
                return failure(outcome)
            tool = self._core.catalogue.fixed.by_id.get(name)
            return answer(outcome, None if tool is None else self._offer(tool))
        except (Exception, SystemExit) as error:  # one tool's `sys.exit` must not end the others
            log.error("Serving a call failed", exc_info=redacted_copy(error))
            return crash()
