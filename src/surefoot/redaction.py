"""Keeping secrets out of everything that leaves the SDK.

`mask` removes only values known to be secret, so data bound for a model stays whole. `redact`
also goes by key shape and field name, and is for errors, logs and traces.
"""

from __future__ import annotations

import json
import re
import traceback
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote

REDACTED = "[redacted]"
SHORTEST_KEY = 8  # anything shorter is a local server's placeholder, such as "ollama"
_MOST_RECENT = 512
_DEEPEST = 100  # keeps the copy within reach of json, repr and pickle
_LONGEST_CHAIN = 16

_SECRET_NAME = (
    r"(?:(?:api|access|secret|private|signing|subscription)[-_ ]?key|secret|pass(?:word|wd|phrase)"
    r"|(?:access|refresh|id|auth|api|session|bearer|security|bot)[-_ ]?token"
    r"|authorization|credentials?|cookie)"
)


class _KnownSecrets:
    """Keys of living owners, and a bounded number of recently used values.

    Each step is one dict operation, so threads, finalizers and `fork` need no lock.
    """

    def __init__(self) -> None:
        self.owned: dict[int, tuple[str, ...]] = {}
        self.recent: OrderedDict[str, tuple[str, ...]] = OrderedDict()
        self.version = object()
        self.cached: tuple[object, tuple[str, ...]] = (self.version, ())

    def spellings(self) -> tuple[str, ...]:
        version = self.version
        if self.cached[0] is not version:
            groups = (*self.owned.copy().values(), *dict.copy(self.recent).values())
            # Longest first, or a secret that holds another would be left half masked.
            unique = sorted({each for group in groups for each in group}, key=len, reverse=True)
            self.cached = (version, tuple(unique))
        return self.cached[1]


_known = _KnownSecrets()


def remember_secret(value: str, *, owner: object = None, shortest: int = SHORTEST_KEY) -> None:
    """Mask `value` from now on: while `owner` lives, and while it is among the recent ones."""
    value = value.strip()
    if len(value) < shortest:
        return None
    if owner is None and value in _known.recent:
        with suppress(KeyError):
            return _known.recent.move_to_end(value)
    spellings = (
        value,
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        repr(value)[1:-1],
        quote(value, safe="", errors="replace"),
        quote(value, errors="replace"),
    )
    _known.recent[value] = spellings
    if owner is not None:
        _known.owned[id(spellings)] = spellings
        weakref.finalize(owner, _known.owned.pop, id(spellings), None).atexit = False
    while len(_known.recent) > _MOST_RECENT:
        _known.recent.popitem(last=False)
    _known.version = object()
    return None


def mask_text(text: str) -> str:
    """Replace every known secret value in `text`."""
    for secret in _known.spellings():
        if secret in text:
            text = text.replace(secret, REDACTED)
    return text


def sendable(text: str) -> str:
    """`text` as it may go to a model: masked, and without half characters, which UTF-8 lacks."""
    text = mask_text(text)
    return text if text.isascii() else text.encode(errors="replace").decode()


def holds_secret(data: bytes) -> bool:
    """Whether a known secret value occurs in this JSON."""
    return any(secret.encode(errors="replace") in data for secret in _known.spellings())


@cache
def _secret_shapes() -> re.Pattern[str]:
    # Lookbehinds and possessive repeats keep every branch linear on hostile text.
    return re.compile(
        r"(?<![\w-])(?:sk-[\w-]{16,}+|(?:gsk_|xai-|hf_|gh[pousr]_|github_pat_)\w{20,}+"
        r"|AIza[\w-]{35,}+|AQ\.[\w-]{20,}+|AKIA[0-9A-Z]{16}|xox[abprs]-[\w-]{10,}+"
        r"|[sr]k_(?:live|test)_\w{10,}+|eyJ[\w-]{8,}+\.[\w-]++\.[\w-]*+)"
        r"|(\b(?:[Bb]earer|Basic) )(?![a-z]{1,19}\b)[\w.~+/=-]{8,}+"
        r"|(://[^\s/:@]*+:)[^\s/@]++(?=@)"
        r"|([?&](?:key|token|sig|signature)=)[^\s&\"']++"
        rf"|((?i:{_SECRET_NAME})(?:=[\"']?|[\"']: ?[\"']))(?!\[redacted)"
        r"(?![.:!?`]++(?:\s|$))"
        r"(?:(?<=\")[^\"\n]++|(?<=')[^'\n]++|[^\s&\"',;)]++)"
    )


