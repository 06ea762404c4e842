"""From JSON data that matched its schema to the Python values that the type hints promise.

cattrs alone would read "false" as True, so nothing comes here without being validated first.
"""

from __future__ import annotations

import datetime
import decimal
import operator
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from surefoot.redaction import describe, mask_text
from surefoot.tools.schema import (
    BOUNDS,
    fields_of,
    is_named_tuple,
    is_pydantic,
    is_union,
    marks_of,
    schema_of,
    unaliased,
)
from surefoot.tools.validation import Issue, Mismatch, Validator, issue_at

if TYPE_CHECKING:
    import cattrs

_Hook = Callable[[Any, Any], Any]
_Path = tuple[str | int, ...]
_BY_MSGSPEC = (
    bytes,
    bytearray,
    datetime.date,
    datetime.datetime,
    datetime.time,
    datetime.timedelta,
    uuid.UUID,
)
_EXACT_DIGITS = 15


def needs_building(hint: Any) -> bool:
    """Whether valid JSON data may differ from the value that `hint` describes."""
    if get_origin(hint) is Annotated:
        return needs_building(get_args(hint)[0])
    if is_union(hint) or get_origin(hint) is list:
        return any(map(needs_building, get_args(hint)))
    return hint not in (str, bool, Any, object, dict, list, type(None), dict[str, Any])


def build(data: Any, hint: Any, path: _Path = ()) -> Any:
    """The value of type `hint`. Raises `Mismatch` if the type's own checks refuse it."""
    try:
        return _structure(data, hint)
    except Exception as error:
        found = list(_faults(error, path))
    reason = "\n".join(f"- {issue.path}: {words}" for issue, words in found[:20])
    raise Mismatch([issue for issue, _ in found], mask_text(reason)[:2000])


def _structure(data: Any, hint: Any) -> Any:
    # Most tools need no more than these, and so never import cattrs.
    if hint is int:
        return _whole(data, hint)
    if hint is float:
        return float(data)
    if get_origin(hint) is Annotated:
        return _within_bounds(data, hint)
    return _converter().structure(data, hint)


def _whole(data: Any, _: Any) -> int:
    if isinstance(data, float) and abs(data) >= 2**53:
        raise ValueError("its last digits are lost; write it without a point or an exponent")
    return int(data)


def _decimal(data: Any, _: Any) -> decimal.Decimal:
    value = decimal.Decimal(str(data))
    if isinstance(data, float) and len(value.as_tuple().digits) > _EXACT_DIGITS:
        raise ValueError("it has too many digits to be exact as a number; send it as a string")
    return value


def _literal(data: Any, hint: Any) -> Any:
    # The member itself, so that 1.0 becomes 1; and True is not 1.
    for member in get_args(hint):
        value = getattr(member, "value", member)
        if value == data and isinstance(value, bool) == isinstance(data, bool):
            return member
    raise ValueError("it is not one of the allowed values")


def _within_bounds(data: Any, hint: Any) -> Any:
    inner, *marks = get_args(hint)
    value = _structure(data, inner)
    if isinstance(value, decimal.Decimal):
        for mark in marks_of(marks):
            for name, keyword in BOUNDS.items():
                if (bound := getattr(mark, name, None)) is not None:
                    holds = getattr(operator, name, lambda value, step: not value % step)
                    if not holds(value, decimal.Decimal(str(bound))):
                        raise _OutOfBounds(keyword, f"the value breaks {keyword} {bound}")
    return value


class _OutOfBounds(Exception):
    """Its arguments are an issue's code and message."""


class _FieldFault(Exception):
    def __init__(self, name: str | int, fault: Exception) -> None:
        self.name, self.fault = name, fault


def _faults(error: BaseException, path: _Path) -> Iterator[tuple[Issue, str]]:
    if isinstance(error, _FieldFault):
        yield from _faults(error.fault, (*path, error.name))
    elif isinstance(error, ExceptionGroup):
        for each in error.exceptions:
            steps = [n.index for n in getattr(each, "__notes__", ()) if not callable(n.index)]
            yield from _faults(each, (*path, *steps[-1:]))
    elif isinstance(error, _OutOfBounds):
        yield issue_at(path, *error.args), error.args[1]
    elif hasattr(error, "error_count"):
        for each in error.errors():  # type: ignore[attr-defined]
            yield _refused((*path, *each["loc"])), each["msg"]
    else:
        yield _refused(path), describe(error, str)


def _refused(path: _Path) -> Issue:
    return issue_at(path, "validator", "the value was refused by its type's own check")


def _is_of(origin: object, hint: object) -> bool:
    return get_origin(hint) is origin


def _is_open(hint: object) -> bool:
    return hint is object or isinstance(hint, TypeVar)


@cache
def _converter() -> cattrs.Converter:
    import cattrs

    converter = cattrs.Converter()
    for kind in _BY_MSGSPEC:
        converter.register_structure_hook(kind, msgspec.convert)
    converter.register_structure_hook_func(lambda hint: hint is int, _whole)
    converter.register_structure_hook(decimal.Decimal, _decimal)
    converter.register_structure_hook_func(partial(_is_of, Annotated), _within_bounds)
    converter.register_structure_hook_func(_is_open, lambda data, _: data)
    converter.register_structure_hook_func(partial(_is_of, Literal), _literal)
    converter.register_structure_hook_func(
        lambda hint: unaliased(hint) is not hint,
        lambda data, hint: _structure(data, unaliased(hint)),
    )
    converter.register_structure_hook_func(
        partial(_is_of, Collection),
        lambda data, hint: _structure(data, GenericAlias(list, get_args(hint))),
    )
    converter.register_structure_hook_func(
        is_pydantic, lambda data, model: model.model_validate_json(msgspec.json.encode(data))
    )
    converter.register_structure_hook_factory(is_union, _union_hook)
    converter.register_structure_hook_factory(lambda hint: fields_of(hint) is not None, _class_hook)
    return converter


def _class_hook(hint: Any) -> _Hook:
    # Built from the same fields as the schema, so the two cannot disagree on a name or a type.
    hints = {field.name: field.hint for field in fields_of(hint) or ()}
    kind = get_origin(hint) or hint
    names = {name: name for name in hints}
    if issubclass(kind, msgspec.Struct):  # its fields may be renamed, and its tag is no argument
        names = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))

    by_place = is_named_tuple(kind)

    def hook(data: Any, _: Any) -> Any:
        values = {}
        items = zip(hints, data, strict=False) if by_place else data.items()
        for place, (name, item) in enumerate(items):
            try:
                if name in names:
                    values[names[name]] = _structure(item, hints[name])
            except Exception as fault:
                raise _FieldFault(place if by_place else name, fault) from None
        return kind(**values)

    return hook


def _union_hook(hint: Any) -> _Hook:
    members = [(Validator(schema_of(each), "a union").accepts, each) for each in get_args(hint)]
    return partial(_first_fit, members)


def _first_fit(members: Sequence[tuple[Callable[[Any], bool], Any]], data: Any, _: Any) -> Any:
    if data is None:
        return None
    fitting = [member for accepts, member in members if accepts(data)]
    if type(data) in fitting and type(data) is not dict:
        return data
    return _structure(data, fitting[0])
