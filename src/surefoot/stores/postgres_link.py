"""A `PostgresStore`'s connections: a pool, and one session that holds the owner's lock.

When that session is lost the whole link is replaced. So a restarted server is used again at once
and a refusal is reported in the server's words, where the pool alone would back off and time out.
"""

from __future__ import annotations

import math
import os
import re
import socket
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from time import monotonic
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolClosed

from surefoot.errors.options import bad_option
from surefoot.runtime.threads import alarms
from surefoot.stores.sql import TABLES, Statement, check_format

ERRORS = (psycopg.Error, OSError, UnicodeError)  # the last for a host name that IDNA refuses
_CREATION_LOCK = int.from_bytes(b"surefoot")
_GRACE = 1.0  # lets the server's own timeout speak first
_SECRETS = ("password", "sslpassword")
# libpq would take the rest of such a password for a host or database, and quote it in errors.
_UNESCAPED_PASSWORD = re.compile(r"postgres(?:ql)?://[^@/]*+[@/][^?@]*+@")

# Each end gives up on a vanished other after 25 seconds.
_CLIENT_DEFAULTS = {
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
    "fallback_application_name": "surefoot",
    "target_session_attrs": "read-write",  # a standby sees no owner's lock
}
_SERVER_SETTINGS = {
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "25000",
    "idle_session_timeout": "0",
    "default_transaction_isolation": "read committed",
    "synchronous_commit": "on",
}
# The join skips what an older server lacks. A durable synchronous_commit stays as it was chosen.
_APPLY_SETTINGS = """
    SELECT set_config(name, wanted, false)
    FROM unnest(?::text[], ?::text[]) AS ours (name, wanted) JOIN pg_settings USING (name)
    WHERE name <> 'synchronous_commit' OR setting = 'off'"""


