"""Typed output: the schema that the model is given, and reading its answer."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import msgspec

from surefoot.errors.options import bad_option
from surefoot.tools.schema import schema_of
from surefoot.tools.structure import build
from surefoot.tools.validation import Mismatch, Validator, issue_at, to_json

_WRAPPER = "value"
_FENCED = re.compile(r"```(?:json)?\s*\n(.*)```", re.DOTALL | re.IGNORECASE)


class OutputType:
    """A type other than `str` that the final answer must have."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint
        schema = self.schema = schema_of(hint)
        self._validator = Validator(schema, "output_type")
        self._wrapped = "properties" not in schema
        if self._wrapped:  # vendors want an object with named properties at the root
            inner = {key: value for key, value in schema.items() if key != "$defs"}
            self.schema = {
                "type": "object",
                "properties": {_WRAPPER: inner},
                "required": [_WRAPPER],
                "additionalProperties": False,
                **{key: value for key, value in schema.items() if key == "$defs"},
            }

    def read(self, text: str) -> Any:
        """The answer as a value. Raises `Mismatch`."""
        data = _parse(text)
        to_json(data)
        if self._wrapped and isinstance(data, dict) and data.keys() == {_WRAPPER}:
            inner = data[_WRAPPER]
            if self._validator.accepts(inner) or not self._validator.accepts(data):
                data = inner
        self._validator.check(data)
        return build(data, self._hint)


def _parse(text: str) -> Any:
    fenced = _FENCED.search(text)
    for candidate in (text, fenced[1]) if fenced else (text,):
        try:
            return msgspec.json.decode(candidate)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            continue
    raise Mismatch([issue_at((), "json", "the answer is not valid JSON")])


@lru_cache(maxsize=128, typed=True)
def _cached(hint: Any, spelling: str) -> OutputType:
    # Unions compare equal in any order, but their order decides which member wins.
    return OutputType(hint)


def output_type_of(hint: Any) -> OutputType | None:
    """How to ask for and read answers of this type; `None` for plain text."""
    if hint is None or hint is str:
        return None
    try:
        return _cached(hint, repr(hint)) if isinstance(hint, Hashable) else OutputType(hint)
    except (TypeError, NameError, ValueError) as error:
        problem = str(error)
    raise bad_option("output_type", f"a type that JSON can describe, but {problem}")


def repair_request(mismatch: Mismatch) -> str:
    """What the model is told about an answer that does not fit."""
    return (
        f"Your answer does not match the required JSON Schema:\n"
        f"{mismatch.reason or mismatch.lines()}\nReply with the corrected JSON only."
    )
