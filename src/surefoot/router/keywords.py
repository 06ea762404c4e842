"""Scoring every tool by the terms it shares with a request (BM25 over weighted fields)."""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil, log
from operator import mul
from typing import NamedTuple

from surefoot.router.words import Analyser

# What one occurrence of a term counts for in a name, a description and the parameters.
_FIELD_WEIGHTS = (4, 2, 1)
_SATURATION = 4  # BM25's k1, in those units
_LENGTH_DISCOUNT = 0.75  # BM25's b

# Scores are whole numbers of 1/SCALE, so that they can be packed.
SCALE = 1024
# A term is common when it counts more than this for the average tool.
_COMMON = 1 / 16


class ToolText(NamedTuple):
    """All the words that a tool is found by."""

    name: str
    description: str
    parameters: str


class KeywordIndex:
    """What each term adds to the score of each tool that has it."""

    def __init__(self, tools: Sequence[ToolText]) -> None:
        self._size = len(tools)
        lengths = [sum(map(mul, map(len, tool), _FIELD_WEIGHTS)) for tool in tools]
        total = sum(lengths) or 1
        self._damping = [
            _SATURATION * (1 - _LENGTH_DISCOUNT + _LENGTH_DISCOUNT * length * self._size / total)
            for length in lengths
        ]
        self._occurrences = _invert(tools)
        # A common term's scores for all tools lie side by side in one huge integer. Adding two of
        # those adds every tool's scores at once, far faster than a loop.
        common = [term for term, at in self._occurrences.items() if len(at) > _COMMON * self._size]
        self._common = {term: self._pack(self._score(term)) for term in common}
        for term in common:
            del self._occurrences[term]
        # The rest are scored on first use. Threads that race here store equal values.
        self._rare: dict[str, dict[int, int]] = {}

    def scores(self, request: str) -> list[int]:
        """Each tool's score times `SCALE`: 0 exactly when it shares no term with `request`."""
        analyser = Analyser()
        terms = {*analyser[request], *analyser.pairs(request)}
        scores = self._unpack(sum(self._common[term] for term in self._common.keys() & terms))
        for term in self._occurrences.keys() & terms:
            if term not in self._rare:
                self._rare[term] = self._score(term)
            for index, score in self._rare[term].items():
                scores[index] += score
        return scores

    def _score(self, term: str) -> dict[int, int]:
        counts = Counter(self._occurrences[term])
        rarity = SCALE * log((self._size + 1) / (len(counts) + 0.5))
        damping = self._damping
        return {
            index: ceil(rarity * count / (count + damping[index]))
            for index, count in counts.items()
        }

    def _pack(self, scores: dict[int, int]) -> int:
        lanes = array("I", [0]) * self._size
        for index, score in scores.items():
            lanes[index] = score
        return int.from_bytes(lanes, sys.byteorder)

    def _unpack(self, packed: int) -> list[int]:
        lanes = array("I")
        lanes.frombytes(packed.to_bytes(lanes.itemsize * self._size, sys.byteorder))
        return lanes.tolist()


def _invert(tools: Sequence[ToolText]) -> dict[str, list[int]]:
    """For each term, the index of each tool that has it, repeated as often as it counts there."""
    analyser = Analyser()

    def name_terms(piece: str) -> list[str]:
        return analyser[piece] + analyser.pairs(piece)

    def parameter_terms(piece: str) -> list[str]:
        # Here a number is an example or a default, and says nothing about the tool.
        return [term for term in analyser[piece] if not term.isdigit()]

    fields = (
        ((tool.name.split(".") for tool in tools), name_terms),
        ((tool.description.split() for tool in tools), analyser.__getitem__),
        ((tool.parameters.split() for tool in tools), parameter_terms),
    )
    occurrences: defaultdict[str, list[int]] = defaultdict(list)
    for (texts, terms), weight in zip(fields, _FIELD_WEIGHTS, strict=True):
        # Catalogues repeat their words, so group first and analyse each distinct one once.
        pieces: defaultdict[str, list[int]] = defaultdict(list)
        for index, text in enumerate(texts):
            for piece in text:
                pieces[piece].append(index)
        for piece, indexes in pieces.items():
            indexes *= weight
            for term in terms(piece):
                occurrences[term] += indexes
    return occurrences
