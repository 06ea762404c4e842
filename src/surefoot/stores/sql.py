"""The tables and every statement on them, once for SQLite and PostgreSQL.

A write first swaps its rows, in key order so that two writers cannot deadlock. Only if every swap
hit does it touch the logs and commit. So a row's lock guards its log too, and `False` always
means that no commit was sent.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from surefoot.errors import AgentError, StoreUnavailableError, StoreUnreadableError
from surefoot.errors.options import bad_option
from surefoot.redaction import redacted_copy
from surefoot.stores.backend import FORMAT_VERSION, Change, Row
from surefoot.stores.store import Store

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]

TABLES = ("surefoot_format", "surefoot_rows", "surefoot_log")
_LONGEST_TIMEOUT = 86_400
_MOST_ROWS = 2**63 - 1

_SCHEMA = (
    "CREATE TABLE surefoot_format (version INTEGER NOT NULL)",
    f"INSERT INTO surefoot_format VALUES ({FORMAT_VERSION})",
    """CREATE TABLE surefoot_rows (
        kind {text} NOT NULL, key {text} NOT NULL, revision BIGINT NOT NULL,
        status {text} NOT NULL, updated DOUBLE PRECISION NOT NULL, body {blob} NOT NULL,
        PRIMARY KEY (kind, key))""",
    "CREATE INDEX surefoot_rows_by_time ON surefoot_rows (kind, updated, key)",
    "CREATE INDEX surefoot_rows_by_status ON surefoot_rows (kind, status, updated, key)",
    # Numbering entries by the revision that added them lets an append ignore the earlier ones.
    """CREATE TABLE surefoot_log (
        kind {text} NOT NULL, key {text} NOT NULL, revision BIGINT NOT NULL,
        place INTEGER NOT NULL, entry {blob} NOT NULL,
        PRIMARY KEY (kind, key, revision, place))""",
)
_SELECT = "SELECT kind, key, revision, status, updated, body FROM surefoot_rows"
_NEWEST = "ORDER BY updated DESC, key DESC LIMIT ?"
_THIS = "WHERE kind = ? AND key = ?"


class Session(Protocol):
    """One connection, in autocommit mode, lent to one thread. Parameters are marked `?`."""

    text: str
    """The column type for text that sorts by its bytes."""
    blob: str
    begin: str
    """Starts a transaction that will write."""

    def fetch(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """The rows of a query."""

    def run(self, statements: Sequence[Statement]) -> list[int]:
        """Send the statements together, and count the rows that each changed."""

    def tables(self) -> set[str]:
        """The tables that stand where the store's belong."""

    def begin_alone(self) -> None:
        """Start a transaction, after any other that began this way has ended."""


def checked_timeout(timeout: float) -> float:
    if type(timeout) not in (int, float) or not 0 < timeout <= _LONGEST_TIMEOUT:
        raise bad_option("timeout", f"a number of seconds above 0, up to {_LONGEST_TIMEOUT}")
    return timeout


def check_format(session: Session) -> None:
    """Refuse what is not ours to read, and lay out an empty database."""
    if not (tables := session.tables()):
        session.begin_alone()
        tables = session.tables()  # another process may have been first
        types = {"text": session.text, "blob": session.blob}
        schema = [] if tables else [(sql.format_map(types), ()) for sql in _SCHEMA]
        session.run([*schema, ("COMMIT", ())])
        tables = tables or set(TABLES)
    found = session.fetch("SELECT * FROM surefoot_format") if "surefoot_format" in tables else []
    if len(found) == 1 and type(found[0][0]) is int and found[0][0] != FORMAT_VERSION:
        raise StoreUnreadableError(
            detail=f"its format is version {found[0][0]}, and this release reads {FORMAT_VERSION}"
        )
    if found != [(FORMAT_VERSION,)] or not tables.issuperset(TABLES):
        raise StoreUnreadableError(detail="its tables are not those of a Surefoot store")


