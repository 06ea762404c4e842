"""Ranking a catalogue of tools against a request."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

Embedder: TypeAlias = Callable[[list[str]], Iterable[Iterable[float]]]


class Described(Protocol):
    """What the ranking reads of a tool."""

    @property
    def id(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def schema(self) -> Mapping[str, Any]: ...


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


class Ranking:
    """An index over a fixed list of tools."""

    def __init__(self, tools: Sequence[Described], embedder: Embedder | None = None) -> None:
        self._words = [_words(f"{tool.id} {tool.description}") for tool in tools]

    def top(
        self, request: str, limit: int, among: Container[int] | None = None
    ) -> list[tuple[int, float]]:
        """Up to `limit` pairs of a tool's index and its score, best first."""
        asked = _words(request)
        scored = [
            (index, float(len(asked & words)))
            for index, words in enumerate(self._words)
            if asked & words and (among is None or index in among)
        ]
        return sorted(scored, key=lambda pair: -pair[1])[:limit]
