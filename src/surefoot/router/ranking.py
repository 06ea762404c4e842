"""Ranking a catalogue of tools against a request, by keywords and, given an embedder, meaning."""

from collections.abc import Container, Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import compress
from math import dist, sqrt
from typing import Any, Protocol

from surefoot.router.keywords import SCALE, KeywordIndex, ToolText
from surefoot.router.vectors import Embedder, VectorIndex
from surefoot.router.words import spell_out

__all__ = ["Described", "Embedder", "Ranking"]

# What a point of keyword score is worth, in standard deviations of similarity.
_KEYWORD_WEIGHT = 0.2
# Similarities closer together than this differ only by rounding.
_LEAST_SPREAD = 1e-4

# JSON Schema keywords that hold a schema or a list of them, and those that hold named schemas.
_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "then", "else"}
)
_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions"})


class Described(Protocol):
    """What the ranking reads of a tool."""

    @property
    def id(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def schema(self) -> Mapping[str, Any]: ...


class Ranking:
    """An index over a fixed list of tools. Any number of threads may use it at once."""

    def __init__(self, tools: Sequence[Described], embedder: Embedder | None = None) -> None:
        self._indexes = range(len(tools))
        texts = [
            ToolText(tool.id, tool.description, " ".join(_schema_texts(tool.schema)))
            for tool in tools
        ]
        self._keywords = KeywordIndex(texts)
        self._vectors = None
        if embedder is not None and tools:
            prose = [
                f"{spell_out(name)}: {description} {parameters}".strip()
                for name, description, parameters in texts
            ]
            self._vectors = VectorIndex(prose, embedder)

    def top(
        self, request: str, limit: int, among: Container[int] | None = None
    ) -> list[tuple[int, float]]:
        """Up to `limit` pairs of a tool's index and its score, best first, ties in tool order.

        Without an embedder, a tool that shares no term with the request is left out.
        """
        if not request.strip():
            return []
        scores: Sequence[float] = self._keywords.scores(request)
        candidates: Iterable[int] = self._indexes
        if self._vectors is None:
            candidates = compress(candidates, scores)
        else:
            scores = _blend(scores, self._vectors.similarities(request))
        if among is not None:
            candidates = filter(among.__contains__, candidates)
        best = nlargest(limit, candidates, key=scores.__getitem__)
        return [(index, scores[index] / SCALE) for index in best]


def _blend(keywords: Sequence[float], similarities: list[float]) -> list[float]:
    # Standard scores make one weight fit all models, however narrow their range of similarity.
    size = len(similarities)
    mean = sum(similarities) / size
    spread = max(dist(similarities, [mean] * size) / sqrt(size), _LEAST_SPREAD)
    factor = SCALE / spread / _KEYWORD_WEIGHT
    return [
        keyword + factor * (similarity - mean)
        for keyword, similarity in zip(keywords, similarities, strict=True)
    ]


def _schema_texts(schema: Mapping[str, Any]) -> list[str]:
    """Every parameter's name, description and allowed values, at any depth."""
    texts: list[str] = []
    pending: list[tuple[str, object]] = [("", schema)]
    seen: set[int] = set()
    while pending:
        name, node = pending.pop()
        texts.append(name)
        if not isinstance(node, dict | Mapping) or id(node) in seen:
            continue
        seen.add(id(node))
        for keyword, value in node.items():
            if isinstance(value, str):
                if keyword in ("description", "const"):
                    texts.append(value)
            elif keyword == "enum" and isinstance(value, list | tuple):
                texts += (choice for choice in value if isinstance(choice, str))
            elif keyword in _NAMED_SCHEMAS and isinstance(value, Mapping):
                pending += reversed([(str(key), part) for key, part in value.items()])
            elif keyword in _SCHEMAS:
                parts = value if isinstance(value, list | tuple) else [value]
                pending += (("", part) for part in reversed(parts))
    return list(filter(None, texts))
