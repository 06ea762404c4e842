"""What each type hint accepts, what the function then gets, and which hints are refused."""

import collections
import dataclasses
import datetime as dt
import enum
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
)

import annotated_types
import attrs
import msgspec
import pydantic
import pytest
from msgspec import Meta
from typing_extensions import TypeAliasType

from surefoot import ConfigurationError, Email, NonEmptyStr, tool

T = TypeVar("T")
DAY, ID = dt.date(2027, 1, 31), "123e4567-e89b-12d3-a456-426614174000"
Cents = NewType("Cents", int)
Price = TypeAliasType("Price", Annotated[Decimal, Meta(gt=0)])
Page = TypeAliasType("Page", list[T], type_params=(T,))


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    LOW = 1


@dataclasses.dataclass
class Line:
    sku: str
    count: int = 1


@dataclasses.dataclass
class Twin(Line):
    pass


@dataclasses.dataclass
class Tree:
    day: dt.date
    children: list["Tree"]


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@attrs.define
class Account:
    _number: int = attrs.field(validator=attrs.validators.gt(0))


class Person(msgspec.Struct, rename="camel", tag=True):
    first_name: str


class Filter(TypedDict):
    text: str
    since: NotRequired[dt.date]


class Entry(NamedTuple):
    line: Line
    account: Account | None = None


class Payment(pydantic.BaseModel):
    amount: Decimal = pydantic.Field(decimal_places=2, alias="Amount")
    parts: list["Payment"] = []


def taking(hint):
    def take(value):
        return value

    take.__annotations__ = {"value": hint}
    return tool(take)


ACCEPTED = [
    (str, "1", "1"),
    (bool, False, False),
    (int, 2.0, 2),
    (int, 10**30, 10**30),
    (float, 1, 1.0),
    (None, None, None),
    (Any, [{"a": None}], [{"a": None}]),
    (object, 1.5, 1.5),
    (Literal[1, 2], 1.0, 1),
    (Literal[1, True], True, True),
    (Literal[Colour.RED], "red", Colour.RED),
    (Colour, "red", Colour.RED),
    (Level, 1, Level.LOW),
    (Decimal, "1.10", Decimal("1.10")),
    (Decimal, 19.99, Decimal("19.99")),
    (dt.datetime, "2027-01-31T09:30:00Z", dt.datetime(2027, 1, 31, 9, 30, tzinfo=dt.UTC)),
    (dt.date, "2027-01-31", DAY),
    (dt.time, "09:30:00", dt.time(9, 30)),
    (dt.timedelta, "PT90S", dt.timedelta(seconds=90)),
    (uuid.UUID, ID, uuid.UUID(ID)),
    (Path, "a/b", Path("a/b")),
    (bytes, "aGk=", b"hi"),
    (bytearray, "aGk=", bytearray(b"hi")),
    (list[dt.date], ["2027-01-31"], [DAY]),
    (tuple[int, str], [1, "a"], (1, "a")),
    (tuple[int, ...], [1.0, 2], (1, 2)),
    (set[int], [1], {1}),
    (frozenset[str], ["a"], frozenset("a")),
    (Sequence[int], [1], (1,)),
    (Collection[int], [1], [1]),
    (dict[int, Colour], {"-1": "red"}, {-1: Colour.RED}),
    (Mapping[Colour, float], {"red": 1}, {Colour.RED: 1.0}),
    (collections.Counter[str], {"a": 2}, collections.Counter("aa")),
    (Line, {"sku": "a"}, Line("a")),
    (Line, Line("a", 2), Line("a", 2)),
    (Account, {"number": 7}, Account(7)),
    (Person, {"type": "Person", "firstName": "Ann"}, Person("Ann")),
    (Filter, {"text": "a", "since": "2027-01-31"}, {"text": "a", "since": DAY}),
    (Entry, [{"sku": "a"}], Entry(Line("a"))),
    (
        Payment,
        {"Amount": "1.5", "parts": [{"Amount": 1}]},
        Payment(Amount="1.5", parts=[{"Amount": 1}]),
    ),
    (Tree, Tree(DAY, [Tree(DAY, [])]), Tree(DAY, [Tree(DAY, [])])),
    (Box[dt.date], {"item": "2027-01-31"}, Box(DAY)),
    (Line | Account, {"number": 7}, Account(7)),
    (Line | None, None, None),
    (float | int, 1, 1),
    (dt.date | int, "2027-01-31", DAY),
    (Cents, 5.0, 5),
    (Page[dt.date], ["2027-01-31"], [DAY]),
    (Annotated[Page[int], Meta(max_length=1)] | None, [1.0], [1]),
    (Annotated[Cents, Meta(gt=0)] | None, 5.0, 5),
    (list[Annotated[Price, Meta(le=5)]], ["0.5"], [Decimal("0.5")]),
    (list[Price], ["0.5"], [Decimal("0.5")]),
    (Email, "ann@example.com", "ann@example.com"),
    (Annotated[float, Meta(multiple_of=0.01)], 19.99, 19.99),
    (Annotated[int | None, Meta(gt=0)], None, None),
]
REFUSED = [
    (str, None, "", "type"),
    (bool, "false", "", "type"),
    (int, "2", "", "type"),
    (int, 1.9, "", "type"),
    (int, True, "", "type"),
    (int, 1e30, "", "validator"),
    (float, float("nan"), "", "type"),
    (list[float | None], [float("inf")], "[0]", "type"),
    (list[str], "abc", "", "type"),
    (Colour, "RED", "", "enum"),
    (Decimal, "NaN", "", "format"),
    (Decimal, 0.1 + 0.2, "", "validator"),
    (dt.datetime, "2027-01-31T09:30:00", "", "format"),
    (dt.date, "2027-02-30", "", "format"),
    (uuid.UUID, "123", "", "format"),
    (bytes, "!", "", "validator"),
    (tuple[int, str], [1], "", "minItems"),
    (set[int], [1, 1], "", "uniqueItems"),
    (dict[int, str], {"1": "a", "01": "b"}, "", "propertyNames"),
    (list[Line], [{"sku": "a"}, {}], "[1].sku", "required"),
    (Line, {"sku": "a", "cuont": 2}, ".cuont", "additionalProperties"),
    (Entry, [{"sku": "a", "cuont": 2}], "[0].cuont", "additionalProperties"),
    (Entry, [{"sku": "a"}, {"number": -1}], "[1]", "validator"),
    (Payment, {"Amount": 1, "extra": 1}, ".extra", "additionalProperties"),
    (Payment, {"Amount": 1.234}, ".Amount", "validator"),
    (Tree, Tree(DAY, [Tree("x", [])]), ".children[0].day", "format"),
    (Line | Account, {"sku": 1}, ".sku", "type"),
    (Page[int], ["1"], "[0]", "type"),
    (Annotated[Cents, Meta(gt=0)], 0, "", "exclusiveMinimum"),
    (list[Annotated[Price, Meta(le=5)]], ["6"], "[0]", "maximum"),
    (Price, "-1", "", "exclusiveMinimum"),
    (Email, "ann@example.com\nBcc: eve@example.com", "", "format"),
    (NonEmptyStr, " ", "", "pattern"),
    (Annotated[int, annotated_types.Interval(gt=0, le=5)], 6, "", "maximum"),
    (Annotated[list[int], Meta(max_length=1)], [1, 2], "", "maxItems"),
    (Annotated[str, pydantic.Field(pattern="^a+$")], "a\n", "", "pattern"),
    (Annotated[Decimal, Meta(multiple_of=0.01)], "1.234", "", "multipleOf"),
]


