"""A valid catalogue, with every default filled in."""

from dataclasses import dataclass

from surefoot_codegen.placeholders import Template


@dataclass(frozen=True)
class Field:
    """A typed value that an error carries."""

    name: str
    type: str
    optional: bool


@dataclass(frozen=True)
class Range:
    """A group of numbers, from `start` to `end` inclusive."""

    name: str
    start: int
    end: int
    summary: str


@dataclass(frozen=True)
class Entry:
    """One error."""

    name: str
    number: int
    code: str
    class_name: str
    parent: str
    retryable: bool
    side_effect_state: str
    summary: str
    fields: tuple[Field, ...]
    attributes: tuple[str, ...]
    messages: tuple[Template, ...]
    hints: tuple[Template, ...]
    factory: str | None
    factory_takes: str
    deprecated: str | None

    @property
    def own_fields(self) -> tuple[Field, ...]:
        """The fields but for `retry_after`, which every error has already."""
        return tuple(field for field in self.fields if field.name != "retry_after")

    @property
    def attribute_types(self) -> dict[str, str]:
        """The type of each attribute that the class declares."""
        types = {field.name: field.type for field in self.own_fields}
        return types | dict.fromkeys(self.attributes, "Any")

    @property
    def factory_fields(self) -> tuple[Field, ...]:
        """The factory's parameters: required fields, then optional ones, each in order."""
        return tuple(sorted(self.fields, key=lambda field: field.optional))


@dataclass(frozen=True)
class Catalogue:
    """Entries come after their parents. `ranges` includes those borrowed from the SDK."""

    is_sdk: bool
    enum: str
    ranges: tuple[Range, ...]
    entries: tuple[Entry, ...]
    retired: frozenset[int]
