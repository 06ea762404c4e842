"""Finishing what a handler left undone, so that it is not `executed` before its work has run.

A returned awaitable is awaited and a returned iterator is read, as part of the handler: on its
thread or task, under its timeout.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from surefoot.errors import LimitExceededError
from surefoot.tools.outcome import encode_result
from surefoot.tools.tool import Reported


def finished(handler: Callable[[], Any], limit: int) -> Any:
    """What a `def` handler comes to, or a coroutine that will."""
    result = handler()
    if hasattr(type(result), "__await__") or hasattr(type(result), "__anext__"):
        return _awaited(result, limit)
    return _drained(result, limit)


async def finished_async(handler: Callable[[], Any], limit: int) -> Any:
    """What an `async def` handler comes to."""
    return await _awaited(await handler(), limit)


async def _awaited(result: Any, limit: int) -> Any:
    while hasattr(type(result), "__await__"):
        result = await result
    if not hasattr(type(result), "__anext__"):
        return _drained(result, limit)
    counted = _counter(limit)
    return [counted(item) async for item in result]


def _drained(result: Any, limit: int) -> Any:
    if hasattr(type(result), "__next__") and not isinstance(result, io.IOBase):
        return list(map(_counter(limit), result))
    return result


def _counter(limit: int) -> Callable[[Any], Any]:
    size = 0

    def counted(item: Any) -> Any:
        nonlocal size
        size += len(encode_result(item)) + 1
        if size > limit:  # what the rest of it would have done is left undone
            raise Reported(
                LimitExceededError(
                    subject="The iterator that the tool returned",
                    limit=limit,
                    unit="bytes",
                    option="max_result_bytes",
                    side_effect_state="unknown",
                )
            )
        return item

    return counted
