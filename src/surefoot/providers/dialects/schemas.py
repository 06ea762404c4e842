"""Fitting JSON Schemas to what providers take. Values are always checked against the original."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from surefoot.errors import UnsupportedSchemaError
from surefoot.providers.contract import ToolSpec

Schema = dict[str, Any]

_BRANCHES = ("allOf", "anyOf", "oneOf")
_DEFINITIONS = ("$defs", "definitions")
_NAMED_CHILDREN = ("properties", "patternProperties", *_DEFINITIONS)
_CHILDREN = ("items", "prefixItems", "additionalProperties", "not", "then", "else", *_BRANCHES)
_NOT_AT_ROOT = (*_BRANCHES, "not", "enum", "const")
_NO_MEANING = ("$schema", "$id", "$comment", "discriminator")
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


class _Unfit(Exception):
    """The schema cannot be put this way; the argument says why."""


def tool_schema(tool: ToolSpec) -> Schema:
    """A schema that every provider takes for a tool: a plain object at its root."""
    try:
        schema = _object_root(_copy(tool.schema))
        for node in _nodes(schema):
            if isinstance(node.get("$ref"), str):
                _resolve(schema, node["$ref"])
            if node.get("type") == "array":
                node.setdefault("items", {})  # OpenAI insists
        return schema
    except _Unfit as unfit:
        reason = str(unfit)
    except RecursionError:
        reason = "it is nested too deeply, or its root refers to itself"
    except (TypeError, ValueError, AttributeError):
        reason = "it is not a JSON Schema"
    raise UnsupportedSchemaError(tool_id=tool.name, reason=reason)


def _copy(schema: Mapping[str, Any]) -> Schema:
    copy: Schema = msgspec.to_builtins(dict(schema))
    copy.pop("$schema", None)
    return copy


def _nodes(node: Any) -> Iterator[Schema]:
    if isinstance(node, list):
        for each in node:
            yield from _nodes(each)
    elif isinstance(node, dict):
        yield node
        for name in node.keys() & _CHILDREN:
            yield from _nodes(node[name])
        for name in node.keys() & _NAMED_CHILDREN:
            yield from _nodes(list(node[name].values()))


def _resolve(root: Schema, reference: str) -> Any:
    if not reference.startswith("#"):
        raise _Unfit("it refers to another document")
    target: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            target = target[int(step) if isinstance(target, list) else step]
    except (LookupError, TypeError, ValueError):
        raise _Unfit(f"nothing is at {reference}") from None
    return target


def _object_root(root: Schema) -> Schema:
    """Fold references and alternatives at the root into one object that admits them all."""
    folded = _fold(root, root)
    if folded is None:
        raise _Unfit("its root is not an object")
    if rules := {name: root[name] for name in _NOT_AT_ROOT if name in root}:
        _note(folded, rules)
    return folded


def _fold(root: Schema, node: Any) -> Schema | None:
    if not isinstance(node, dict):
        return {"properties": {}} if node else None
    kinds = node.get("type", "object")
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        return None
    if "$ref" in node:
        beside = {name: value for name, value in node.items() if name != "$ref"}
        return _fold(root, {**_resolve(root, node["$ref"]), **beside})
    folded = {name: value for name, value in node.items() if name not in _NOT_AT_ROOT}
    folded["type"] = "object"
    own = folded["properties"] = dict(node.get("properties") or {})
    for keyword in _BRANCHES:
        if keyword not in node:
            continue
        candidates = [_fold(root, branch) for branch in node[keyword]]
        branches = [branch for branch in candidates if branch is not None]
        if not branches or (keyword == "allOf" and None in candidates):
            return None
        offered: dict[str, list[Any]] = {}
        for branch in branches:
            for name, shape in branch["properties"].items():
                if shape not in offered.setdefault(name, []):
                    offered[name].append(shape)
        for name, shapes in offered.items():
            joined = {"allOf" if keyword == "allOf" else "anyOf": shapes}
            own.setdefault(name, shapes[0] if len(shapes) == 1 else joined)
        needs = [set(branch.get("required", ())) for branch in branches]
        needed = set.union(*needs) if keyword == "allOf" else set.intersection(*needs)
        if needed:
            folded["required"] = sorted(needed.union(folded.get("required", ())))
    return folded


def _note(node: Schema, rules: Schema) -> None:
    """Tell the model in words what the provider cannot enforce."""
    note = json.dumps(rules, ensure_ascii=False, separators=(",", ":"))
    node["description"] = f"{node.get('description', '')} {note}".lstrip()


class SchemaRules(NamedTuple):
    """What a provider's constrained output mode can express."""

    keywords: frozenset[str]
    """Those it takes beyond types, properties, items, `enum`, `anyOf` and `$ref`."""
    formats: frozenset[str]
    closed: bool
    """Every value has a stated type, and every object lists all of its keys."""
    all_required: bool = False
    recursion: bool = False
    limits: tuple[tuple[str, int], ...] = ()


class OutputSchema:
    """The final answer's schema, in each form in which it may be sent."""

    def __init__(self, original: Mapping[str, Any], rules: SchemaRules) -> None:
        self.original = original
        self.loose = _copy(original)
        if "$ref" in self.loose:
            self.loose = _fold(self.loose, self.loose) or self.loose
        self.instruction = (
            "Your final answer must be one JSON object that matches this JSON Schema, with no "
            "other text and no code fence:\n"
            + json.dumps(self.loose, ensure_ascii=False, separators=(",", ":"))
        )
        self.strict: Schema | None
        """The form for the provider's constrained mode, if there is one."""
        try:
            self.strict = _Narrowing(self.loose, rules).result()
        except _Unfit:
            self.strict = None

    def openai_format(self) -> Schema:
        """The named schema that both OpenAI dialects take."""
        return {"name": "output", "schema": self.strict or self.loose, "strict": bool(self.strict)}