def _swap(row: Row) -> Statement:
    values = (row.revision, row.status, row.updated, row.body, row.kind, row.key)
    if row.revision == 1:
        return (
            "INSERT INTO surefoot_rows (revision, status, updated, body, kind, key)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            values,
        )
    return (
        "UPDATE surefoot_rows SET revision = ?, status = ?, updated = ?, body = ?"
        f" {_THIS} AND revision = ?",
        (*values, row.revision - 1),
    )


def _after_swap(change: Change) -> Iterator[Statement]:
    this = (change.row.kind, change.row.key)
    if change.delete or change.clear_log:
        yield f"DELETE FROM surefoot_log {_THIS}", this
    if change.delete:
        yield f"DELETE FROM surefoot_rows {_THIS}", this
        return
    for place, entry in enumerate(change.append):
        values = (*this, change.row.revision, place, entry)
        yield "INSERT INTO surefoot_log VALUES (?, ?, ?, ?, ?)", values


def _write(session: Session, swaps: list[Statement], rest: list[Statement]) -> bool:
    if len(swaps) == 1 and not rest:
        return session.run(swaps) == [1]
    swapped = all(session.run([(session.begin, ()), *swaps])[1:])
    session.run([*rest, ("COMMIT", ())] if swapped else [("ROLLBACK", ())])
    return swapped


def scan_query(
    kind: str, statuses: Sequence[str] | None, before: tuple[float, str] | None, limit: int
) -> Statement:
    below = "" if before is None else "AND (updated, key) < (?, ?)"
    bounds = (*(before or ()), min(limit, _MOST_ROWS))
    if statuses is None:
        return f"{_SELECT} WHERE kind = ? {below} {_NEWEST}", (kind, *bounds)
    # `status IN (...)` would sort every match. This walks the index once for each status.
    one = f"SELECT * FROM ({_SELECT} WHERE kind = ? AND status = ? {below} {_NEWEST}) AS newest"
    each = [(kind, status, *bounds) for status in set(statuses)]
    parameters = [value for values in each for value in values]
    return f"{' UNION ALL '.join([one] * len(each))} {_NEWEST}", (*parameters, bounds[-1])


class SQLStore(Store):
    """A store in a SQL database. A subclass supplies connections and liveness."""

    _driver_errors: tuple[type[Exception], ...]

    @abstractmethod
    def _session(self) -> AbstractContextManager[Session]:
        """Lend a connection, and undo any transaction that is left open on it."""

    def _explain(self, error: Exception) -> AgentError:
        return StoreUnavailableError(detail=str(error).strip() or type(error).__name__)

    def _guarded(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except self._driver_errors as error:
            failure, cause = self._explain(error), redacted_copy(error)
        raise failure from cause  # out here, so that the driver's own is not the `__context__`

    def _with_session(self, work: Callable[[Session], T]) -> T:
        def borrow() -> T:
            with self._session() as session:
                return work(session)

        return self._guarded(borrow)

    def _fetch(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        return self._with_session(lambda session: session.fetch(sql, parameters))

    def read(self, kind: str, key: str) -> Row | None:
        found = self._fetch(f"{_SELECT} {_THIS}", (kind, key))
        return Row(*found[0]) if found else None

    def read_log(self, kind: str, key: str) -> list[bytes]:
        sql = f"SELECT entry FROM surefoot_log {_THIS} ORDER BY revision, place"
        return [entry for (entry,) in self._fetch(sql, (kind, key))]

    def write(self, *changes: Change) -> bool:
        ordered = sorted(changes, key=lambda change: (change.row.kind, change.row.key))
        swaps = [_swap(change.row) for change in ordered]
        rest = [statement for change in ordered for statement in _after_swap(change)]
        return self._with_session(lambda session: _write(session, swaps, rest))

    def scan(
        self,
        kind: str,
        *,
        statuses: Sequence[str] | None = None,
        before: tuple[float, str] | None = None,
        limit: int,
    ) -> list[Row]:
        if statuses is not None and not statuses:
            return []
        return [Row(*found) for found in self._fetch(*scan_query(kind, statuses, before, limit))]
