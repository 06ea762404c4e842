"""From type hints to JSON Schema.

msgspec describes the simple types. Containers and classes are walked here, because msgspec has no
union of two classes. Classes refuse unknown keys, and are written in place unless they recur.
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import types
import typing
from collections import abc
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import attrs
import msgspec

Email = Annotated[str, msgspec.Meta(extra_json_schema={"format": "email"})]
"""A string that must be an e-mail address."""
NonEmptyStr = Annotated[str, msgspec.Meta(min_length=1, pattern=r"\S")]
"""A string with something other than white space in it."""

Schema = dict[str, Any]
NO_DEFAULT: Any = inspect.Parameter.empty
_SIMPLE: dict[Any, Schema] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    None: {"type": "null"},
    type(None): {"type": "null"},
    Any: {},
    object: {},
    pathlib.Path: {"type": "string"},
    datetime.datetime: {"type": "string", "format": "date-time"},
}
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean", float: "number"}
BOUNDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}
_SIZED = {"string": "Length", "array": "Items", "object": "Properties"}
_PYDANTIC_ONLY = (
    *("decimal_places", "max_digits", "path_type", "uuid_version"),
    *("strip_whitespace", "to_lower", "to_upper", "ascii_only"),
)


class Field(NamedTuple):
    """A parameter of a function, or an attribute of a class."""

    name: str
    hint: Any
    required: bool
    default: Any = NO_DEFAULT
    description: str | None = None


def is_pydantic(hint: Any) -> bool:
    """Whether `hint` is a Pydantic model, without importing Pydantic."""
    return isinstance(hint, type) and hasattr(hint, "model_json_schema")


def is_union(hint: Any) -> bool:
    """Whether `hint` is a union, however it is spelled."""
    return get_origin(hint) in (Union, types.UnionType)


def is_named_tuple(hint: Any) -> bool:
    """Whether `hint` is a `NamedTuple`, which has fields but is written as an array."""
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def unaliased(hint: Any) -> Any:
    """What a `NewType` or a `type` statement stands for."""
    if get_origin(hint) is Annotated:  # it passes on the attributes of its type, without the marks
        return hint
    value = getattr(hint, "__supertype__", None) or getattr(hint, "__value__", hint)
    if value is hint or not get_args(hint):
        return value
    return _bind(value, dict(zip(hint.__type_params__, get_args(hint), strict=False)))


def fields_of(hint: Any) -> list[Field] | None:
    """The fields of an attrs class, dataclass, Struct, `TypedDict` or `NamedTuple`, else `None`."""
    kind = get_origin(hint) or hint
    if not isinstance(kind, type):
        return None
    keyed = issubclass(kind, dict) and hasattr(kind, "__required_keys__")
    if not (
        keyed
        or is_named_tuple(kind)
        or attrs.has(kind)
        or dataclasses.is_dataclass(kind)
        or issubclass(kind, msgspec.Struct)
    ):
        return None
    hints = typing.get_type_hints(kind, None, {kind.__name__: kind}, include_extras=True)
    bound = dict(zip(getattr(kind, "__parameters__", ()), get_args(hint), strict=False))
    if bound:
        hints = {name: _bind(each, bound) for name, each in hints.items()}
    if keyed:
        required = vars(kind)["__required_keys__"]
        return [_key_field(name, each, name in required) for name, each in hints.items()]
    if issubclass(kind, msgspec.Struct):
        return _struct_fields(kind, hints)
    if attrs.has(kind):
        hints = {each.alias: hints.get(each.name, each.type or Any) for each in attrs.fields(kind)}
    return [
        Field(name, hints.get(name, Any), each.default is NO_DEFAULT, each.default)
        for name, each in inspect.signature(kind).parameters.items()
    ]


def _struct_fields(kind: type[msgspec.Struct], hints: dict[str, Any]) -> list[Field]:
    """Under the names that it is encoded with, after its tag if it has one."""
    config = kind.__struct_config__
    tag: Any = config.tag
    fields = [] if config.tag_field is None else [Field(config.tag_field, Literal[tag], True)]
    parameters = inspect.signature(kind).parameters
    for name, encoded in zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True):
        default = parameters[name].default
        fields.append(Field(encoded, hints[name], default is NO_DEFAULT, default))
    return fields


def _bind(hint: Any, bound: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return bound.get(hint, Any)
    free = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(bound.get(each, Any) for each in free)] if free else hint


def _key_field(name: str, hint: Any, required: bool) -> Field:
    # With postponed annotations, `__required_keys__` overlooks these two markers.
    if get_origin(hint) in (typing.Required, typing.NotRequired):
        return Field(name, get_args(hint)[0], get_origin(hint) is typing.Required)
    return Field(name, hint, required)


def schema_of(hint: Any) -> Schema:
    """The schema of one type. Raises `TypeError` or `NameError` if it has none."""
    writer = _Writer()
    return writer.finish(writer.describe(hint))


def schema_of_fields(fields: Iterable[Field]) -> Schema:
    """The schema of an object with exactly these fields."""
    writer = _Writer()
    return writer.finish(writer.describe_fields(fields))


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self.open: list[Any] = []
        self.recurring: dict[Any, str] = {}

    def finish(self, schema: Schema) -> Schema:
        return {**schema, "$defs": self.definitions} if self.definitions else schema

    def describe(self, hint: Any) -> Schema:
        origin, arguments = get_origin(hint), get_args(hint)
        if isinstance(hint, dict | list | set):
            raise TypeError(f"a {type(hint).__name__} is a value, not a type such as a dataclass")
        if origin is None and hint in _SIMPLE:
            return dict(_SIMPLE[hint])
        if origin is Annotated:
            return _constrained(self.describe(arguments[0]), arguments[1:])
        if is_union(hint):
            return self.describe_union(arguments)
        if hint is decimal.Decimal:
            return {"anyOf": [{"type": "number"}, {"type": "string", "format": "decimal"}]}
        if origin is Literal or isinstance(hint, enum.EnumMeta):
            values = [getattr(each, "value", each) for each in arguments or hint]
            kinds = {_JSON_TYPES.get(type(each)) for each in values}
            typed = len(kinds) == 1 and None not in kinds
            return {"type": kinds.pop(), "enum": values} if typed else {"enum": values}
        if is_pydantic(hint):
            return self.describe_pydantic(hint)
        if unaliased(hint) is not hint or fields_of(hint) is not None:
            return self.describe_named(hint)
        if isinstance(origin, type) and arguments and issubclass(origin, abc.Collection):
            return self.describe_container(origin, arguments)
        try:
            schema = msgspec.json.schema(hint)
        except TypeError:
            raise TypeError(f"{getattr(hint, '__name__', 'its type')} is not JSON data") from None
        self.definitions.update(schema.pop("$defs", {}))
        return schema

    def describe_union(self, members: tuple[Any, ...]) -> Schema:
        schemas = [self.describe(each) for each in members]
        shapes = [each["properties"] for each in schemas if "properties" in each]
        if any(shapes.count(each) > 1 for each in shapes):  # the first would always be chosen
            raise TypeError("two of its classes have the same fields; give each a Literal one")
        flat = (each["anyOf"] if list(each) == ["anyOf"] else [each] for each in schemas)
        return {"anyOf": [each for group in flat for each in group]}

    def describe_container(self, origin: type, arguments: tuple[Any, ...]) -> Schema:
        hash(arguments)  # cattrs will, so an unhashable mark is refused now and not at each call
        if issubclass(origin, abc.Mapping):
            key, value = (*arguments, int)[:2]  # a Counter names only its keys
            schema = {"type": "object", "additionalProperties": self.describe(value)}
            names = self.describe(key)
            if names == _SIMPLE[int]:  # one spelling each, or "1" and "01" would become one key
                names = {"pattern": "^(0|-?[1-9][0-9]*)$"}
            elif names.get("type", "string") != "string":
                raise TypeError("a mapping's keys must be strings or plain integers")
            return schema if names in ({}, _SIMPLE[str]) else {**schema, "propertyNames": names}
        if origin is tuple and arguments[-1] is not ...:
            items = [self.describe(each) for each in arguments]
            size = len(items)
            return {"type": "array", "prefixItems": items, "minItems": size, "maxItems": size}
        schema = {"type": "array", "items": self.describe(arguments[0])}
        return {**schema, "uniqueItems": True} if issubclass(origin, abc.Set) else schema

    def describe_named(self, hint: Any) -> Schema:
        if hint in self.open:
            name = self.recurring.setdefault(hint, f"{hint.__name__}{len(self.recurring) or ''}")
            return {"$ref": f"#/$defs/{name}"}
        self.open.append(hint)
        if (fields := fields_of(hint)) is None:
            schema = self.describe(unaliased(hint))
        else:
            schema = self.describe_fields(fields)
            if is_named_tuple(hint):
                items = [{**each, "title": name} for name, each in schema["properties"].items()]
                sizes = {"minItems": len(schema["required"]), "maxItems": len(items)}
                schema = {"type": "array", "prefixItems": items, **sizes}
            text = vars(get_origin(hint) or hint).get("__doc__")
            if text and not text.startswith(f"{hint.__name__}("):  # a dataclass makes one up
                schema["description"] = inspect.cleandoc(text)
        self.open.pop()
        if hint in self.recurring:
            self.definitions[self.recurring[hint]] = schema
        return dict(schema)

    def describe_fields(self, fields: Iterable[Field]) -> Schema:
        properties, required = {}, []
        for field in fields:
            try:
                schema = properties[field.name] = self.describe(field.hint)
            except TypeError as error:
                raise TypeError(f'"{field.name}" cannot be described: {error}') from None
            if field.description:
                schema.setdefault("description", field.description)
            if field.required:
                required.append(field.name)
            elif isinstance(field.default, str | int | float | enum.Enum):
                with suppress(TypeError):
                    schema["default"] = msgspec.json.decode(msgspec.json.encode(field.default))
        return {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }

    def describe_pydantic(self, model: Any) -> Schema:
        # A prefix keeps apart the equally named classes of two models.
        prefix = f"m{len(self.definitions)}_" if self.definitions else ""
        try:
            schema: Schema = model.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
        except RuntimeError:
            raise TypeError(f"{model.__name__} has no JSON Schema") from None
        own = schema.pop("$defs", {})
        for each in (schema, *own.values()):
            if "properties" in each:
                each.setdefault("additionalProperties", False)
        self.definitions.update({prefix + name: each for name, each in own.items()})
        return dict(self.definitions[schema["$ref"].split("/")[-1]]) if "$ref" in schema else schema


def marks_of(marks: Iterable[Any]) -> Iterator[Any]:
    """The marks of an `Annotated`, with those that a Pydantic `Field` holds."""
    for mark in marks:
        yield from getattr(mark, "metadata", ())
        yield mark


def _constrained(schema: Schema, marks: Iterable[Any]) -> Schema:
    """Apply `msgspec.Meta`, annotated-types or Pydantic marks, or a string as the description."""
    targets = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    for mark in marks_of(marks):
        if hasattr(mark, "func"):  # its author counts on a check that would never run
            raise TypeError("a validator function runs only inside a Pydantic model")
        for name in _PYDANTIC_ONLY:
            if (setting := getattr(mark, name, None)) is not None and setting is not False:
                raise TypeError(f"{name} works only inside a Pydantic model")
        if description := mark if isinstance(mark, str) else getattr(mark, "description", None):
            schema["description"] = description
        for target in targets:
            _apply(mark, target)
    return schema


def _apply(mark: Any, target: Schema) -> None:
    target.update(getattr(mark, "extra_json_schema", None) or {})
    # A schema cannot bound a decimal string, so `structure` does.
    for name, keyword in () if target.get("format") == "decimal" else BOUNDS.items():
        if (bound := getattr(mark, name, None)) is not None:
            if target.get("type") not in ("integer", "number"):
                raise TypeError(f"{name} bounds only numbers")
            target[keyword] = bound if isinstance(bound, int) else float(bound)
    for name in ("min", "max"):
        if (size := getattr(mark, f"{name}_length", None)) is not None:
            if "contentEncoding" in target:
                raise TypeError("a length would count the base64 of its bytes")
            target[name + _SIZED.get(target.get("type", ""), "Length")] = size
    zoned = getattr(mark, "tz", None)
    if zoned is not None and not (zoned is True and target.get("format") == "date-time"):
        raise TypeError("tz cannot be chosen: a datetime needs an offset, and a time may have one")
    if (pattern := getattr(mark, "pattern", None)) is not None:
        target["pattern"] = getattr(pattern, "pattern", pattern)
