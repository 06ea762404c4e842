"""Collecting a catalogue's mistakes, so that one run reports them all."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

# A suggestion looks through every name, so without a cap the time would grow as a square.
_MOST_SUGGESTIONS = 50


class Place(NamedTuple):
    """A line and a column, both from 1."""

    line: int
    column: int


class Refusal(Exception):
    """The command cannot go on. Each argument is a line for the user."""


class Report:
    """The mistakes found in one file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._found: set[tuple[Place, str]] = set()

    def add(self, place: Place, text: str) -> None:
        """Note a mistake. One reached through several aliases is noted once."""
        self._found.add((place, text))

    def unknown(self, place: Place, text: str, word: str, known: Iterable[str]) -> None:
        """Note a word that is not among `known`, with the nearest or, if few, all of them."""
        if len(self._found) < _MOST_SUGGESTIONS:
            spellings = {each.lower(): each for each in known}
            if near := get_close_matches(word[:100].lower(), spellings, n=1):
                text += f'; did you mean "{spellings[near[0]]}"?'
            elif 0 < len(spellings) <= 20:
                text += f"; choose from {', '.join(spellings.values())}"
        self.add(place, text)

    def refusal(self) -> Refusal:
        """Every mistake so far, in the file's order."""
        return Refusal(
            *(
                f"{self._path}:{place.line}:{place.column}: error: {text}"
                for place, text in sorted(self._found)
            )
        )

    def raise_if_any(self) -> None:
        """Stop unless the file is clean."""
        if self._found:
            raise self.refusal()


def quoted(text: str) -> str:
    """A user's word as a message shows it."""
    return f'"{text}"' if len(text) <= 80 else f'"{text[:77]}..."'