class _Narrowing:
    """Rewrites one schema under one set of rules, counting what the rules limit."""

    def __init__(self, root: Schema, rules: SchemaRules) -> None:
        self.root = root
        self.rules = rules
        self.counts: Counter[str] = Counter()
        self.depths: dict[str, int | None] = {}

    def result(self) -> Schema:
        if self.rules.closed and self.root.keys() & _BRANCHES:
            raise _Unfit("alternatives at the root")
        narrowed = self.node(self.root)
        self.counts["depth"] = self.depth(narrowed, narrowed)
        if any(self.counts[name] > limit for name, limit in self.rules.limits):
            raise _Unfit("too large")
        return narrowed

    def node(self, given: Any) -> Schema:
        rules = self.rules
        if not isinstance(given, dict):
            raise _Unfit("a boolean schema")
        rest = {name: value for name, value in given.items() if name not in _NO_MEANING}
        if "allOf" in rest:
            if len(parts := rest.pop("allOf")) != 1 or not isinstance(parts[0], dict):
                raise _Unfit("an intersection")
            return self.node({**parts[0], **rest})
        if "const" in rest:
            rest["enum"] = [rest.pop("const")]
        node = {n: rest.pop(n) for n in ("type", "title", "description", "enum") if n in rest}
        if "enum" in node:
            self.counts["enum"] += len(node["enum"])
            kinds = list(dict.fromkeys(_JSON_TYPES.get(type(value)) for value in node["enum"]))
            if None in kinds or not kinds:
                raise _Unfit("an enum of objects or lists")
            node.setdefault("type", kinds[0] if len(kinds) == 1 else kinds)
        for name in rest.keys() & _DEFINITIONS:
            node[name] = {key: self.node(each) for key, each in rest.pop(name).items()}
        if branches := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            node["anyOf"] = [self.node(branch) for branch in branches]
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        self.counts["unions"] += bool(branches) or len(kinds) > 1
        if "object" in kinds:
            self.fill_object(node, rest)
        if "array" in kinds:
            self.fill_array(node, rest)
        reference = rest.pop("$ref", None)
        if rules.closed and not (reference or branches or "type" in node):
            raise _Unfit("a value of any type")
        if rest.get("format") in rules.formats:
            node["format"] = rest.pop("format")
        node |= {name: rest.pop(name) for name in sorted(rest.keys() & rules.keywords)}
        if rest:
            _note(node, rest)
        if reference and node:  # nothing may stand beside a reference
            return {**node, "anyOf": [{"$ref": reference}]}
        return {"$ref": reference} if reference else node

    def fill_object(self, node: Schema, rest: Schema) -> None:
        others = rest.pop("additionalProperties", None)
        properties = rest.pop("properties", None)
        required = rest.pop("required", [])
        if self.rules.closed:
            if others or others == {} or (not properties and others is None):
                raise _Unfit("an object with free keys")
            if "patternProperties" in rest or not set(required) <= set(properties or ()):
                raise _Unfit("an object with keys that it does not list")
            others = False
        properties = properties or {}
        optional = [shape for name, shape in properties.items() if name not in required]
        node["properties"] = {name: self.node(shape) for name, shape in properties.items()}
        self.counts.update(properties=len(properties), optional=len(optional))
        if self.rules.all_required:
            if not all(map(_has_neutral_value, optional)):
                raise _Unfit("an optional field whose value the model would have to invent")
            required = list(properties)
        node["required"] = required
        if others is not None:
            node["additionalProperties"] = self.node(others) if isinstance(others, dict) else others

    def fill_array(self, node: Schema, rest: Schema) -> None:
        if "prefixItems" in rest:
            if self.rules.closed:
                raise _Unfit("a tuple")
            node["prefixItems"] = [self.node(each) for each in rest.pop("prefixItems")]
        items = rest.pop("items", {})
        if isinstance(items, dict) or self.rules.closed:
            node["items"] = self.node(items)

    def depth(self, root: Schema, node: Schema) -> int:
        """Levels of objects and arrays, through references. Finds recursion on the way."""
        if (reference := node.get("$ref")) is not None:
            if reference not in self.depths:
                self.depths[reference] = None
                self.depths[reference] = self.depth(root, _resolve(root, reference))
            if self.depths[reference] is None and not self.rules.recursion:
                raise _Unfit("recursion")
            return self.depths[reference] or 0
        inside = [*node.get("properties", {}).values(), *node.get("prefixItems", ())]
        inside += [node[name] for name in ("items", "additionalProperties") if node.get(name)]
        below = [1 + self.depth(root, each) for each in inside if isinstance(each, dict)]
        return max(below + [self.depth(root, each) for each in node.get("anyOf", ())], default=0)


def _has_neutral_value(shape: Schema) -> bool:
    """Whether a model with nothing to say can give the default, null or an empty list."""
    kinds = shape["type"] if isinstance(shape.get("type"), list) else [shape.get("type")]
    may_be_empty = "null" in kinds or ("array" in kinds and not shape.get("minItems"))
    return (
        "default" in shape or may_be_empty or any(map(_has_neutral_value, shape.get("anyOf", ())))
    )


STRING_FORMATS = frozenset(
    ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
)
BOUNDS = frozenset(("minimum", "maximum", "minItems", "maxItems"))
OPENAI_RULES = SchemaRules(
    keywords=BOUNDS | {"pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"},
    formats=STRING_FORMATS,
    closed=True,
    all_required=True,
    recursion=True,
    limits=(("properties", 5000), ("depth", 10), ("enum", 1000)),
)
