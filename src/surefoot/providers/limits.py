"""How much a reply may hold. The limits on its bytes are the transport's."""

from __future__ import annotations

from surefoot.errors import LimitExceededError

MAX_TOOL_CALLS = 128
MAX_DEPTH = 128  # what is deeper could not be stored or sent back
MAX_VALUES = 1_000_000


def check_call_count(calls: int) -> None:
    """Refuse a reply that has this many tool calls so far."""
    if calls > MAX_TOOL_CALLS:
        raise LimitExceededError(subject="The reply", limit=MAX_TOOL_CALLS, unit="tool calls")


def check_value_count(json: bytes) -> None:
    """Refuse JSON, unparsed, that could take thirty times its size in memory."""
    if len(json) > MAX_VALUES and sum(map(json.count, b",[{")) > MAX_VALUES:
        raise LimitExceededError(
            subject="The reply's JSON", limit=MAX_VALUES, unit="commas and opening brackets"
        )
