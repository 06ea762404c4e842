"""Checking JSON data against a JSON Schema, for local and remote tools and for typed output."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import attrs
import jsonschema_rs
import msgspec

from surefoot.errors import UnsupportedSchemaError
from surefoot.redaction import redact_text
from surefoot.tools.references import KEYWORDS, budget, is_guard, metered

MAX_DEPTH = 64
_MOST_ISSUES = 20
_MOST_EXPLAINED = 20_000
"""Values. Beyond that, listing the faults could take seconds."""
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000, size_limit=4 * 1024 * 1024)
_FORMATS = {
    "decimal": lambda text: bool(re.fullmatch(r"[+-]?\d+(\.\d+)?([eE][+-]?\d\d?)?", text, re.ASCII))
}


@attrs.frozen
class Issue:
    """One thing wrong with a value. It never holds the value."""

    path: str
    """Such as `items[0].sku`; `$` is the whole value."""
    code: str
    """The JSON Schema keyword that failed, such as `required` or `type`."""
    message: str


class Mismatch(Exception):
    """A value does not fit its type."""

    def __init__(self, issues: Iterable[Issue], reason: str = "") -> None:
        self.issues = tuple(islice(issues, _MOST_ISSUES))
        self.reason = reason
        """A validator's own words. They may quote the value, so only its author reads them."""

    def lines(self) -> str:
        """One line for each issue."""
        return "\n".join(f"- {issue.path}: {issue.message}" for issue in self.issues)


def issue_at(path: Iterable[str | int], code: str, message: str) -> Issue:
    """An issue, with its path as people write it."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    shown = redact_text("".join(steps).removeprefix("."))[:200]
    return Issue(repr(shown)[1:-1] or "$", code, redact_text(message)[:300])


class Validator:
    """A compiled schema. It fetches nothing, checks formats, and bounds its own work."""

    def __init__(self, schema: Mapping[str, Any], owner: str) -> None:
        try:
            guarded = metered(dict(schema))
            self._is_metered = guarded != schema
            self._compiled = jsonschema_rs.validator_for(
                guarded,
                keywords=KEYWORDS,
                offline=True,
                mask="the value",
                validate_formats=True,
                formats=_FORMATS,
                pattern_options=_PATTERNS,
            )
        except (ValueError, TypeError, RecursionError, jsonschema_rs.ReferencingError) as error:
            reason = redact_text(getattr(error, "message", str(error)))[:300]
        else:
            return
        raise UnsupportedSchemaError(tool_id=owner, reason=reason)

    def accepts(self, data: Any) -> bool:
        """Whether `data` is valid."""
        if not self._is_metered:
            return self._compiled.is_valid(data)
        budget.steps = 100_000 + 2 * len(_encode(data))
        return self._compiled.is_valid(data) and budget.steps >= 0

    def check(self, data: Any) -> None:
        """Raise `Mismatch` unless `data` is valid."""
        if self.accepts(data):
            return
        found: tuple[Issue, ...] = ()
        if _encode(data).count(b",") < _MOST_EXPLAINED:
            budget.steps = _MOST_EXPLAINED
            errors = self._compiled.iter_errors(data)
            found = tuple(islice((i for error in errors for i in _issues(error)), _MOST_ISSUES))
        vague = "the value is not valid, or is too intricate to check; try a smaller one"
        raise Mismatch(found or [issue_at((), "invalid", vague)])


def _issues(error: Any) -> Iterator[Issue]:
    path, code = error.instance_path, error.kind.name
    if code == "required":
        yield issue_at([*path, error.kind.value], code, "this field is required")
    elif code in ("additionalProperties", "unevaluatedProperties"):
        for name in error.kind.value:
            yield issue_at([*path, name], code, "there is no such field")
    elif code == "anyOf" and error.kind.context:
        # Report the alternative that came closest: one of the right type, with the fewest faults.
        def distance(faults: Any) -> tuple[bool, bool, int]:
            wrong_type = any(f.kind.name == "type" and f.instance_path == path for f in faults)
            return wrong_type, any(f.kind.name in ("const", "enum") for f in faults), len(faults)

        alternatives = [each for each in error.kind.context if not is_guard(each)]
        for fault in min(alternatives, key=distance, default=()):
            yield from _issues(fault)
    elif code == "format" and error.kind.value == "date-time":
        yield issue_at(path, code, f"{error.message} with an offset, such as 2027-01-31T09:30:00Z")
    else:
        yield issue_at(path, code, error.message)


def plain(value: Any) -> Any:
    """What msgspec cannot encode by itself, as JSON data."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise NotImplementedError


_encode = msgspec.json.Encoder(enc_hook=plain).encode


def to_json(value: Any) -> bytes:
    """`value` as JSON. Raises `Mismatch` where JSON would lose or change something."""
    try:
        encoded = _encode(value)
        # Encoding turns NaN into null, and only many brackets can nest deeply.
        if b"null" in encoded or encoded.count(b"[") + encoded.count(b"{") > MAX_DEPTH:
            _inspect(msgspec.to_builtins(value, enc_hook=plain), [])
    except RecursionError:
        issue = _too_deep([])
    except (TypeError, ValueError, NotImplementedError):
        issue = issue_at((), "type", "the value is not JSON data")
    else:
        return encoded
    raise Mismatch([issue])


def _too_deep(path: list[str | int]) -> Issue:
    return issue_at(path[:1], "depth", f"the value is nested more than {MAX_DEPTH} deep")


def _inspect(value: Any, path: list[str | int]) -> None:
    if isinstance(value, dict | list | tuple):
        if len(path) >= MAX_DEPTH:
            raise Mismatch([_too_deep(path)])
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            path.append(step)
            _inspect(item, path)
            path.pop()
    elif isinstance(value, float) and not math.isfinite(value):
        raise Mismatch([issue_at(path, "type", "the value is not a finite number")])
