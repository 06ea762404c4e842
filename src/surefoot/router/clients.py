"""`Router` and `AsyncRouter`: typed faces of one core."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

from surefoot.client.shells import AsyncClient, BlockingClient
from surefoot.router.core import RouterCore
from surefoot.router.discovery import Match
from surefoot.router.options import (
    ApproveOptions,
    CallOptions,
    DiscoverOptions,
    ExecuteOptions,
    RouterOptions,
    SelectOptions,
)
from surefoot.router.selection import Selection
from surefoot.runtime import AsyncRuntime, BlockingRuntime
from surefoot.tools.results import ExecutionResult


class Router(BlockingClient):
    """Governed tool calls, for blocking code. Safe to share between threads."""

    _core: RouterCore

    def __init__(self, **options: Unpack[RouterOptions]) -> None:
        self._core = RouterCore(options)

    def call(self, request: str, **options: Unpack[CallOptions]) -> ExecutionResult:
        """Let the model choose a tool for `request`, and run it. Failures are returned."""
        runtime, work = self._core.call(BlockingRuntime, request, options)
        return runtime.complete(work)

    def execute(
        self,
        tool_id: str | Selection,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> ExecutionResult:
        """Run this tool with these arguments, with no model. Failures are returned."""
        runtime, work = self._core.execute(BlockingRuntime, tool_id, arguments, options)
        return runtime.complete(work)

    def discover(
        self, request: str, *, limit: int = 10, **options: Unpack[DiscoverOptions]
    ) -> list[Match]:
        """The tools that best fit `request`, with no model. Raises `RouterOperationError`."""
        runtime, work = self._core.discover(BlockingRuntime, request, {"limit": limit, **options})
        return runtime.complete(work)

    def select(self, request: str, **options: Unpack[SelectOptions]) -> Selection:
        """The model's choice and its arguments; nothing runs. Raises `RouterOperationError`."""
        runtime, work = self._core.select(BlockingRuntime, request, options)
        return runtime.complete(work)

    def approve(
        self, proposal_id: str, *, by: str, **options: Unpack[ApproveOptions]
    ) -> ExecutionResult:
        """Run a proposed call, once. If it is already decided, the recorded outcome comes back."""
        runtime, work = self._core.approve(BlockingRuntime, proposal_id, by, options)
        return runtime.complete(work)

    def reject(self, proposal_id: str, *, by: str, reason: str | None = None) -> ExecutionResult:
        """Refuse a proposed call. If it is already decided, the recorded outcome comes back."""
        runtime, work = self._core.reject(BlockingRuntime, proposal_id, by, reason)
        return runtime.complete(work)


class AsyncRouter(AsyncClient):
    """Governed tool calls, for asyncio. Safe to share between tasks and event loops."""

    _core: RouterCore

    def __init__(self, **options: Unpack[RouterOptions]) -> None:
        self._core = RouterCore(options)

    async def call(self, request: str, **options: Unpack[CallOptions]) -> ExecutionResult:
        """Let the model choose a tool for `request`, and run it. Failures are returned."""
        runtime, work = self._core.call(AsyncRuntime, request, options)
        return await runtime.complete(work)

    async def execute(
        self,
        tool_id: str | Selection,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> ExecutionResult:
        """Run this tool with these arguments, with no model. Failures are returned."""
        runtime, work = self._core.execute(AsyncRuntime, tool_id, arguments, options)
        return await runtime.complete(work)

    async def discover(
        self, request: str, *, limit: int = 10, **options: Unpack[DiscoverOptions]
    ) -> list[Match]:
        """The tools that best fit `request`, with no model. Raises `RouterOperationError`."""
        runtime, work = self._core.discover(AsyncRuntime, request, {"limit": limit, **options})
        return await runtime.complete(work)

    async def select(self, request: str, **options: Unpack[SelectOptions]) -> Selection:
        """The model's choice and its arguments; nothing runs. Raises `RouterOperationError`."""
        runtime, work = self._core.select(AsyncRuntime, request, options)
        return await runtime.complete(work)

    async def approve(
        self, proposal_id: str, *, by: str, **options: Unpack[ApproveOptions]
    ) -> ExecutionResult:
        """Run a proposed call, once. If it is already decided, the recorded outcome comes back."""
        runtime, work = self._core.approve(AsyncRuntime, proposal_id, by, options)
        return await runtime.complete(work)

    async def reject(
        self, proposal_id: str, *, by: str, reason: str | None = None
    ) -> ExecutionResult:
        """Refuse a proposed call. If it is already decided, the recorded outcome comes back."""
        runtime, work = self._core.reject(AsyncRuntime, proposal_id, by, reason)
        return await runtime.complete(work)
