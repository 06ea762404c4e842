"""The blocking and the async face of a `Core`. They hold no logic: only how a call is awaited."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any, Literal, Self, TypeVar

from surefoot.client.core import Core
from surefoot.errors import CleanupFailedError
from surefoot.runtime import AsyncRuntime, BlockingRuntime
from surefoot.runtime.reporter import log
from surefoot.stores import Operation, Store
from surefoot.tools.results import Proposal

T = TypeVar("T")


class _Client:
    _core: Core

    @property
    def store(self) -> Store:
        """The store in use, for its audit trail: the one given, or the client's own in memory."""
        return self._core.store


def _report(failure: CleanupFailedError, under_way: BaseException | None) -> None:
    """Raise a failed clean-up, unless that would hide the exception that ended the block."""
    if under_way is None:
        raise failure
    log.error("Closing the client failed", exc_info=failure)


class BlockingClient(_Client):
    """What `Agent` and `Router` share."""

    def _do(self, step: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
        runtime = self._core.runtime(BlockingRuntime, self._core.options, "call")
        return runtime.complete(step(runtime, *args))

    def pending(self, *, principal: str | None = None) -> list[Proposal]:
        """The proposals that wait for a decision, oldest first."""
        return self._do(self._core.pending, principal)

    def unresolved(self) -> list[Operation]:
        """The operations whose effect is unknown, oldest first."""
        return self._do(self._core.unresolved)

    def reconcile(
        self,
        operation_id: str,
        *,
        state: Literal["completed", "not_started"],
        by: str | None = None,
    ) -> Operation:
        """Record what you found out about an operation whose effect was unknown."""
        return self._do(self._core.reconcile, operation_id, state, by)

    def close(self) -> None:
        """Wait for running writes, up to their timeouts, then free connections and servers."""
        self._do(self._core.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except CleanupFailedError as failure:
            _report(failure, error)


class AsyncClient(_Client):
    """What `AsyncAgent` and `AsyncRouter` share."""

    async def _do(self, step: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
        runtime = self._core.runtime(AsyncRuntime, self._core.options, "call")
        return await runtime.complete(step(runtime, *args))

    async def pending(self, *, principal: str | None = None) -> list[Proposal]:
        """The proposals that wait for a decision, oldest first."""
        return await self._do(self._core.pending, principal)

    async def unresolved(self) -> list[Operation]:
        """The operations whose effect is unknown, oldest first."""
        return await self._do(self._core.unresolved)

    async def reconcile(
        self,
        operation_id: str,
        *,
        state: Literal["completed", "not_started"],
        by: str | None = None,
    ) -> Operation:
        """Record what you found out about an operation whose effect was unknown."""
        return await self._do(self._core.reconcile, operation_id, state, by)

    async def aclose(self) -> None:
        """Wait for running writes, up to their timeouts, then free connections and servers."""
        await self._do(self._core.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await self.aclose()
        except CleanupFailedError as failure:
            _report(failure, error)
