"""From a file to a `Catalogue`: the defaults, and the rules that span more than one value.

A value that was already reported is `None` here. Checks skip it and go on, so that one run finds
every mistake and none is reported twice.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from surefoot_codegen import numbering, reserved
from surefoot_codegen.grammar import CATALOGUE
from surefoot_codegen.mistakes import Place, Report, quoted
from surefoot_codegen.model import Catalogue, Entry, Field, Range
from surefoot_codegen.placeholders import Template
from surefoot_codegen.reading import read
from surefoot_codegen.shapes import Located

LONGEST_LINEAGE = 100

_Values = Mapping[str, Located]
_NO_SDK = Catalogue(is_sdk=True, enum="", ranges=(), entries=(), retired=frozenset())


@dataclass(frozen=True)
class _Heritage:
    """What a class hands down. `types` has those of its own and its ancestors' attributes."""

    retryable: bool = False
    side_effect_state: str = "not_started"
    types: ChainMap[str, str] = field(default_factory=ChainMap)
    depth: int = 0

    def through(self, entry: Entry) -> "_Heritage":
        types = self.types.new_child(entry.attribute_types)
        return _Heritage(entry.retryable, entry.side_effect_state, types, self.depth + 1)


def _get(values: _Values, key: str, default: Any = None) -> Any:
    found = values.get(key)
    return default if found is None or found.value is None else found.value


def _items(values: _Values, key: str) -> list[Located]:
    return [item for item in _get(values, key, ()) if item.value is not None]


def _with_defaults(entry: Located) -> _Values:
    """An entry's values, plus the names made from its name, which are located at that name."""
    defaults = {"parent": Located(entry.place, "ModuleError")}
    if name := _get(entry.value, "name"):
        place = entry.value["name"].place
        camel = "".join(part.capitalize() for part in name.split("_"))
        defaults["code"] = Located(place, name.lower())
        defaults["class"] = Located(place, camel.removesuffix("Error") + "Error")
        defaults["summary"] = Located(place, name.replace("_", " ").capitalize() + ".")
    return {**defaults, **entry.value}


