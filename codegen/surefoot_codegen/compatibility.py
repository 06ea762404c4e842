"""What changed between two versions of a catalogue, and whether it breaks callers."""

from collections.abc import Iterator
from typing import NamedTuple

from surefoot_codegen.model import Catalogue, Entry

BREAKING, ADDED, CHANGED = "breaking", "added", "changed"

_PROMISES = {
    "name": "name",
    "number": "number",
    "code": "code",
    "class_name": "class",
    "parent": "parent",
    "retryable": "retryable",
    "side_effect_state": "side_effect_state",
}


class Change(NamedTuple):
    """One difference. `kind` is `BREAKING`, `ADDED` or `CHANGED`."""

    kind: str
    text: str


def compare(old: Catalogue, new: Catalogue) -> Iterator[Change]:
    """Every difference that a caller could notice."""
    if old.enum != new.enum:
        yield Change(BREAKING, f"the enum was renamed from {old.enum} to {new.enum}")
    for number in sorted(old.retired - new.retired):
        yield Change(BREAKING, f"the number {number} was retired, and must stay so")
    by_name = {entry.name: entry for entry in new.entries}
    by_wire = {(entry.number, entry.code): entry for entry in new.entries}
    kept = set()
    for before in old.entries:
        label = f"{before.name} ({before.number})"
        if after := by_name.get(before.name) or by_wire.get((before.number, before.code)):
            kept.add(after.name)
            for kind, text in _compare_entry(before, after):
                yield Change(kind, f"{label}: {text}")
        elif before.deprecated and before.number in new.retired:
            yield Change(CHANGED, f"{label} was deprecated, and is now retired")
        else:
            step = "list its number under" if before.deprecated else "deprecate it first, then use"
            yield Change(BREAKING, f'{label} was removed; {step} "retired"')
    taken = dict.fromkeys(old.retired, "a retired error") | {e.number: e.name for e in old.entries}
    for entry in new.entries:
        if entry.name in kept:
            continue
        if entry.number in taken:
            yield Change(
                BREAKING, f"{entry.name} reuses {entry.number}, the number of {taken[entry.number]}"
            )
        else:
            yield Change(ADDED, f"{entry.name} ({entry.number})")


def _compare_entry(old: Entry, new: Entry) -> Iterator[Change]:
    for attribute, key in _PROMISES.items():
        before, after = getattr(old, attribute), getattr(new, attribute)
        if before != after:
            yield Change(BREAKING, f"{key} changed from {before} to {after}")
    yield from _compare_fields(old, new)
    if old.factory and old.factory != new.factory:
        yield Change(BREAKING, f"the factory {old.factory} was removed")
    elif old.factory and not _takes_the_same(old, new):
        yield Change(BREAKING, f"the parameters of the factory {old.factory} changed")
    if new.factory and new.factory != old.factory:
        yield Change(ADDED, f"the factory {new.factory}")
    if new.deprecated and not old.deprecated:
        yield Change(CHANGED, "now deprecated")
    if old.messages != new.messages:
        yield Change(CHANGED, "the message was reworded")


def _compare_fields(old: Entry, new: Entry) -> Iterator[Change]:
    known = {field.name: field for field in old.fields}
    for field in new.fields:
        before = known.pop(field.name, None)
        if not field.optional and (before is None or before.optional):
            yield Change(BREAKING, f"the field {field.name} is newly required")
        elif before is None:
            yield Change(ADDED, f"the optional field {field.name}")
        if before and before.type != field.type:
            text = f"the field {field.name} changed from {before.type} to {field.type}"
            yield Change(BREAKING, text)
    for name in (*known, *sorted(set(old.attributes) - set(new.attributes))):
        yield Change(BREAKING, f"the field {name} was removed")


def _takes_the_same(old: Entry, new: Entry) -> bool:
    """Whether positional arguments to the factory still mean what they did."""
    if "message" in (old.factory_takes, new.factory_takes):
        return old.factory_takes == new.factory_takes
    before, after = ([field.name for field in each.factory_fields] for each in (old, new))
    return after[: len(before)] == before
