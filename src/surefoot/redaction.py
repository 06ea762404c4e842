"""Keeping secrets out of everything that leaves the SDK.

`mask` removes only values known to be secret, so data bound for a model stays whole. `redact`
also goes by key shape and field name, and is for errors, logs and traces.
"""

from __future__ import annotations

import builtins
import json
import os
import re
import threading
import traceback
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

REDACTED = "[redacted]"
SHORTEST_KEY = 8  # anything shorter is a local server's placeholder, such as "ollama"
_MOST_RECENT = 512
_MOST_SEARCHED = 24
_LONGEST_LINE = 600
_DEEPEST = 100  # keeps the copy within reach of json, repr and pickle
_MOST_LINKED = 32  # causes and group members copied with one exception

_SECRET_NAME = (
    r"(?:(?:api|access|secret|private|signing|subscription)[-_ ]?key|secret|pass(?:word|wd|phrase)"
    r"|(?:access|refresh|id|auth|api|session|bearer|security|bot)[-_ ]?token"
    r"|authorization|credentials?|cookie)"
)
# The last six letters of every `_SECRET_NAME`, as a lookbehind needs one width.
_NAME_ENDING = "(?i:...key|secret|ssword|passwd|phrase|.token|zation|ential|ntials|cookie)"


def _key_shape(start: str, rest: str) -> tuple[str, str, str]:
    literal = re.escape(start)
    return start, rf"{literal}(?<![\w-]{literal}){rest}", REDACTED


# What a text must hold, the pattern, and its replacement. Each pattern opens with a literal, which
# `re` finds quickly; lookbehinds and possessive repeats keep it linear on hostile text.
_SHAPES = (
    _key_shape("sk-", r"[\w-]{16,}+"),
    *(_key_shape(start, r"\w{20,}+") for start in ("gsk_", "xai-", "hf_", "github_pat_")),
    *(_key_shape(start, r"(?:live|test)_\w{10,}+") for start in ("sk_", "rk_")),
    _key_shape("gh", r"[pousr]_\w{20,}+"),
    _key_shape("AIza", r"[\w-]{35,}+"),
    _key_shape("AQ.", r"[\w-]{20,}+"),
    _key_shape("AKIA", r"[0-9A-Z]{16}"),
    _key_shape("xox", r"[abprs]-[\w-]{10,}+"),
    _key_shape("eyJ", r"[\w-]{8,}+\.[\w-]++\.[\w-]*+"),
    *(
        (word, rf"{word}(?<!\w{word})(?![a-z]{{1,19}}\b)[\w.~+/=-]{{8,}}+", word + REDACTED)
        for word in ("Bearer ", "bearer ", "Basic ")
    ),
    ("@", r"://([^\s/:@]*+:)[^\s/@]++(?=@)", rf"://\1{REDACTED}"),
    ("=", r"([?&](?:key|token|sig|signature)=)[^\s&\"']++", rf"\1{REDACTED}"),
)
# What stands between a name and its value, in `name=value` and in `"name": "value"`.
_SEPARATORS = (
    ("=", rf"=(?<={_NAME_ENDING}=)[\"']?"),
    (":", rf":(?<={_NAME_ENDING}[\"']:) ?[\"']"),
)
_LABEL = rf"(?i){_SECRET_NAME}[\"']?$"
_VALUE = (
    r"(?![.:!?`]++(?:\s|$))"  # the end of a sentence is no value
    r"(?:(?<=\")(?:\\.|[^\"\n])++|(?<=')(?:\\.|[^'\n])++|(?!\[redacted)[^\s&\"',;)]++)"
)
# C0 and C1 controls but tab and newline, line separators, and the marks that reorder text.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
_compiled = cache(re.compile)


