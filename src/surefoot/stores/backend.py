"""All that a database must offer: rows that change by compare-and-swap, each with a log.

The ledger, runs and sessions are written once on top of this. Every method blocks, is safe to
call from any thread and after `fork`, and reports a failure as an `AgentError`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum

import msgspec

FORMAT_VERSION = 1


class Worth(IntEnum):
    """What a full memory store may drop, lowest first. Databases drop nothing."""

    AUDIT = 0
    RESTARTABLE = 1
    UNFINISHED = 2
    PINNED = 3


class Row(msgspec.Struct, frozen=True, gc=False):
    """One record, found by `kind` and `key`."""

    kind: str
    key: str
    """Printable ASCII, at most 200 characters."""
    revision: int
    """1 when created, and one more with each write."""
    status: str
    updated: float
    """Seconds since the epoch."""
    body: bytes
    """JSON."""


class Change(msgspec.Struct, frozen=True, gc=False):
    """Write `row`, if the stored one is at `row.revision - 1` (absent, for revision 1)."""

    row: Row
    worth: Worth = Worth.AUDIT
    append: Sequence[bytes] = ()
    """JSON entries for the end of the row's log."""
    clear_log: bool = False
    """Empty the log before appending."""
    delete: bool = False
    """Remove the row and its log instead, under the same condition."""


class Backend(ABC):
    """The storage under a `Store`."""

    durable: bool = True
    """Whether it outlives the process. If not, its methods never wait."""

    @abstractmethod
    def read(self, kind: str, key: str) -> Row | None:
        """The row, if there is one."""

    @abstractmethod
    def read_log(self, kind: str, key: str) -> list[bytes]:
        """The row's log entries, oldest first."""

    @abstractmethod
    def write(self, *changes: Change) -> bool:
        """Make all changes durably, or none: `False` if any row's revision was not as expected."""

    @abstractmethod
    def scan(
        self,
        kind: str,
        *,
        statuses: Sequence[str] | None = None,
        before: tuple[float, str] | None = None,
        limit: int,
    ) -> list[Row]:
        """Rows by `(updated, key)`, newest first, and only those strictly below `before`."""

    @abstractmethod
    def owner(self) -> str:
        """A name for this store object in this process, which `is_alive` until closed or dead."""

    @abstractmethod
    def is_alive(self, owner: str) -> bool:
        """Whether that owner may still be working. It turns false as soon as its process dies."""

    @abstractmethod
    def close(self) -> None:
        """Free connections. Using the store again reopens them."""
