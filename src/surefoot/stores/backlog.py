"""Writes that an outage kept out of a store, and that are tried again until it answers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from surefoot.errors import AgentError, StoreUnavailableError
from surefoot.runtime.threads import alarms, workers

_LONGEST = 1000
_RETRY_SECONDS = 1.0


class Backlog:
    """If the process ends first, readers see its operations as unknown and its runs as stopped."""

    def __init__(self) -> None:
        self._writes: dict[str, Callable[[], object]] = {}

    def add(self, name: str, write: Callable[[], object]) -> None:
        """Try `write` again soon, in place of any earlier one of that name."""
        if len(self._writes) < _LONGEST:
            self._writes[name] = write
            alarms.set(self._retry, monotonic() + _RETRY_SECONDS)

    def forget(self, name: str) -> None:
        """Drop a write that a later one has replaced."""
        self._writes.pop(name, None)

    def catch_up(self) -> None:
        """Try now. It blocks, and never raises."""
        while self._writes:
            try:
                name, write = self._writes.popitem()
            except KeyError:
                return
            try:
                write()
            except StoreUnavailableError:
                self.add(name, self._writes.get(name, write))
                return
            except AgentError:
                continue

    def stop_retrying(self) -> None:
        """Try one last time, then only when the store is used again."""
        self.catch_up()
        alarms.clear(self._retry)

    def _retry(self) -> None:
        with suppress(AgentError):
            workers.submit(self.catch_up)
