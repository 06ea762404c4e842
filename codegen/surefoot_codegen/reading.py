"""YAML as a tree of located nodes, with aliases and merge keys resolved.

Scalars stay text, for the key they stand under decides their type: `"7001"` is a number and `no`
may be a code. The tree is built from parser events, so a limit holds before the work is done.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from surefoot_codegen.mistakes import Place, Refusal, Report, quoted

LARGEST_FILE = 4 * 2**20
MOST_VALUES = 500_000
DEEPEST = 20

_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "bool", "seq", "map")}
_QUOTE_IT = 'text that holds ": " or starts with a symbol such as { must be in quotes'


@dataclass(frozen=True, slots=True)
class Node:
    """A value and where it stands. A mapping goes from a key's text to its key and value."""

    place: Place
    value: str | list[Node] | dict[str, tuple[Node, Node]] | None


def _place(mark: Any) -> Place:
    return Place(mark.line + 1, mark.column + 1)


class _Builder:
    def __init__(self, events: Iterator[Any], report: Report) -> None:
        self.events = events
        self.report = report
        self.anchors: dict[str, tuple[Node, int, int]] = {}
        # Both count an alias as all that it stands for.
        self.values = self.characters = 0

    def stop(self, place: Place, text: str) -> Refusal:
        self.report.add(place, text)
        return self.report.refusal()

    def count(self, place: Place, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MOST_VALUES or self.characters > LARGEST_FILE:
            limit = f"{MOST_VALUES:,} values or {LARGEST_FILE:,} characters"
            raise self.stop(place, f"too large: over {limit}, with aliases expanded")

    def node(self, event: Any, depth: int) -> Node:
        place = _place(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), place)
        if depth > DEEPEST:
            raise self.stop(place, f"nested more than {DEEPEST} levels deep")
        if event.tag and event.tag not in _PLAIN_TAGS:
            self.report.add(place, f"the tag {quoted(event.tag)} is not allowed")
        values, characters = self.values, self.characters
        self.count(place, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.implicit[0] and event.value in ("", "~", "null")
            node = Node(place, None if is_null else event.value)
        else:
            items = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                items.append(self.node(inner, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Node(place, items if is_list else self.mapping(items))
        if event.anchor:
            self.anchors[event.anchor] = node, self.values - values, self.characters - characters
        return node

    def alias(self, name: str, place: Place) -> Node:
        if name not in self.anchors:
            text = f"the alias {quoted(name)} has no finished anchor before it"
            self.report.unknown(place, text, name, self.anchors)
            return Node(place, None)
        node, values, characters = self.anchors[name]
        self.count(place, values, characters)
        return Node(place, node.value)

    def mapping(self, items: list[Node]) -> dict[str, tuple[Node, Node]]:
        pairs: dict[str, tuple[Node, Node]] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.value, str):
                self.report.add(key.place, f"a key must be a word; {_QUOTE_IT}")
            elif key.value in pairs:
                first = pairs[key.value][0].place.line
                text = f"duplicate key {quoted(key.value)}, first on line {first}"
                self.report.add(key.place, text)
            else:
                pairs[key.value] = key, value
        if "<<" not in pairs:
            return pairs
        _, merge = pairs.pop("<<")
        merged: dict[str, tuple[Node, Node]] = {}
        for source in merge.value if isinstance(merge.value, list) else [merge]:
            if isinstance(source.value, dict):
                for name, pair in source.value.items():
                    merged.setdefault(name, pair)
            else:
                self.report.add(source.place, '"<<" takes a mapping, or a list of them')
        return merged | pairs

    def document(self) -> Node:
        roots = [self.node(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent)]
        roots = [root for root in roots if root.value is not None]
        if not roots:
            raise self.stop(Place(1, 1), 'the file is empty; it needs a list under "errors"')
        for other in roots[1:]:
            self.report.add(other.place, 'a catalogue is one document; remove the "---"')
        return roots[0]


def read(path: Path, report: Report) -> Node:
    """The file's tree. Raises `Refusal` if it is not YAML, or is past a limit."""
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    builder = _Builder(yaml.parse(data, yaml.CSafeLoader), report)
    if len(data) > LARGEST_FILE:
        raise builder.stop(Place(1, 1), f"too large: over {LARGEST_FILE // 2**20} MiB")
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        text = f"not valid YAML: {error.problem}"
        if error.context_mark:
            text += f" {error.context} from line {_place(error.context_mark).line}"
        advice = f"use plain spaces, not tabs or no-break spaces; {_QUOTE_IT}"
        raise builder.stop(_place(error.problem_mark), f"{text} ({advice})") from None
    except yaml.reader.ReaderError as error:
        lines = data[: error.position].split(b"\n")
        text = f"cannot be read as text: {error.reason}; save the file as UTF-8"
        raise builder.stop(Place(len(lines), len(lines[-1]) + 1), text) from None
