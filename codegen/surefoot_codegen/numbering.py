"""Which numbers a catalogue may use."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from surefoot_codegen.model import Range

_FIRST_FREE = 7000


def is_left_to_users(number: int) -> bool:
    """Whether the SDK promises never to take `number`."""
    return number >= _FIRST_FREE or (number >= 1000 and number % 1000 >= 500)


def lay_out(declared: Sequence[Range], borrowed: Sequence[Range]) -> tuple[Range, ...]:
    """All ranges in order, each cut short by the next. A declared one replaces a borrowed one."""
    by_start = {each.start: each for each in (*borrowed, *declared)}
    ordered = [by_start[start] for start in sorted(by_start)]
    cut = [
        replace(each, end=min(each.end, following.start - 1))
        for each, following in pairwise(ordered)
    ]
    return (*cut, *ordered[-1:])


def range_of(number: int, ranges: Sequence[Range]) -> Range | None:
    """The one of the ordered `ranges` that holds `number`."""
    index = bisect_right(ranges, number, key=lambda each: each.start)
    return ranges[index - 1] if index and number <= ranges[index - 1].end else None


def objection(number: int, ranges: Sequence[Range], *, is_sdk: bool) -> str | None:
    """Why an entry may not have `number`, if it may not."""
    thousand = number // 1000 * 1000
    if number < 1000:
        return "is outside every range; numbers start at 1000"
    if is_sdk and is_left_to_users(number):
        return f"is in a range left to users; the SDK has x000 to x499, below {_FIRST_FREE}"
    if not is_sdk and not is_left_to_users(number):
        free = f"{thousand + 500} to {thousand + 999}"
        return f"is in a range reserved for the SDK; use {free}, or {_FIRST_FREE} upward"
    if range_of(number, ranges) is None:
        return f'is outside every range; add {{name: ..., start: {thousand}}} under "ranges"'
    return None
