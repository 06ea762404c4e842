"""Where the ledger, stopped runs and sessions are kept."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from surefoot.stores.ledger import Operation
from surefoot.stores.memory import MemoryStore
from surefoot.stores.store import Store

__all__ = ["MemoryStore", "Operation", "PostgresStore", "SQLiteStore", "Store"]

if TYPE_CHECKING:
    from surefoot.stores.postgres import PostgresStore
    from surefoot.stores.sqlite import SQLiteStore
else:

    def __getattr__(name: str) -> object:
        module = {"SQLiteStore": "sqlite", "PostgresStore": "postgres"}.get(name)
        if module is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{module}"), name)
