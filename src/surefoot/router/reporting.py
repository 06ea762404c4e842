"""Telling listeners where a router's call begins and ends."""

from __future__ import annotations

from collections.abc import Coroutine
from time import monotonic
from typing import Any, TypeVar

from surefoot import events
from surefoot.errors import AbortError, AgentError
from surefoot.runtime.reporter import Reporter
from surefoot.tools.call import Call, Caller

T = TypeVar("T")


def reported(
    method: str, call: Call, caller: Caller, work: Coroutine[Any, Any, T]
) -> Coroutine[Any, Any, T]:
    """`work`, between `router.start` and `router.end` if anybody listens."""
    return _between_events(method, call, caller.reporter, work) if caller.reporter.active else work


async def _between_events(
    method: str, call: Call, reporter: Reporter, work: Coroutine[Any, Any, T]
) -> T:
    started = monotonic()

    def end(status: str, error: AgentError | None) -> None:
        state = error.side_effect_state if error else call.operation.side_effect_state
        reporter.emit(
            events.RouterEnd(reporter.run_id, status, state, error, monotonic() - started)
        )

    reporter.emit(events.RouterStart(reporter.run_id, method))
    try:
        result = await work
    except AgentError as error:
        end("failed", error)
        raise
    except BaseException:
        end("cancelled", AbortError(side_effect_state=call.operation.side_effect_state))
        raise
    end(getattr(result, "status", "discovered"), getattr(result, "error", None))
    return result
