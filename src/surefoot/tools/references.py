"""A bound on how often validation may follow a schema's references.

Under a union that recurs, the work doubles with each level of the value, in native code that
neither a deadline nor Ctrl-C can stop. So each reference gets a way out that opens once the
budget is spent. The validator then says "valid" quickly, and its caller must not believe it.
References that loop or multiply whatever the value is make the schema itself unsupported.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

_STEP = "x-surefoot-step"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DATA = ("const", "enum", "default", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_ON_THE_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_MOST_AT_ONCE = 10_000


class _Budget(threading.local):
    steps = 0


budget = _Budget()


class _Step:
    def __init__(self, *_: object) -> None:
        pass

    def validate(self, instance: Any) -> None:
        budget.steps -= 1
        if budget.steps < 0:
            raise ValueError("the budget is spent")


KEYWORDS: dict[str, Any] = {_STEP: _Step}


def metered(schema: dict[str, Any]) -> Any:
    """A copy of `schema` in which following a reference takes a step from the budget.

    Raises `ValueError` if its references loop or multiply.
    """
    references: list[dict[str, Any]] = []
    copy = _metered(schema, references)
    if references:
        sizes: dict[int, int | None] = {}
        if any(_size(each, schema, sizes) > _MOST_AT_ONCE for each in (schema, *references)):
            raise ValueError(f"its references put one value to over {_MOST_AT_ONCE} schemas")
    return copy


def _size(node: Any, root: dict[str, Any], sizes: dict[int, int | None]) -> int:
    """How many schemas `node` puts one value to, before looking inside that value."""
    if isinstance(node, list):
        return sum(_size(each, root, sizes) for each in node)
    if not isinstance(node, dict):
        return 0
    if id(node) not in sizes:
        sizes[id(node)] = None
        parts = [_target(node.get("$ref"), root), *map(node.get, _ON_THE_SAME_VALUE)]
        sizes[id(node)] = 1 + _size(parts, root, sizes)
    if (size := sizes[id(node)]) is None:
        raise ValueError("a reference leads back to itself")
    return size


def _target(reference: Any, root: Any) -> Any:
    """What a plain pointer points at. Other references are left to the validator and the budget."""
    if reference == "#" or (isinstance(reference, str) and reference.startswith("#/")):
        with suppress(LookupError, TypeError, ValueError):
            for step in unquote(reference).split("/")[1:]:
                name = step.replace("~1", "/").replace("~0", "~")
                root = root[int(name) if isinstance(root, list) else name]
            return root
    return None


def _metered(schema: Any, references: list[dict[str, Any]]) -> Any:
    if isinstance(schema, list):
        return [_metered(each, references) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: _metered(each, references) for name, each in value.items()}
        else:
            copy[keyword] = value if keyword in _DATA else _metered(value, references)
    for keyword in _REFERENCES:
        if isinstance(copy.get(keyword), str):
            references.append(schema)
            guarded = {"anyOf": [{"not": {_STEP: True}}, {keyword: copy.pop(keyword)}]}
            copy["allOf"] = [*copy.get("allOf", ()), guarded]
    return copy


def is_guard(faults: Any) -> bool:
    """Whether these faults of one `anyOf` alternative are those of the way out."""
    return any(each.kind.name == "not" and _STEP in each.message for each in faults)
