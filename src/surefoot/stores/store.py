"""What a host can do with any store: read the audit trail, and prune it."""

from __future__ import annotations

from functools import cached_property
from itertools import islice, takewhile
from time import time
from typing import Self
from weakref import WeakSet

from surefoot.errors.options import bad_option
from surefoot.stores import runs
from surefoot.stores.backend import Backend
from surefoot.stores.ledger import HELD, WAITING, Ledger, Operation, key_name
from surefoot.stores.records import removal, rows


class Store(Backend):
    """A ledger, stopped runs and sessions. Its methods block, and are safe on any thread."""

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self)

    @cached_property
    def _clients(self) -> WeakSet[object]:
        return WeakSet()

    def _release(self, client: object) -> None:
        """Close, unless another client still uses this store."""
        self._clients.discard(client)
        if not self._clients:
            self._ledger.backlog.stop_retrying()
            self.close()

    def operations(
        self,
        *,
        principal: str | None = None,
        run_id: str | None = None,
        tool_id: str | None = None,
        since: float = 0.0,
        before: float | None = None,
        limit: int | None = 100,
    ) -> list[Operation]:
        """The audit trail, most recently changed first. Times are seconds since the epoch."""
        if limit is not None and (type(limit) is not int or limit < 0):
            raise bad_option("limit", "a whole number, or None")
        for name, moment in (("since", since), ("before", before or 0)):
            if not isinstance(moment, int | float):
                raise bad_option(name, "seconds since the epoch")
        self._ledger.backlog.catch_up()
        recent = takewhile(lambda row: row.updated >= since, rows(self, "operation", None, before))
        matching = (
            each
            for each in map(self._ledger.current, recent)
            if principal in (None, each.principal)
            and run_id in (None, each.run_id)
            and tool_id in (None, each.tool_id)
        )
        return list(islice(matching, limit))

    def prune(self, *, older_than: float, stopped_runs: bool = False) -> int:
        """Delete what was settled more than `older_than` seconds ago; return how many operations.

        Their idempotency keys become free. Unresolved and waiting operations and sessions stay.
        So do stopped runs and their operations, unless `stopped_runs` gives those runs up.
        """
        if not isinstance(older_than, int | float) or not older_than >= 0:
            raise bad_option("older_than", "a number of seconds, 0 or more")
        cutoff = time() - older_than
        runs.prune(self, cutoff, stopped_runs)
        deleted = 0
        for row in rows(self, "operation", ("settled", "waiting"), cutoff):
            operation = self._ledger.current(row)
            # Without its record, a resumed run would take the call for one that never ran.
            if operation.status in HELD + WAITING or runs.is_unfinished(self, operation.run_id):
                continue
            changes = [removal(row)]
            if operation.idempotency_key is not None:
                key = self.read("key", key_name(operation.principal, operation.idempotency_key))
                if key is not None and row.key.encode() in key.body:
                    changes.append(removal(key))
            deleted += self.write(*changes)
        return deleted

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
