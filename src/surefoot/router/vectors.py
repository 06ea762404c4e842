"""Scoring every tool by how close its meaning is to a request's, with the user's embedder."""

import threading
from array import array
from collections.abc import Callable, Iterable, Sequence
from math import hypot, isfinite
from operator import mul
from typing import TypeAlias

from surefoot.errors.options import bad_option
from surefoot.router.words import content_words

Embedder: TypeAlias = Callable[[list[str]], Iterable[Iterable[float]]]

_BATCH = 64
# Hosted models refuse long texts, and the start of a text says what it is about.
_MAX_CHARACTERS = 2000
_EXPECTED = "a function that returns one vector of finite numbers per text, all of one length"


class VectorIndex:
    """The tools' vectors, which the first request computes."""

    def __init__(self, texts: Sequence[str], embedder: Embedder) -> None:
        self._texts = texts
        self._embedder = embedder
        self._lock = threading.Lock()
        self._rows = array("f")  # unit vectors, one after the other
        self._embedded = 0

    def similarities(self, request: str) -> list[float]:
        """Each tool's closeness to `request`, on a scale that depends on the model."""
        self._embed_tools()
        # The bare content words stress the topic; the whole request keeps the intent.
        whole, topic = self._embed([request, content_words(request) or request])
        return _products(self._rows, [a + b for a, b in zip(whole, topic, strict=True)])

    def _embed_tools(self) -> None:
        # Finished batches are kept, so after a failure the next request goes on from there.
        with self._lock:
            while batch := self._texts[self._embedded : self._embedded + _BATCH]:
                for vector in self._embed(batch):
                    self._rows.fromlist(vector)
                    self._embedded += 1

    def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        result = self._embedder([text[:_MAX_CHARACTERS] for text in texts])
        try:
            rows = iter(result)
        except TypeError:
            raise bad_option("embedder", _EXPECTED) from None
        vectors = [_unit(row) for row in rows]
        widths = {len(vector) for vector in vectors}
        if self._embedded:
            widths.add(len(self._rows) // self._embedded)
        if len(vectors) != len(texts) or len(widths) != 1:
            raise bad_option("embedder", _EXPECTED)
        return vectors


def _unit(row: Iterable[float]) -> list[float]:
    try:
        numbers = array("d", iter(row))
    except (TypeError, OverflowError):
        raise bad_option("embedder", _EXPECTED) from None
    length = hypot(*numbers)
    if not numbers or not isfinite(length):
        raise bad_option("embedder", _EXPECTED)
    return [number / length for number in numbers] if length else numbers.tolist()


def _products(rows: "array[float]", vector: list[float]) -> list[float]:
    width = len(vector)
    try:
        import numpy
    except ImportError:  # a hosted embedder brings no numpy, and it is too heavy to require
        starts = range(0, len(rows), width)
        return [sum(map(mul, rows[start : start + width], vector)) for start in starts]
    matrix = numpy.frombuffer(rows, numpy.float32).reshape(-1, width)
    products: list[float] = (matrix @ numpy.array(vector, numpy.float32)).tolist()
    return products
