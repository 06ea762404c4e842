"""Reading and naming rows, for the ledger, runs and sessions alike."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import attrs
import msgspec

from surefoot.errors import StoreUnreadableError
from surefoot.stores.backend import Backend, Change, Row

T = TypeVar("T")
_PAGE = 200


def encode(value: Any, *, order: Any = None) -> bytes:
    """JSON. A lone surrogate, which UTF-8 cannot hold, becomes a question mark."""
    try:
        return msgspec.json.encode(value, order=order)
    except UnicodeEncodeError:
        return msgspec.json.encode(_without_surrogates(value), order=order)


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    elif attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    return list(map(_without_surrogates, value)) if isinstance(value, list | tuple) else value


def decode(data: bytes, kind: type[T]) -> T:
    """A stored record."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        pass
    raise StoreUnreadableError(detail=f"a stored {kind.__name__} is damaged")


def digest(*parts: Any) -> str:
    """A short name for any JSON data, whatever the order of its keys."""
    return hashlib.sha256(encode(parts, order="sorted")).hexdigest()[:40]


def rows(
    backend: Backend, kind: str, statuses: Sequence[str] | None = None, before: float | None = None
) -> Iterator[Row]:
    """Rows, newest first, fetched a page at a time."""
    position = None if before is None else (before, "")
    size = _PAGE
    while page := backend.scan(kind, statuses=statuses, before=position, limit=size):
        yield from page
        if len(page) < size:
            return
        position, size = (page[-1].updated, page[-1].key), min(size * 2, 16 * _PAGE)


def removal(row: Row) -> Change:
    """Delete `row`, unless it has changed since it was read."""
    return Change(msgspec.structs.replace(row, revision=row.revision + 1), delete=True)