class _Index:
    """The spellings of some secrets. It only grows, so searching it needs no lock.

    A few are simply searched for. The others are listed under each 8-letter piece of their last
    15 letters: wherever one stands in a text, one of those pieces starts at a multiple of 8.
    """

    def __init__(self) -> None:
        self.spellings: dict[str, set[str]] = {}
        self.searched: list[str] = []
        self.by_piece: dict[str, tuple[str, ...]] = {}

    def add(self, value: str, spellings: set[str]) -> None:
        for each in spellings:
            if len(self.searched) < _MOST_SEARCHED or len(each) < 15:
                self.searched = _longest_first([*self.searched, each])
                continue
            for piece in {each[-15:][at : at + 8] for at in range(8)}:
                self.by_piece[piece] = (*self.by_piece.get(piece, ()), each)
        self.spellings[value] = spellings

    def suspects(self, text: str) -> list[str]:
        """The spellings that may be in `text`."""
        if by_piece := self.by_piece:
            starts = range(0, len(text) - 7, 8)
            if pieces := {piece for at in starts if (piece := text[at : at + 8]) in by_piece}:
                listed = {each for piece in pieces for each in by_piece[piece]}
                return _longest_first([*self.searched, *listed])
        return self.searched


def _longest_first(spellings: list[str]) -> list[str]:
    """Or a secret that holds another would be left half masked."""
    return sorted(spellings, key=len, reverse=True)


_index = _Index()
_owned: dict[tuple[int, str], str] = {}
_recent: OrderedDict[str, None] = OrderedDict()
_remembering = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_remembering.acquire,
        after_in_parent=_remembering.release,
        after_in_child=_remembering._at_fork_reinit,  # type: ignore[attr-defined]
    )


def remember_secret(value: str, *, owner: object = None, shortest: int = SHORTEST_KEY) -> None:
    """Mask `value` from now on: while `owner` lives, and while it is among the recent ones."""
    value = value.strip()
    if len(value) < shortest:
        return
    with _remembering:
        _recent[value] = None
        _recent.move_to_end(value)
        if len(_recent) > _MOST_RECENT:
            _recent.popitem(last=False)
        if owner is not None and (claim := (id(owner), value)) not in _owned:
            _owned[claim] = value
            weakref.finalize(owner, _owned.pop, claim, None).atexit = False
        if value not in _index.spellings:
            _index.add(value, _spellings(value))
            if len(_index.spellings) > 2 * (len(_owned) + _MOST_RECENT):
                _forget_old_secrets()


def _forget_old_secrets() -> None:
    global _index
    fresh = _Index()
    for value in {*_owned.copy().values(), *_recent}:
        fresh.add(value, _index.spellings.get(value) or _spellings(value))
    _index = fresh


def remember_headers(headers: Mapping[str, str], *, owner: object) -> None:
    """Mask the credentials among these HTTP headers from now on."""
    for name, value in headers.items():
        if is_secret_header(name):
            remember_secret(value, owner=owner)
            remember_secret(value.partition(" ")[2], owner=owner)  # without "Bearer"


def _spellings(value: str) -> set[str]:
    if value.isascii() and value.replace("-", "").replace("_", "").isalnum():
        return {value}
    escaped = {value, json.dumps(value)[1:-1].replace("/", "\\/")}
    escaped.add(repr(value.encode(errors="replace"))[2:-1])
    for _ in range(3):  # such as a JSON body, in an exception's `repr`, in a JSON result
        escaped |= {spelling for each in escaped for spelling in _escaped(each)}
    return escaped | {
        quote(value, safe="", errors="replace"),
        quote(value, errors="replace"),
        quote_plus(value, errors="replace"),
    }


def _escaped(value: str) -> tuple[str, ...]:
    return (
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        repr(value)[1:-1],
        repr(value + '"')[1:-2],  # within a longer text, repr may choose the other quotes
    )


def mask_text(text: str) -> str:
    """Replace every known secret value in `text`."""
    if type(text) is not str:
        text = str.__str__(text)  # a subclass could do anything
    for secret in _index.suspects(text):
        if secret in text:
            text = text.replace(secret, REDACTED)
    return text


