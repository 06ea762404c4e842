"""The runtime that awaits, on the running asyncio loop."""

from __future__ import annotations

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from surefoot.runtime.base import HANDOVER, NEVER, Runtime
from surefoot.runtime.cancel import CancelToken

T = TypeVar("T")


class AsyncRuntime(Runtime):
    """Waits without holding up the loop."""

    loop: asyncio.AbstractEventLoop
    _woken = False
    _waiter: asyncio.Future[None] | None = None

    def __init__(
        self, cancel: CancelToken | None, timeout: float | None, operation: str = "run"
    ) -> None:
        super().__init__(cancel, timeout, operation)
        self.loop = asyncio.get_running_loop()

    def wake(self) -> None:
        self.on_loop(self._ring)

    def on_loop(self, callback: Callable[[], object]) -> None:
        """Call back soon on the loop, from any thread."""
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            self.loop.call_soon_threadsafe(callback)

    def _ring(self) -> None:
        if self._waiter is None or self._waiter.done():
            self._woken = True
        else:
            self._waiter.set_result(None)

    async def pause(self, until: float) -> None:
        if self._woken:
            self._woken = False
            return
        self._waiter = self.loop.create_future()
        timer = None if until == NEVER else self.loop.call_later(until - monotonic(), self._ring)
        try:
            await self._waiter
        finally:
            self._waiter = None
            if timer is not None:
                timer.cancel()

    async def shielded(self, function: Callable[..., T], *args: Any) -> T:
        job = self.start(partial(function, *args), is_async=False)
        await self.linger(job)
        result: T = job.outcome()
        return result

    async def complete(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run shared code to its end, then let a held-back cancellation through."""
        try:
            return await coroutine
        finally:
            if self.held_back is not None:
                raise self.held_back


@types.coroutine
def until_handover(coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, tuple[Any] | None]:
    """Await `coroutine` up to its next handover (`None`) or its end (the result, in a tuple)."""
    try:
        awaited = coroutine.send(None)
        while awaited is not HANDOVER:
            try:
                yield awaited
            except BaseException as interruption:
                thrown = interruption
            else:
                awaited = coroutine.send(None)
                continue
            awaited = coroutine.throw(thrown)
    except StopIteration as end:
        return (end.value,)
    return None
