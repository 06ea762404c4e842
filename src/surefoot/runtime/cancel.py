"""A way to say "stop" from any thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from surefoot.errors import AbortError


class CancelToken:
    """Pass it as `cancel=`, then call `cancel()` from any thread, task or signal handler."""

    # No lock, because a signal handler could interrupt its holder. Callbacks may run twice.
    __slots__ = ("_callbacks", "_cancelled")

    def __init__(self) -> None:
        self._cancelled = False
        self._callbacks: dict[Callable[[], object], None] = {}

    @property
    def cancelled(self) -> bool:
        """Whether `cancel()` was called."""
        return self._cancelled

    def cancel(self) -> None:
        """Stop everything that was given this token. It stays cancelled."""
        self._cancelled = True
        for callback in self._callbacks.copy():
            callback()

    def raise_if_cancelled(self) -> None:
        """Raise `AbortError` once cancelled; for a tool to call between its steps."""
        if self._cancelled:
            raise AbortError()

    def wait(self, timeout: float | None = None) -> bool:
        """Sleep until cancelled or for `timeout` seconds, and return `cancelled`."""
        bell: SimpleQueue[None] = SimpleQueue()

        def ring() -> None:
            bell.put(None)

        self._subscribe(ring)
        try:
            limit = None if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
            bell.get(timeout=limit)
        except Empty:
            pass
        finally:
            self._unsubscribe(ring)
        return self._cancelled

    def _subscribe(self, callback: Callable[[], object]) -> None:
        self._callbacks[callback] = None
        if self._cancelled:
            callback()

    def _unsubscribe(self, callback: Callable[[], object]) -> None:
        self._callbacks.pop(callback, None)
