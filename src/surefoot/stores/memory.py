"""A bounded store in this process's memory."""

from __future__ import annotations

import heapq
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from itertools import chain

from surefoot.errors import CapacityExceededError
from surefoot.errors.options import bad_option
from surefoot.stores.backend import Change, Row, Worth
from surefoot.stores.store import Store

_Key = tuple[str, str]
_lock = threading.RLock()  # one for all stores, so that `fork` can wait for it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


class MemoryStore(Store):
    """Keeps at most `max_records` records and `max_bytes` bytes, until the process ends.

    When full, it drops the oldest audit records, then runs that can simply be run again, then
    other stopped runs, proposals and unresolved operations. It never drops a session or an
    idempotency key: once only those are left, new work is refused with `capacity_exceeded`.
    """

    durable = False

    def __init__(self, *, max_records: int = 10_000, max_bytes: int = 64 * 1024 * 1024) -> None:
        for name, value in (("max_records", max_records), ("max_bytes", max_bytes)):
            if type(value) is not int or value < 1:
                raise bad_option(name, "a whole number above 0")
        self._max_records = max_records
        self._max_bytes = max_bytes
        self._bytes = 0
        self._rows: dict[_Key, tuple[Row, Worth]] = {}
        self._logs: dict[_Key, list[bytes]] = {}
        self._droppable: list[OrderedDict[_Key, None]] = [
            OrderedDict() for _ in range(Worth.PINNED)
        ]

    def read(self, kind: str, key: str) -> Row | None:
        with _lock:
            found = self._rows.get((kind, key))
        return found[0] if found else None

    def read_log(self, kind: str, key: str) -> list[bytes]:
        with _lock:
            return list(self._logs.get((kind, key), ()))

    def write(self, *changes: Change) -> bool:
        with _lock:
            new_pinned = 0
            for change in changes:
                row = change.row
                stored = self._rows.get((row.kind, row.key))
                if (stored[0].revision if stored else 0) != row.revision - 1:
                    return False
                new_pinned += stored is None and change.worth is Worth.PINNED
            # Only new work is refused: what has begun can always record how it ended.
            if new_pinned and not self._make_room(new_pinned, changes):
                raise CapacityExceededError(
                    resource="the memory store",
                    remedy="prune it, delete sessions, or use a SQLiteStore",
                )
            steps = [(change, self._log_kept(change)) for change in changes]
            try:
                for step in steps:
                    self._apply(*step)
            except BaseException:  # Ctrl-C must not leave half a write
                for step in steps:
                    self._apply(*step)
                self._bytes = sum(len(row.body) for row, _ in self._rows.values())
                self._bytes += sum(len(entry) for log in self._logs.values() for entry in log)
                raise
            self._make_room(0, changes)
            return True

    def _log_kept(self, change: Change) -> int:
        log = None if change.clear_log else self._logs.get((change.row.kind, change.row.key))
        return len(log) if log else 0

    def _apply(self, change: Change, log_kept: int) -> None:
        """Doing this twice comes to the same."""
        row = change.row
        key = (row.kind, row.key)
        self._remove(key, with_log=change.delete or change.clear_log)
        if change.delete:
            return
        self._rows[key] = (row, change.worth)
        self._bytes += len(row.body)
        if change.worth is not Worth.PINNED:
            self._droppable[change.worth][key] = None
        if change.append:
            self._logs.setdefault(key, [])[log_kept:] = change.append
            self._bytes += sum(map(len, change.append))

    def _remove(self, key: _Key, *, with_log: bool) -> None:
        if (stored := self._rows.get(key)) is not None:
            row, worth = stored
            if worth is not Worth.PINNED:
                self._droppable[worth].pop(key, None)
            del self._rows[key]
            self._bytes -= len(row.body)
        if with_log and key in self._logs:
            self._bytes -= sum(map(len, self._logs.pop(key)))

    def _make_room(self, records: int, changes: Sequence[Change]) -> bool:
        while len(self._rows) + records > self._max_records or self._bytes > self._max_bytes:
            # An audit record goes, however new, before anything that is still needed.
            if (key := next(iter(self._droppable[Worth.AUDIT]), None)) is None:
                spared = {(change.row.kind, change.row.key) for change in changes}
                key = next((key for key in chain(*self._droppable) if key not in spared), None)
            if key is None:
                return False
            self._remove(key, with_log=True)
        return True

    def scan(
        self,
        kind: str,
        *,
        statuses: Sequence[str] | None = None,
        before: tuple[float, str] | None = None,
        limit: int,
    ) -> list[Row]:
        with _lock:
            stored = list(self._rows.values())
        matching = (
            row
            for row, _ in stored
            if row.kind == kind
            and (statuses is None or row.status in statuses)
            and (before is None or (row.updated, row.key) < before)
        )
        return heapq.nlargest(limit, matching, key=lambda row: (row.updated, row.key))

    def owner(self) -> str:
        return "memory"

    def is_alive(self, owner: str) -> bool:
        return True

    def close(self) -> None:
        """There is nothing to free; the records stay."""