def sendable(text: str) -> str:
    """`text` as it may go to a model: masked, and without half characters, which UTF-8 lacks."""
    text = mask_text(text)
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def holds_secret(data: bytes) -> bool:
    """Whether a known secret value occurs in this JSON."""
    text = data.decode(errors="replace")
    return any(map(text.__contains__, _index.suspects(text)))


def redact_text(text: str) -> str:
    """Replace known secrets, and whatever is shaped or labelled like one."""
    text = mask_text(text)
    for clue, pattern, replacement in _SHAPES:
        if clue in text:
            text = _compiled(pattern).sub(replacement, text)
    for clue, separator in _SEPARATORS:
        if clue in text:
            text = REDACTED.join(_around_labelled_values(text, separator))
    return text


def _around_labelled_values(text: str, separator: str) -> Iterator[str]:
    done = 0
    for found in _compiled(separator).finditer(text):
        start = found.start()
        is_label = start >= done and _compiled(_LABEL).search(text, max(start - 20, 0), start)
        if is_label and (value := _compiled(_VALUE).match(text, found.end())):
            yield text[done : value.start()]
            done = value.end()
    yield text[done:]


def inert(text: str) -> str:
    """`text` with whatever could drive a terminal spelled out. Lines and tabs stay."""
    if text.isprintable():
        return text
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def loggable(value: object) -> str:
    """`str(value)`, redacted and inert."""
    return inert(redact_text(describe(value, str)))


def printable(text: str) -> str:
    """A server's words as one short line, with no secret and no control character."""
    # Masking comes before each cut, so that no cut leaves half a key.
    text = " ".join(mask_text(text)[: 8 * _LONGEST_LINE].split())
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    text = redact_text(text)
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"


@lru_cache(maxsize=512)
def _is_secret_name(name_ending: str) -> bool:
    return re.search(rf"(?i)(?:{_SECRET_NAME}|^token|^auth)$", name_ending) is not None


def describe(value: object, show: Callable[[object], str] = repr) -> str:
    """`show(value)`, or its type's name if that raises."""
    try:
        return str.__str__(show(value))  # a subclass of `str` could do anything
    except Exception:
        return f"<{type(value).__name__}>"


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
            hidden = strict and item is not None and _is_secret_name(name[-32:])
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


def earlier_error(error: BaseException) -> BaseException | None:
    """The exception that a traceback would show before this one."""
    if error.__cause__ is not None or error.__suppress_context__:
        return error.__cause__
    return error.__context__


def redacted_notes(error: BaseException) -> list[str]:
    """What `add_note` put on `error`, made safe to log."""
    notes = vars(error).get("__notes__")
    return list(map(loggable, notes)) if type(notes) is list else []


def redacted_copy(error: BaseException) -> BaseException:
    """A stand-in for a foreign exception: its name, redacted text and traceback, and no locals."""
    return _copy_error(error, set())


def _copy_error(error: BaseException, seen: set[int]) -> BaseException:
    def is_wanted(linked: BaseException) -> bool:
        return id(linked) not in seen and len(seen) < _MOST_LINKED

    seen.add(id(error))
    kind, module = type(error), describe(type(error).__module__, str)
    copy: BaseException
    if isinstance(error, BaseExceptionGroup) and (
        members := [_copy_error(each, seen) for each in error.exceptions if is_wanted(each)]
    ):
        copy = BaseExceptionGroup(loggable(error.message), members)
    else:
        text = loggable(error)
        copy = _stand_in(module, kind.__name__)(text)
        if getattr(builtins, kind.__name__, None) is kind:
            with suppress(TypeError):  # a few builtins need more than a message
                copy = kind(text)
    for note in redacted_notes(error):
        copy.add_note(note)
    if error.__traceback__:
        copy.add_note(redact_text("".join(traceback.format_tb(error.__traceback__, -20)).rstrip()))
    if (earlier := earlier_error(error)) is not None and is_wanted(earlier):
        copy.__cause__ = _copy_error(earlier, seen)
    return copy
