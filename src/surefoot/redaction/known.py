"""The values that are known to be secret, in each spelling, and masking them in text."""

from __future__ import annotations

import json
import os
import threading
import weakref
from collections import OrderedDict
from urllib.parse import quote, quote_plus

REDACTED = "[redacted]"
SHORTEST_KEY = 8  # anything shorter is a local server's placeholder, such as "ollama"
_MOST_RECENT = 512
_MOST_SEARCHED = 24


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
    """`text` as it may go to a model: masked, and without half characters."""
    return whole_characters(mask_text(text))


def whole_characters(text: str) -> str:
    """`text` with U+FFFD in place of any lone surrogate, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def holds_secret(data: bytes) -> bool:
    """Whether a known secret value occurs in this JSON."""
    text = data.decode(errors="replace")
    return any(map(text.__contains__, _index.suspects(text)))