def label(value):
    return getattr(value, "__name__", "")


@pytest.mark.parametrize(("hint", "sent", "got"), ACCEPTED, ids=label)
def test_the_function_gets_the_type_that_it_asked_for(client, hint, sent, got):
    result = client.router(tools=[taking(hint)]).execute("take", {"value": sent}).unwrap()
    assert (result, repr(result)) == (got, repr(got))


@pytest.mark.parametrize(("hint", "sent", "path", "code"), REFUSED, ids=label)
def test_nothing_is_coerced(client, hint, sent, path, code):
    outcome = client.router(tools=[taking(hint)]).execute("take", {"value": sent})
    assert [(issue.path, issue.code) for issue in outcome.issues] == [(f"value{path}", code)]


def test_a_naive_datetime_is_told_what_it_lacks(client):
    outcome = client.router(tools=[taking(dt.datetime)]).execute(
        "take", {"value": "2027-01-31T09:30:00"}
    )
    assert "with an offset" in outcome.issues[0].message


@pytest.mark.parametrize(
    ("hint", "why"),
    [
        (complex, "not JSON data"),
        ({"a": int}, "not a type"),
        (list[Callable], "not JSON data"),
        (Line | Twin, "same fields"),
        (dict[float, int], "keys"),
        (dict[Level, int], "keys"),
        (dict[Annotated[int, Meta(gt=0)], int], "keys"),
        (list[Annotated[int, {}]], "unhashable"),
        (Annotated[dt.date, annotated_types.Gt(DAY)], "only numbers"),
        (Annotated[dt.datetime, Meta(tz=False)], "tz"),
        (Annotated[bytes, Meta(max_length=2)], "base64"),
        (Annotated[str, pydantic.AfterValidator(str.lower)], "validator function"),
        (Annotated[Decimal, pydantic.Field(decimal_places=0)], "decimal_places"),
        (Annotated[str, pydantic.StringConstraints(strip_whitespace=True)], "strip_whitespace"),
        (pydantic.FilePath, "path_type"),
    ],
    ids=label,
)
def test_a_hint_that_would_not_be_enforced_is_refused_at_definition(hint, why):
    with pytest.raises(ConfigurationError, match=f'"value".*{why}'):
        taking(hint)
