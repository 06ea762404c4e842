"""Copies of any data, without its secrets."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from surefoot.redaction.known import REDACTED, mask_text
from surefoot.redaction.text import describe, is_secret_name, redact_text

_DEEPEST = 100  # keeps the copy within reach of json, repr and pickle


_Seen = dict[int, tuple[Any, Any]]


def _copy(value: Any, strict: bool, seen: _Seen, depth: int) -> Any:
    kind = type(value)
    if issubclass(kind, str):
        return (redact_text if strict else mask_text)(str.__str__(value))
    if value is None or kind in (int, float, bool):
        return value
    if id(value) in seen:
        return seen[id(value)][1]
    if depth > _DEEPEST:
        return "[too deep]"
    # Holding the value stops its id from being reused by a later temporary.
    seen[id(value)] = (value, "[cycle]")
    try:
        copied = _copy_object(value, strict, seen, depth + 1)
    except Exception:  # it cannot be iterated, or another thread changed it meanwhile
        copied = f"<{kind.__name__}>"
    seen[id(value)] = (value, copied)
    return copied


def _copy_object(value: Any, strict: bool, seen: _Seen, depth: int) -> Any:
    if isinstance(value, Mapping):
        copied = {}
        for key, item in value.items():
            name = key.decode(errors="replace") if type(key) is bytes else describe(key, str)
            hidden = strict and item is not None and is_secret_name(name[-32:])
            plain_key = key if isinstance(key, str | int | float | None) else describe(key)
            copied[_copy(plain_key, strict, seen, depth)] = (
                REDACTED if hidden else _copy(item, strict, seen, depth)
            )
        return copied
    if isinstance(value, list | tuple | set | frozenset):
        items = [_copy(item, strict, seen, depth) for item in value]
        if type(value) in (tuple, set, frozenset):
            with suppress(TypeError):
                return type(value)(items)
        return items
    if isinstance(value, int | float):
        return int.__int__(value) if isinstance(value, int) else float.__float__(value)
    shown = describe(value)
    cleaned = _copy(shown, strict, seen, depth)
    # Only an immutable value with nothing behind its repr may be passed on as it is.
    plain = type(value).__module__ in ("datetime", "decimal", "uuid", "fractions")
    return value if cleaned == shown and (plain or type(value) is bytes) else cleaned


def mask(value: Any) -> Any:
    """A copy of `value` without known secret values."""
    return _copy(value, False, {}, 0)


def redact(value: Any) -> Any:
    """A copy of `value` that is safe to log.

    Secrets become `[redacted]`, by known value, key shape and field name. Cycles and nesting
    past 100 levels are cut, and other objects are replaced by their redacted `repr`.
    """
    return _copy(value, True, {}, 0)
