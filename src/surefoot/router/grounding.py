"""Making sure that a model's arguments hold no identifier that it made up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from surefoot.tools.tool import Tool

_ID_NAME = re.compile(r"(?:^|[_-])(?i:ids?)$|[a-z0-9]I[dD]s?$")
# Scripts without spaces run straight into an identifier, so their letters do not extend it.
_LETTER = r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uff9f]"
_ADDRESS = rf"(?:{_LETTER}|[.%+-]|(?<={_LETTER})['\u2019](?={_LETTER}))"
_EMBEDDED = re.compile(
    rf"(?<!{_ADDRESS}){_ADDRESS}++@(?:{_LETTER}|-)++(?:\.(?:{_LETTER}|-)++)++"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    re.IGNORECASE,
)
_JOINED_BEFORE = re.compile(rf"(?:{_LETTER}|{_LETTER}[-.@+'\u2019])\Z")
_THOUSANDS = re.compile(r"(?<=\d,)\d{3}(?!\d)")
_JOINED_AFTER = re.compile(rf"{_LETTER}|[-.@+]{_LETTER}|(?<=\d),\d{{3}}(?!\d)")


def with_facts(tool: Tool, arguments: dict[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    """`arguments`, where a fact named like a parameter fixes its value."""
    parameters = tool.schema.get("properties") or {}
    fixed = {name: facts[name] for name in facts if name in parameters or name in arguments}
    return {**arguments, **fixed}


def invented(
    tool: Tool, arguments: dict[str, Any], request: str, facts: Mapping[str, Any]
) -> list[str]:
    """The parameters that hold an identifier which is in neither the request nor the facts."""
    known = "\n".join((request, *(text for _, text in _scalars(list(facts.values()), False))))
    embedded = {each.casefold() for each in _EMBEDDED.findall(known)}

    def is_known(is_identifier: bool, text: str) -> bool:
        if text.casefold() in embedded:
            return True
        if is_identifier and not _has_token(known, text):
            return False
        inside = _EMBEDDED.findall(text)
        return all(each.casefold() in embedded or _has_token(known, each) for each in inside)

    return [
        name
        for name, value in arguments.items()
        if name not in facts and not all(is_known(*each) for each in _scalars_of(tool, name, value))
    ]


def _scalars_of(tool: Tool, name: str, value: Any) -> Iterator[tuple[bool, str]]:
    """Each piece of text in one argument, after whether it is an identifier."""
    schema = tool.schema.get("properties", {}).get(name)
    members = schema.get("anyOf", [schema]) if isinstance(schema, Mapping) else ()
    members = [each for each in members if isinstance(each, Mapping)]
    is_address = any(each.get("format") == "email" for each in members)
    is_identifier = is_address or name in tool.grounded or _names_id(name)
    is_map = any(isinstance(each.get("additionalProperties"), Mapping) for each in members)
    if is_map and isinstance(value, Mapping):  # its keys are data, unlike a class's field names
        yield from _scalars(list(value), is_identifier)
    yield from _scalars(value, is_identifier)


def _names_id(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def _scalars(value: Any, is_identifier: bool) -> Iterator[tuple[bool, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield False, str(key)
            yield from _scalars(item, is_identifier or _names_id(str(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _scalars(item, is_identifier)
    elif value is not None and not isinstance(value, bool):
        whole = isinstance(value, float) and value.is_integer()
        yield is_identifier, str(int(value) if whole else value)


def _has_token(text: str, token: str) -> bool:
    start = text.find(token) if token.strip() else -1
    while start >= 0:
        before = text[max(start - 2, 0) : start]
        if not (
            _JOINED_BEFORE.search(before)
            or _THOUSANDS.match(text, start)
            or _JOINED_AFTER.match(text, start + len(token))
        ):
            return True
        start = text.find(token, start + 1)
    return False
