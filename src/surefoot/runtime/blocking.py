"""The runtime that just blocks. It needs no event loop, and does not mind one running."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from surefoot.runtime.base import Runtime
from surefoot.runtime.cancel import CancelToken

T = TypeVar("T")
_LONGEST_PAUSE = 3600.0


class BlockingRuntime(Runtime):
    """Waits on the caller's thread."""

    def __init__(
        self, cancel: CancelToken | None, timeout: float | None, operation: str = "run"
    ) -> None:
        super().__init__(cancel, timeout, operation)
        self._bell: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        self._bell.put(None)

    async def pause(self, until: float) -> None:
        try:  # noqa: SIM105 (hot path)
            self._bell.get(timeout=min(max(until - monotonic(), 0), _LONGEST_PAUSE))
        except Empty:
            pass

    async def shielded(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    def complete(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run shared code to its end."""
        try:
            while True:
                coroutine.send(None)
        except StopIteration as end:
            result: T = end.value
        return result
