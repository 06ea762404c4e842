"""A store in one SQLite file, for the processes of one host."""

from __future__ import annotations

import os
import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from surefoot.errors import AgentError, StoreUnavailableError, StoreUnreadableError
from surefoot.errors.options import bad_option
from surefoot.stores.gate import Gate
from surefoot.stores.sql import SQLStore, Statement, check_format, checked_timeout

_OWNER_NAME = re.compile(r"[0-9a-f]{32}")
_creating = threading.Lock()
_inherited: list[_Connection] = []


class _Connection(sqlite3.Connection):
    text, blob, begin = "TEXT", "BLOB", "BEGIN IMMEDIATE"

    def __init__(self, path: Path, timeout: float) -> None:
        # Never let SQLite create a file: it would be readable by all.
        name = f"{path.as_uri()}?mode=rw"
        super().__init__(
            name, uri=True, timeout=timeout, isolation_level=None, check_same_thread=False
        )

    def __del__(self) -> None:
        """Close without the `ResourceWarning` of Python 3.13."""
        with suppress(sqlite3.ProgrammingError):  # it never opened
            self.close()

    def fetch(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self.execute(sql, parameters).fetchall()

    def run(self, statements: Sequence[Statement]) -> list[int]:
        return [self.execute(*statement).rowcount for statement in statements]

    def tables(self) -> set[str]:
        return {name for (name,) in self.fetch("SELECT tbl_name FROM sqlite_master")}

    def begin_alone(self) -> None:
        self.execute(self.begin)


def _create_private(path: Path) -> None:
    # Closing any descriptor of a file drops all of this process's locks on it. So an existing
    # file is never opened here, and no other store may reach a new one before it is closed.
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _result_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_locked(path: Path) -> bool:
    try:
        with closing(_Connection(path, timeout=0)) as probe:
            probe.tables()
    except sqlite3.Error as error:
        if _result_code(error) == sqlite3.SQLITE_BUSY:
            return True
        with suppress(FileNotFoundError):
            path.stat()
            raise
    return False


class _Owner:
    """An empty database that stays locked for as long as this object and its process live.

    SQLite's own locks work on every platform and between the stores of one process, and a forked
    child does not inherit them.
    """

    def __init__(self, folder: Path, timeout: float) -> None:
        self.name = os.urandom(16).hex()
        self.path = folder / self.name
        _create_private(self.path)
        self.lock = _Connection(self.path, timeout)
        self.lock.executescript("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE")


class SQLiteStore(SQLStore):
    """A durable store in the file at `path`, which any process on this host may share.

    The file is created if need be, readable by its owner only. `timeout` bounds each wait for
    another writer, in seconds.
    """

    _driver_errors = (sqlite3.Error, OSError)

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 10.0) -> None:
        name = os.fspath(path) if isinstance(path, os.PathLike) else path
        if (
            not isinstance(name, str)
            or name.strip() in ("", ":memory:")
            or name.startswith(("file:", "sqlite:"))
            or "\0" in name
        ):
            raise bad_option("path", "the path of a file; for a store in memory use MemoryStore()")
        # Resolved, so that every spelling of the path finds the same owners, even after `chdir`.
        self._path = Path(os.path.realpath(os.path.expanduser(name)))
        self._owners = Path(f"{self._path}-owners")
        self._timeout = checked_timeout(timeout)
        self._connection: _Connection | None = None
        self._owner: _Owner | None = None
        # A child that inherits an open connection believes it holds the parent's locks, even on
        # connections it opens later, and can lose its writes.
        self._gate = Gate(timeout, before_fork=self._disconnect, in_child=self._disown)
        self._with_session(lambda _: None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._path)!r})"

    def _explain(self, error: Exception) -> AgentError:
        damaged = _result_code(error) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)
        detail = f"{getattr(error, 'strerror', None) or error} ({self._path})"
        return (StoreUnreadableError if damaged else StoreUnavailableError)(detail=detail)

    @contextmanager
    def _session(self) -> Iterator[_Connection]:
        with self._gate:
            _drop_inherited()
            connection = self._connection = self._connection or self._connect()
            try:
                yield connection
            finally:
                if connection.in_transaction:
                    connection.rollback()

    def _connect(self) -> _Connection:
        _create_private(self._path)
        if self._path.is_file() and not self._path.stat().st_size:
            self._path.chmod(0o600)  # made by `touch`; SQLite gives side files the same mode
        connection = _Connection(self._path, self._timeout)
        try:
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            check_format(connection)
            self._use_write_ahead_log(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _use_write_ahead_log(self, connection: _Connection) -> None:
        deadline = monotonic() + self._timeout
        while True:
            try:
                connection.fetch("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                # This statement upgrades a read lock, for which SQLite does not wait by itself.
                if _result_code(error) != sqlite3.SQLITE_BUSY or monotonic() > deadline:
                    raise
            sleep(0.005)

    def owner(self) -> str:
        return (self._owner or self._guarded(self._become_owner)).name

    def _become_owner(self) -> _Owner:
        with self._session() as connection:
            if self._owner is None:
                # Alone, or another's sweep could remove the new file before it is locked.
                connection.begin_alone()
                self._owners.mkdir(mode=0o700, exist_ok=True)
                for path in self._owners.iterdir():
                    if _OWNER_NAME.fullmatch(path.name) and not _is_locked(path):
                        _tidy_away(path)
                self._owner = _Owner(self._owners, self._timeout)
            return self._owner

    def is_alive(self, owner: str) -> bool:
        if not _OWNER_NAME.fullmatch(owner):
            return False
        with self._gate:
            _drop_inherited()
            return self._guarded(lambda: _is_locked(self._owners / owner))

    def close(self) -> None:
        with self._gate:
            owner, self._owner = self._owner, None
            if owner:
                owner.lock.close()
                _tidy_away(owner.path)
            self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _disown(self) -> None:
        # Not closed yet: a child that never uses a store should not have to enter SQLite.
        if self._owner:
            _inherited.append(self._owner.lock)
        self._owner = None


def _drop_inherited() -> None:
    """Make SQLite forget the parent's owner locks, or it would report them held for ever."""
    if _inherited:
        with _creating:
            for lock in _inherited:
                lock.close()
            _inherited.clear()


def _tidy_away(path: Path) -> None:
    with suppress(OSError):  # unlocked, it means the same as absent, and the next sweep retries
        path.unlink()
