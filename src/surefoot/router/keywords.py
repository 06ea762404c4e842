"""Scoring every tool by the terms it shares with a request (BM25 over weighted fields)."""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from math import log
from typing import NamedTuple

from surefoot.router.words import Analyser

# What one occurrence of a term counts for in each field.
_NAME, _DESCRIPTION, _PARAMETERS = 4, 2, 1
_SATURATION = 2.0 * _DESCRIPTION  # BM25's k1, in those units
_LENGTH_DISCOUNT = 0.75  # BM25's b

# Scores are whole numbers of 1/SCALE, so that they can be packed.
SCALE = 1024
# A term is common when more than this share of the tools have it.
_COMMON = 1 / 16


class ToolText(NamedTuple):
    """All the words that a tool is found by."""

    name: str
    description: str
    parameters: str


class KeywordIndex:
    """What each term adds to the score of each tool that has it. Never changed once built."""

    def __init__(self, tools: Sequence[ToolText]) -> None:
        self._size = len(tools)
        self._rare: dict[str, dict[int, int]] = {}
        # A common term's scores for all tools lie side by side in one huge integer. Adding two of
        # those adds every tool's scores at once, a hundred times faster than a loop.
        self._common: dict[str, int] = {}

        analyser = Analyser()
        occurrences: defaultdict[str, dict[int, int]] = defaultdict(dict)
        lengths = []
        for index, tool in enumerate(tools):
            counts = _count_terms(tool, analyser)
            lengths.append(counts.total())
            for term, count in counts.items():
                occurrences[term][index] = count

        total = sum(lengths) or 1
        damping = [
            _SATURATION * (1 - _LENGTH_DISCOUNT + _LENGTH_DISCOUNT * length * self._size / total)
            for length in lengths
        ]
        for term, found in occurrences.items():
            rarity = SCALE * log((self._size + 1) / (len(found) + 0.5))
            scores = {
                index: 1 + int(rarity * count / (count + damping[index]))
                for index, count in found.items()
            }
            if len(scores) > _COMMON * self._size:
                self._common[term] = self._pack(scores)
            else:
                self._rare[term] = scores

    def scores(self, request: str) -> list[int]:
        """Each tool's score times `SCALE`: 0 exactly when it shares no term with `request`."""
        analyser = Analyser()
        terms = {*analyser[request], *analyser.pairs(request)}
        scores = self._unpack(sum(self._common[term] for term in self._common.keys() & terms))
        for term in self._rare.keys() & terms:
            for index, score in self._rare[term].items():
                scores[index] += score
        return scores

    def _pack(self, scores: dict[int, int]) -> int:
        lanes = array("I", [0]) * self._size
        for index, score in scores.items():
            lanes[index] = score
        return int.from_bytes(lanes, sys.byteorder)

    def _unpack(self, packed: int) -> list[int]:
        lanes = array("I")
        lanes.frombytes(packed.to_bytes(lanes.itemsize * self._size, sys.byteorder))
        return lanes.tolist()


def _count_terms(tool: ToolText, analyser: Analyser) -> Counter[str]:
    def terms(text: str) -> list[str]:
        return list(chain.from_iterable(map(analyser.__getitem__, text.split())))

    name = analyser[tool.name] + analyser.pairs(tool.name)
    # Among parameters a number is an example or a default, and says nothing about the tool.
    parameters = [term for term in terms(tool.parameters) if not term.isdigit()]
    return Counter(name * _NAME + terms(tool.description) * _DESCRIPTION + parameters * _PARAMETERS)
