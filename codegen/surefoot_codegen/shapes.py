"""The kinds of value in a catalogue. Each reads a node, and describes itself as JSON Schema."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from surefoot_codegen.mistakes import Place, Report, quoted
from surefoot_codegen.reading import Node

_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")


class Located(NamedTuple):
    """A value that was read. It is `None` if it was wrong, which has been reported."""

    place: Place
    value: Any


class Shape(Protocol):
    """A kind of value."""

    def read(self, node: Node, key: str, report: Report) -> Any:
        """The value, or `None` after reporting what is wrong with it."""

    def schema(self) -> dict[str, Any]:
        """The same rule as JSON Schema."""


def _expected(node: Node, key: str, report: Report, what: str) -> None:
    found = f", not {quoted(node.value)}" if isinstance(node.value, str) else ""
    report.add(node.place, f"{key} must be {what}{found}")


@dataclass(frozen=True)
class Text:
    """Any text that is not blank."""

    def read(self, node: Node, key: str, report: Report) -> str | None:
        if isinstance(node.value, str) and node.value.strip():
            return node.value
        is_collection = isinstance(node.value, list | dict)
        what = "text; put it in quotes" if is_collection else "text that is not blank"
        _expected(node, key, report, what)
        return None

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": r"\S"}


@dataclass(frozen=True)
class Word:
    """A name that goes into code."""

    pattern: str
    example: str

    def read(self, node: Node, key: str, report: Report) -> str | None:
        if isinstance(node.value, str) and re.fullmatch(self.pattern, node.value.strip()):
            return node.value.strip()
        _expected(node, key, report, f"an ASCII name written like {self.example}")
        return None

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^{self.pattern}$"}


@dataclass(frozen=True)
class Choice:
    """One of a few words."""

    words: tuple[str, ...]

    def read(self, node: Node, key: str, report: Report) -> str | None:
        if not isinstance(node.value, str):
            _expected(node, key, report, f"one of {', '.join(self.words)}")
        elif (word := node.value.strip()) in self.words:
            return word
        else:
            report.unknown(node.place, f"unknown {key} {quoted(word)}", word, self.words)
        return None

    def schema(self) -> dict[str, Any]:
        return {"enum": list(self.words)}


@dataclass(frozen=True)
class Number:
    """A whole number, quoted or not, that any language's integer holds."""

    pattern = "[0-9]{1,9}"

    def read(self, node: Node, key: str, report: Report) -> int | None:
        if isinstance(node.value, str):
            digits = node.value.strip().replace("_", "")
            if re.fullmatch(self.pattern, digits):
                return int(digits)
        _expected(node, key, report, "a whole number of at most 9 digits")
        return None

    def schema(self) -> dict[str, Any]:
        bounds = {"minimum": 0, "maximum": 999_999_999, "pattern": f"^{self.pattern}$"}
        return {"type": ["integer", "string"], **bounds}


@dataclass(frozen=True)
class Flag:
    """True or false, in any of YAML's spellings, or else a value of the shape `otherwise`."""

    otherwise: Shape | None = None

    def read(self, node: Node, key: str, report: Report) -> Any:
        word = node.value.strip().lower() if isinstance(node.value, str) else None
        if word in _TRUE + _FALSE:
            return word in _TRUE
        if self.otherwise:
            return self.otherwise.read(node, key, report)
        _expected(node, key, report, "true or false")
        return None

    def schema(self) -> dict[str, Any]:
        other = self.otherwise.schema() if self.otherwise else {"enum": [*_TRUE, *_FALSE]}
        return {"anyOf": [{"type": "boolean"}, other]}


@dataclass(frozen=True)
class ListOf:
    """A list. With `or_one`, a lone item stands for a list of it."""

    item: Shape
    or_one: bool = False
    may_be_empty: bool = True

    def read(self, node: Node, key: str, report: Report) -> list[Located] | None:
        items = [node] if self.or_one and not isinstance(node.value, list) else node.value
        if isinstance(items, list) and (items or self.may_be_empty):
            return [Located(each.place, self.item.read(each, key, report)) for each in items]
        _expected(node, key, report, "a list" if self.may_be_empty else "a list of one or more")
        return None

    def schema(self) -> dict[str, Any]:
        item = self.item.schema()
        array = {"type": "array", "items": item, "minItems": int(not self.may_be_empty)}
        return {"anyOf": [item, array]} if self.or_one else array


@dataclass(frozen=True)
class MapOf:
    """A mapping whose keys the user chooses. `noun` is what one pair is called."""

    noun: str
    name: Shape
    type: Shape

    def read(self, node: Node, key: str, report: Report) -> dict[str, Located] | None:
        if not isinstance(node.value, dict):
            _expected(node, key, report, "a mapping from names to types")
            return None
        pairs = {}
        for text, (name, value) in node.value.items():
            is_named = self.name.read(name, f"a {self.noun}'s name", report) is not None
            kind = self.type.read(value, f"{self.noun} type", report)
            if is_named and text.strip() in pairs:
                report.add(name.place, f"duplicate {self.noun} {quoted(text.strip())}")
            pairs[text.strip()] = Located(name.place, kind if is_named else None)
        return pairs

    def schema(self) -> dict[str, Any]:
        names, types = self.name.schema(), self.type.schema()
        return {"type": "object", "propertyNames": names, "additionalProperties": types}


class Key(NamedTuple):
    """One key of a `Record`."""

    shape: Shape
    description: str
    required: bool = False


@dataclass(frozen=True)
class Record:
    """A mapping with fixed keys. A key with no value counts as left out."""

    noun: str
    keys: Mapping[str, Key]
    ignored_prefix: str | None = None

    def read(self, node: Node, key: str, report: Report) -> dict[str, Located] | None:
        if not isinstance(node.value, dict):
            _expected(node, self.noun, report, "a mapping of keys to values")
            return None
        values = {}
        for name, (label, value) in node.value.items():
            if name in self.keys:
                if value.value is not None:
                    read = self.keys[name].shape.read(value, name, report)
                    values[name] = Located(value.place, read)
            elif not (self.ignored_prefix and name.startswith(self.ignored_prefix)):
                report.unknown(label.place, f"unknown key {quoted(name)}", name, self.keys)
        for name, known in self.keys.items():
            if known.required and name not in values:
                report.add(node.place, f'{self.noun} needs the key "{name}"')
        return values

    def schema(self) -> dict[str, Any]:
        ignored = {f"^{self.ignored_prefix}": True} if self.ignored_prefix else {}
        return {
            "type": "object",
            "properties": {
                name: {"description": key.description, **key.shape.schema()}
                for name, key in self.keys.items()
            },
            **({"patternProperties": ignored} if ignored else {}),
            "required": [name for name, key in self.keys.items() if key.required],
            "additionalProperties": False,
        }
