"""A store in PostgreSQL, for many hosts. It imports without the extra; `postgres_link` does not."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from surefoot.errors import MissingExtraError
from surefoot.errors.options import bad_option
from surefoot.redaction import remember_secret
from surefoot.stores.gate import Gate
from surefoot.stores.sql import Session, SQLStore, checked_timeout

if TYPE_CHECKING:
    from surefoot.stores.postgres_link import Link

_OWNER_NAME = re.compile(r"[0-7][0-9a-f]{15}")
# pg_locks shows a 64-bit key in two halves. Trying the lock instead would mislead other askers.
_LOCK_IS_HELD = """
    SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
    AND classid::bigint = ? AND objid::bigint = ?"""


def _new_lock_key() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


class PostgresStore(SQLStore):
    """A durable store in the PostgreSQL database that `conninfo` names, shared by many hosts.

    `conninfo` is a `postgresql://` URL or a `key=value` string. The store connects on first use
    and creates its tables. It holds up to `max_connections` for work, and one more that shows
    that this process lives. `timeout` bounds each connect and statement, in seconds.
    """

    def __init__(self, conninfo: str, *, max_connections: int = 8, timeout: float = 10.0) -> None:
        try:
            from surefoot.stores import postgres_link
        except ImportError as error:
            raise MissingExtraError(feature="PostgresStore", extra="postgres") from error
        if type(max_connections) is not int or max_connections < 1:
            raise bad_option("max_connections", "a whole number, at least 1")
        self._driver_errors = postgres_link.ERRORS
        self._target = postgres_link.Target(conninfo, max_connections, checked_timeout(timeout))
        for secret in self._target.secrets():
            remember_secret(secret, owner=self)
        self._link: Link | None = None
        self._lock_key = _new_lock_key()
        self._gate = Gate(timeout, in_child=self._disown)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._target)!r})"

    def _live_link(self) -> Link:
        with self._gate:
            if self._link is not None and self._link.is_lost():
                self._unlink()
            if self._link is None:
                # The same key as before a restart, so that calls in flight count as alive again.
                self._link = self._target.connect(self._lock_key)
                self._if_forgotten = weakref.finalize(self, self._link.close_in_background)
                self._if_forgotten.atexit = False  # a write may still be finishing then
            return self._link

    def _take_link(self) -> Link | None:
        link, self._link = self._link, None
        if link:
            self._if_forgotten.detach()
        return link

    def _unlink(self) -> None:
        if link := self._take_link():
            link.close()

    @contextmanager
    def _session(self) -> Iterator[Session]:
        while True:
            link = self._live_link()
            if (session := link.borrow()) is not None:
                break
        try:
            yield session
        finally:
            link.give_back(session)

    def owner(self) -> str:
        return f"{self._guarded(self._live_link).lock_key:016x}"

    def is_alive(self, owner: str) -> bool:
        if not _OWNER_NAME.fullmatch(owner):
            return False
        return bool(self._fetch(_LOCK_IS_HELD, divmod(int(owner, 16), 2**32)))

    def close(self) -> None:
        with self._gate:
            self._lock_key = _new_lock_key()
            self._unlink()

    def _disown(self) -> None:
        self._lock_key = _new_lock_key()
        if link := self._take_link():
            link.abandon()
