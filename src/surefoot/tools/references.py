"""A bound on how often validation may follow a schema's references.

Under a union that recurs, the work doubles with each level of the value, in native code that
neither a deadline nor Ctrl-C can stop. So each reference gets a way out that opens once the
budget is spent. The validator then says "valid" quickly, and its caller must not believe it.
"""

from __future__ import annotations

import threading
from typing import Any

_STEP = "x-surefoot-step"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DATA = ("const", "enum", "default", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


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


def metered(schema: Any) -> Any:
    """A copy of `schema` in which following a reference takes a step from the budget."""
    if isinstance(schema, list):
        return [metered(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: metered(each) for name, each in value.items()}
        else:
            copy[keyword] = value if keyword in _DATA else metered(value)
    for keyword in _REFERENCES:
        if isinstance(copy.get(keyword), str):
            guarded = {"anyOf": [{"not": {_STEP: True}}, {keyword: copy.pop(keyword)}]}
            copy["allOf"] = [*copy.get("allOf", ()), guarded]
    return copy


def is_guard(faults: Any) -> bool:
    """Whether these faults of one `anyOf` alternative are those of the way out."""
    return any(each.kind.name == "not" and _STEP in each.message for each in faults)