class _Connection(psycopg.Connection[Any]):
    text, blob, begin = 'TEXT COLLATE "C"', "BYTEA", "BEGIN"
    patience: float

    def __del__(self, *_: object) -> None:
        """Close without a `ResourceWarning`."""

    @contextmanager
    def _bounded(self) -> Iterator[None]:
        """Give up on a frozen server, which neither its own timeout nor a keepalive would end."""
        deadline = monotonic() + self.patience
        alarms.set(self._hang_up, deadline)
        try:
            yield
        except psycopg.OperationalError as error:
            if monotonic() < deadline:
                raise
            raise psycopg.OperationalError("the server did not answer in time") from error
        finally:
            alarms.clear(self._hang_up)

    def _hang_up(self) -> None:
        with (
            suppress(psycopg.Error, OSError),
            socket.fromfd(self.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate,
        ):
            if not self.closed:  # or the number may have been another socket's by then
                duplicate.shutdown(socket.SHUT_RDWR)

    def is_lost(self) -> bool:
        """Whether the server has hung up on this idle connection. Costs no round trip."""
        with suppress(psycopg.OperationalError):
            self.pgconn.consume_input()  # its parting message
            self.pgconn.consume_input()  # the end of the stream
        return self.closed

    def _send(self, sql: str, parameters: Sequence[object]) -> psycopg.Cursor[Any]:
        # Binary, so that no server setting rounds a time.
        return self.execute(sql.replace("?", "%s").encode(), parameters, binary=True)

    def fetch(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._bounded():
            return self._send(sql, parameters).fetchall()

    def run(self, statements: Sequence[Statement]) -> list[int]:
        with self._bounded(), self.pipeline() if len(statements) > 1 else nullcontext():
            cursors = [self._send(*statement) for statement in statements]
        return [cursor.rowcount for cursor in cursors]

    def tables(self) -> set[str]:
        sql = """SELECT tablename::text FROM pg_tables
            WHERE schemaname = ANY(current_schemas(false)) AND tablename = ANY(?)"""
        return {name for (name,) in self.fetch(sql, [list(TABLES)])}

    def begin_alone(self) -> None:
        self.run([(self.begin, ()), ("SELECT pg_advisory_xact_lock(?)", [_CREATION_LOCK])])


class _Pool(ConnectionPool[_Connection]):
    def __del__(self) -> None:
        """Do not join the threads: at exit, or in a forked child, they no longer run."""


class Target:
    """Where and how to connect."""

    def __init__(self, conninfo: str, max_connections: int, timeout: float) -> None:
        given = None
        text = conninfo.strip() if isinstance(conninfo, str) else ""
        if text and "\0" not in text and not _UNESCAPED_PASSWORD.match(text):
            with suppress(psycopg.Error, UnicodeError):  # their messages quote the password
                given = conninfo_to_dict(text)
        if given is None:
            raise bad_option(
                "conninfo",
                "a postgresql:// URL (with @, / and % in a password written as %40, %2F and %25)"
                " or a string of key=value settings",
            )
        self._given = given
        self.max_connections, self.timeout = max_connections, timeout
        self.options: dict[str, Any] = {
            **_CLIENT_DEFAULTS,
            "connect_timeout": math.ceil(timeout),
            **given,
            "client_encoding": "utf8",
            "autocommit": True,
        }

    def __str__(self) -> str:
        shown = ("host", "port", "dbname", "user", "service")
        return make_conninfo("", **{name: self._given.get(name) for name in shown})

    def secrets(self) -> list[str]:
        return [str(self._given[name]) for name in _SECRETS if name in self._given]

    def connect(self, lock_key: int) -> Link:
        return Link(self, lock_key)


class Link:
    """Open connections, and the advisory lock `lock_key` for as long as they last."""

    def __init__(self, target: Target, lock_key: int) -> None:
        self.lock_key = lock_key
        self._timeout = target.timeout
        self._connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
        self._holder = _Connection.connect(**target.options)
        try:
            self._configure(self._holder)
            check_format(self._holder)
            # Shared, because the server may not yet have noticed that our last session is gone.
            self._holder.fetch("SELECT pg_advisory_lock_shared(?)::text", [lock_key])
            self._pool = _Pool(
                connection_class=_Connection,
                kwargs=target.options,
                configure=self._configure,
                min_size=1,
                max_size=target.max_connections,
                timeout=target.timeout,
                reconnect_timeout=target.timeout,
                num_workers=1,
                open=True,
            )
        except BaseException:
            self._holder.close()
            raise

    def _configure(self, connection: _Connection) -> None:
        self._connections.add(connection)
        connection.patience = self._timeout + _GRACE
        milliseconds = str(math.ceil(self._timeout * 1000))
        settings = {
            **_SERVER_SETTINGS,
            "statement_timeout": milliseconds,
            "idle_in_transaction_session_timeout": milliseconds,
        }
        connection.fetch(_APPLY_SETTINGS, [list(settings), list(settings.values())])

    def is_lost(self) -> bool:
        return self._holder.is_lost()

    def borrow(self) -> _Connection | None:
        """A connection, or `None` to ask again: it was dead, or the link was closed just now."""
        with suppress(PoolClosed):
            connection = self._pool.getconn()
            if not connection.is_lost():
                return connection
            self._pool.putconn(connection)
        return None

    def give_back(self, connection: _Connection) -> None:
        if connection.pgconn.transaction_status != TransactionStatus.IDLE:
            connection.close()  # the server rolls back, and the pool opens another
        self._pool.putconn(connection)

    def close(self) -> None:
        if not self.is_lost():
            # Hanging up frees the lock too, but only a moment after this method has returned.
            with suppress(psycopg.Error):
                self._holder.fetch("SELECT pg_advisory_unlock_shared(?)", [self.lock_key])
        self._holder.close()
        self._pool.close(timeout=_GRACE)

    def close_in_background(self) -> None:
        """For the garbage collector, which may run on a thread that holds the pool's lock."""
        with suppress(RuntimeError):  # no new threads at exit, which hangs up anyway
            threading.Thread(target=self.close, name="surefoot-store", daemon=True).start()

    def abandon(self) -> None:
        """In a forked child, let go of the parent's sockets without a word to the server."""
        with open(os.devnull, "rb") as nothing:
            for connection in self._connections:
                if not connection.closed:
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
