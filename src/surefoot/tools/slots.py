"""A bound on how many handlers run at once, shared by threads and event loops."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

_all: WeakSet[Slots] = WeakSet()


class Slots:
    """Hands out slots in order of arrival. Nobody waits here: they are woken to try again."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._free = self._count
        self._queue: dict[Callable[[], None], None] = {}
        self._lock = threading.Lock()

    def take(self, wake: Callable[[], None]) -> bool:
        """Take a slot, or join the queue."""
        with self._lock:
            if not self._free or next(iter(self._queue), wake) != wake:
                self._queue[wake] = None
                return False
            self._free -= 1
            self._advance(wake)
            return True

    def give_back(self) -> None:
        """Free a slot."""
        with self._lock:
            self._free += 1
            self._advance(None)

    def leave(self, wake: Callable[[], None]) -> None:
        """Stop waiting."""
        if wake in self._queue:  # only its own caller puts it there, so this needs no lock
            with self._lock:
                self._advance(wake)

    def _advance(self, gone: Callable[[], None] | None) -> None:
        if gone is not None:
            self._queue.pop(gone, None)
        if self._free and self._queue:
            next(iter(self._queue))()


def _free_after_fork() -> None:
    # The threads that held them do not exist in the child.
    for slots in _all:
        slots._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_after_fork)