class _Loader:
    def __init__(self, top: _Values, sdk: Catalogue, report: Report) -> None:
        self.top, self.sdk, self.report = top, sdk, report
        self.is_sdk = sdk is _NO_SDK
        self.entries = [_with_defaults(entry) for entry in _items(top, "errors")]
        self.enum = _get(top, "enum", "ErrorCode")
        self.retired = frozenset(item.value for item in _items(top, "retired"))
        self.heritages = {
            "AgentError": _Heritage(),
            "ModuleError": _Heritage(side_effect_state="completed"),
        }
        for entry in sdk.entries:
            self.heritages[entry.class_name] = self.heritages[entry.parent].through(entry)
        # The SDK's factories are attributes of every ModuleError.
        own_factories = [_get(values, "factory") for values in self.entries]
        factories = own_factories if self.is_sdk else [entry.factory for entry in sdk.entries]
        self.attributes = reserved.ATTRIBUTES.union(factories)

    def catalogue(self) -> Catalogue:
        ranges = self.ranges()
        self.check_identities(ranges)
        entries = tuple(self.entry(values) for values in self.parents_first())
        self.report.raise_if_any()
        return Catalogue(self.is_sdk, self.enum, ranges, entries, self.retired)

    def check_unique(self, records: Iterable[_Values], key: str, noun: str) -> None:
        first: dict[Any, Place] = {}
        for values in records:
            if (value := _get(values, key)) in first:
                text = f"duplicate {noun} {quoted(str(value))}, first on line {first[value].line}"
                self.report.add(values[key].place, text)
            elif value is not None:
                first[value] = values[key].place

    def check_name(self, name: Located, noun: str, is_ours: bool, advice: str = "") -> None:
        ours = "hides an attribute of ours" if noun == "field" else "hides a name of ours"
        if why := reserved.python_objection(name.value) or (is_ours and ours):
            text = f"the {noun} {quoted(name.value)} {why}; {advice or 'choose another name'}"
            self.report.add(name.place, text)

    def ranges(self) -> tuple[Range, ...]:
        records = [item.value for item in _items(self.top, "ranges")]
        self.check_unique(records, "name", "range name")
        self.check_unique(records, "start", "range start")
        declared = [
            Range(_get(each, "name"), start, start // 1000 * 1000 + 999, _get(each, "summary", ""))
            for each in records
            if (start := _get(each, "start")) is not None
        ]
        return numbering.lay_out(declared, self.sdk.ranges)

    def check_identities(self, ranges: tuple[Range, ...]) -> None:
        for key in ("name", "number", "code", "class", "factory"):
            self.check_unique(self.without_repeated_names(key), key, key)
        names = reserved.MODULE_NAMES | self.heritages.keys()
        if _get(self.top, "enum"):
            self.check_name(self.top["enum"], "enum", self.enum in names)
        codes = {"agent_error": "AgentError"} | {e.code: e.class_name for e in self.sdk.entries}
        for values in self.entries:
            if name := _get(values, "class"):
                is_ours = name in names or name == self.enum
                self.check_name(values["class"], "class", is_ours, 'give it another "class"')
            if name := _get(values, "factory"):
                is_ours = name in names or (self.is_sdk and name in reserved.ATTRIBUTES)
                self.check_name(values["factory"], "factory", is_ours)
            if (code := _get(values, "code")) in codes:
                text = f'the code "{code}" clashes with the SDK\'s {codes[code]}'
                self.report.add(values["code"].place, f'{text}; give it another "code"')
            if (number := _get(values, "number")) is not None:
                why = numbering.objection(number, ranges, is_sdk=self.is_sdk)
                if number in self.retired:
                    why = "is retired, and a retired number is never reused"
                if why:
                    self.report.add(values["number"].place, f"the number {number} {why}")

    def without_repeated_names(self, key: str) -> Iterable[_Values]:
        """The entries, less those whose `key` repeats only because it is made from the name."""
        seen = set()
        for values in self.entries:
            name = _get(values, "name")
            is_made = name and key != "name" and key in values
            if not (is_made and name in seen and values[key].place == values["name"].place):
                yield values
            seen.add(name)

    def parents_first(self) -> Iterable[_Values]:
        index_of = {_get(values, "class"): index for index, values in enumerate(self.entries)}
        index_of.pop(None, None)
        known = [*self.heritages, *index_of]
        done: set[int] = set()
        for start in range(len(self.entries)):
            lineage: dict[int, None] = {}
            index: int | None = start
            while index is not None and index not in done:
                if index in lineage:
                    self.report_cycle([*lineage][[*lineage].index(index) :])
                    break
                lineage[index] = None
                place, parent = self.entries[index]["parent"]
                index = None if parent in self.heritages else index_of.get(parent)
                if parent and parent not in self.heritages and index is None:
                    self.report.unknown(place, f"unknown parent {quoted(parent)}", parent, known)
            done.update(lineage)
            yield from (self.entries[each] for each in reversed(lineage))

    def report_cycle(self, indexes: list[int]) -> None:
        members = [self.entries[index] for index in (*indexes, indexes[0])]
        path = " -> ".join(values["class"].value for values in members)
        self.report.add(members[0]["parent"].place, f"parent cycle: {path}")

    def entry(self, values: _Values) -> Entry:
        parent = _get(values, "parent")
        heritage = self.heritages.get(parent, _Heritage())
        if heritage.depth >= LONGEST_LINEAGE:
            text = f"a class may have at most {LONGEST_LINEAGE} ancestors in catalogues"
            self.report.add(values["parent"].place, text)
            heritage = _Heritage()
        fields = {
            name: Field(name, (kind or "").removesuffix("?"), (kind or "").endswith("?"))
            for name, (_, kind) in _get(values, "fields", {}).items()
        }
        messages = self.templates(values, "message", fields)
        deprecated = _get(values, "deprecated") or None
        entry = Entry(
            name=_get(values, "name"),
            number=_get(values, "number"),
            code=_get(values, "code"),
            class_name=_get(values, "class"),
            parent=parent,
            retryable=_get(values, "retryable", heritage.retryable),
            side_effect_state=_get(values, "side_effect_state", heritage.side_effect_state),
            summary=_get(values, "summary"),
            fields=tuple(fields.values()),
            attributes=tuple(item.value for item in _items(values, "attributes")),
            messages=messages,
            hints=self.templates(values, "hint", fields),
            factory=_get(values, "factory"),
            factory_takes=_get(values, "factory_takes", "fields" if messages else "message"),
            deprecated="It may be removed." if deprecated is True else deprecated,
        )
        self.check_attributes(values, entry, heritage)
        if entry.class_name:
            self.heritages.setdefault(entry.class_name, heritage.through(entry))
        return entry

    def check_attributes(self, values: _Values, entry: Entry, heritage: _Heritage) -> None:
        declared = _get(values, "fields", {})
        named = [Located(place, name) for name, (place, kind) in declared.items() if kind]
        types, seen = entry.attribute_types, set()
        for each in (*named, *_items(values, "attributes")):
            place, name = each
            if name in seen:
                self.report.add(place, f"duplicate field {quoted(name)}")
            elif name not in types:  # retry_after, which every error has
                if declared[name].value not in ("float", "float?"):
                    self.report.add(place, 'the field "retry_after" must be float or float?')
            elif (inherited := heritage.types.get(name)) and inherited != types[name]:
                text = f"the field {quoted(name)} is {inherited} in a parent, and must stay so"
                self.report.add(place, text)
            else:
                self.check_name(each, "field", name in self.attributes)
            seen.add(name)

    def templates(
        self, values: _Values, key: str, fields: Mapping[str, Field]
    ) -> tuple[Template, ...]:
        items = _items(values, key)
        templates = tuple(Template(item.value) for item in items)
        if "fields" in values and values["fields"].value is None:
            return templates
        for item, template in zip(items, templates, strict=True):
            for name in template.placeholders:
                if name not in fields:
                    self.report_placeholder(item.place, name, fields)
        optional = {name for name, each in fields.items() if each.optional}
        is_whole = key == "message" and templates and len(items) == len(_get(values, key))
        if is_whole and all(optional.intersection(each.placeholders) for each in templates):
            text = "this can leave no message, as every template needs an optional field"
            self.report.add(values[key].place, f"{text}; end the list with one that needs none")
        return templates

    def report_placeholder(self, place: Place, name: str, fields: Iterable[str]) -> None:
        text = f"the placeholder {quoted(f'{{{name}}}')} is not a field"
        if name.isidentifier() and fields:
            self.report.unknown(place, text, name, fields)
        elif name.isidentifier():
            self.report.add(place, f'{text}; add it under "fields", or double its braces')
        else:
            advice = "only a field's bare name may stand there; double the braces for plain text"
            self.report.add(place, f"{text}; {advice}")


def _sdk_path() -> Path:
    """Surefoot's own catalogue: the copy in the wheel or, in a checkout, its source."""
    package = Path(__file__).parent
    bundled = package / "errors.yaml"
    return bundled if bundled.exists() else package.parents[1] / "spec/errors.yaml"


@cache
def sdk_catalogue() -> Catalogue:
    """The catalogue whose classes and ranges every other one may use."""
    return load(_sdk_path())


def load(path: Path, *, is_sdk: bool = False) -> Catalogue:
    """The catalogue in a file. Raises `Refusal` with all its mistakes."""
    report = Report(str(path))
    top = CATALOGUE.read(read(path, report), "", report)
    if top is None:
        raise report.refusal()
    is_sdk = is_sdk or _get(top, "sdk") or path.samefile(_sdk_path())
    return _Loader(top, _NO_SDK if is_sdk else sdk_catalogue(), report).catalogue()