def redact_text(text: str) -> str:
    """Replace known secrets, and whatever is shaped or labelled like one."""
    return _secret_shapes().sub(
        lambda found: (found[found.lastindex] if found.lastindex else "") + REDACTED,
        mask_text(text),
    )


@lru_cache(maxsize=512)
def _is_secret_name(name_ending: str) -> bool:
    return re.search(rf"(?i)(?:{_SECRET_NAME}|^token|^auth)$", name_ending) is not None


def describe(value: object, show: Callable[[object], str] = repr) -> str:
    """`show(value)`, or its type's name if that raises."""
    try:
        return show(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _copy(value: Any, strict: bool, seen: dict[int, tuple[Any, Any]], depth: int) -> Any:
    clean = redact_text if strict else mask_text
    if isinstance(value, str):
        return clean(value)
    if value is None or isinstance(value, int | float):
        return value
    if id(value) in seen:
        return seen[id(value)][1]
    if depth > _DEEPEST:
        return "[too deep]"
    # Holding the value stops its id from being reused by a later temporary.
    seen[id(value)] = (value, "[cycle]")
    copied: Any
    if isinstance(value, Mapping):
        copied = {}
        for key, item in value.items():
            hidden = strict and item is not None and _is_secret_name(describe(key, str)[-32:])
            plain_key = key if isinstance(key, str | int | float | None) else describe(key)
            copied[_copy(plain_key, strict, seen, depth)] = (
                REDACTED if hidden else _copy(item, strict, seen, depth + 1)
            )
    elif isinstance(value, list | tuple | set | frozenset):
        items = [_copy(item, strict, seen, depth + 1) for item in value]
        copied = items
        if type(value) in (tuple, set, frozenset):
            with suppress(TypeError):
                copied = type(value)(items)
    else:
        shown = describe(value)
        if (cleaned := clean(shown)) != shown:
            copied = cleaned
        else:
            # Only an immutable value with nothing behind its repr may be passed on as it is.
            plain = type(value).__module__ in ("datetime", "decimal", "uuid", "fractions")
            copied = value if plain or type(value) is bytes else shown
    seen[id(value)] = (value, copied)
    return copied


def mask(value: Any) -> Any:
    """A copy of `value` without known secret values."""
    return _copy(value, False, {}, 0)


def redact(value: Any) -> Any:
    """A copy of `value` that is safe to log.

    Secrets become `[redacted]`, by known value, key shape and field name. Cycles and nesting
    past 100 levels are cut, and other objects are replaced by their redacted `repr`.
    """
    return _copy(value, True, {}, 0)


def redact_headers(headers: Mapping[str, str] | Iterable[tuple[str, str]]) -> dict[str, str]:
    """A copy of HTTP `headers` that is safe to log."""
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    return {name: REDACTED if is_secret_header(name) else redact(value) for name, value in pairs}


def is_secret_header(name: str) -> bool:
    """Whether a header of this name carries a credential."""
    name = describe(name, str).lower()
    return _is_secret_name(name[-32:]) or (
        name.endswith(("-key", "-token", "-auth", "-signature")) and "idempotency" not in name
    )


@lru_cache(maxsize=128)
def _stand_in(module: str, name: str) -> type[Exception]:
    return type(name, (Exception,), {"__module__": module})


def redacted_copy(error: BaseException, _depth: int = 0) -> BaseException:
    """A stand-in for a foreign exception: its name, redacted text and traceback, and no locals."""
    kind = type(error)
    text = redact_text(describe(error, str))
    copy: BaseException = _stand_in(kind.__module__, kind.__name__)(text)
    if kind.__module__ == "builtins":
        with suppress(TypeError):  # a few builtins need more than a message
            copy = kind(text)
    notes = [describe(note, str) for note in getattr(error, "__notes__", ())]
    if error.__traceback__:
        notes.append("".join(traceback.format_tb(error.__traceback__, -20)).rstrip())
    for note in notes:
        copy.add_note(redact_text(note))
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if earlier is not None and _depth < _LONGEST_CHAIN:
        copy.__cause__ = redacted_copy(earlier, _depth + 1)
    return copy
