"""An agent as another's tool: a run inside a run, in the parent's store.

It shares the parent's cancellation, deadline, budget, listeners, `deps` and `principal`. Its id
follows from the calling operation, so a resumed parent resumes it rather than starting it again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

from surefoot.agent.context import RunContext
from surefoot.agent.core import AgentCore, prompt_message
from surefoot.agent.options import RUN_RULES
from surefoot.agent.recovery import child_run_id
from surefoot.agent.run import POLL_SECONDS, Run
from surefoot.errors import AbortError, AgentError, OutcomeUnknownError
from surefoot.runtime import AsyncRuntime, BlockingRuntime, Runtime
from surefoot.stores import runs
from surefoot.tools.context import ToolContext
from surefoot.tools.tool import Reported, Tool

_SCHEMA = {
    "type": "object",
    "properties": {
        "request": {
            "type": "string",
            "pattern": r"\S",
            "description": "The whole task, with every fact that is needed for it.",
        }
    },
    "required": ["request"],
    "additionalProperties": False,
}
_STOPS_THE_PARENT = ("aborted", "approval_required", "conflict", "in_progress", "store_unavailable")


def delegating_tool(
    core: AgentCore, is_async: bool, name: str | None, description: str | None
) -> Tool:
    """The tool for `as_tool`. It is a read if all of the agent's own tools are."""

    def delegate(arguments: dict[str, Any], context: ToolContext) -> Any:
        if is_async:
            return _delegate(core, AsyncRuntime, arguments["request"], context)
        return BlockingRuntime(None, None).complete(
            _delegate(core, BlockingRuntime, arguments["request"], context)
        )

    catalogue, name = core.catalogue, name or core.options.name
    reads = not catalogue.sources and all(each.effect == "read" for each in catalogue.fixed.tools)
    handler: Callable[..., Any] = delegate
    made: Tool = Tool(
        name,
        description or f"Hand a task to the {name} agent, and get its answer.",
        _SCHEMA,
        handler,
        {"effect": "read" if reads else "write"},
    )
    return made._variant(_is_async=is_async, _delegates=True, _takes_context=True)


async def _delegate(
    core: AgentCore, kind: type[Runtime], request: str, context: ToolContext
) -> Any:
    parent: RunContext | None = context._host
    given = {"cancel": context.cancel, "deps": context.deps, "principal": context.principal}
    options = core.options.overridden(given, RUN_RULES)
    runtime = core.runtime(kind, options, "run")
    operation_id, run_id = context.operation_id, child_run_id(context.operation_id)
    prompt, child = prompt_message(request), None
    try:
        resumes = parent is not None and await _has_begun(
            parent, runtime, options.name, operation_id
        )
        child = Run(
            core, options, runtime, run_id, None if resumes else prompt, {}, parent, operation_id
        )
        result = await child.execute()
    except asyncio.CancelledError:  # of the task that the parent made for this call
        stopped = AbortError(side_effect_state=child.effects.state if child else "unknown")
        raise Reported(stopped, halts=True) from None
    except AgentError as error:
        if parent is None and error.code == "approval_required":
            error.side_effect_state = "unknown"  # it may yet run, out of a router's sight
        halts = parent is not None and (child is None or _halts(child, error))
        raise Reported(error, halts=halts) from None
    if parent is None and result.side_effect_state == "unknown":  # no run takes over its effects
        raise Reported(OutcomeUnknownError(tool_id=options.name, operation_id=operation_id))
    return result.output


async def _has_begun(parent: RunContext, runtime: Runtime, name: str, operation_id: str) -> bool:
    """Whether the call's run is stored. One that is still winding down is waited for."""
    if not parent.is_resumed:
        return False
    backend, run_id = parent.ledger.backend, child_run_id(operation_id)
    give_up_at = monotonic() + parent.options.max_wait
    while header := await runtime.shielded(runs.read_run, backend, run_id):
        if header.status != "running" or monotonic() >= give_up_at:
            return True
        await runtime.sleep(POLL_SECONDS)
    if operation_id in parent.delegated_before and not backend.durable:
        # A full memory store may have dropped it, with all that it knew of its writes.
        raise OutcomeUnknownError(tool_id=name, operation_id=operation_id)
    return False


def _halts(child: Run, error: AgentError) -> bool:
    """Whether the parent stops too, rather than telling its model of the failure."""
    # If the model could simply ask again, a fresh run would repeat this one's writes.
    if child.effects.may_have_written or error.code in _STOPS_THE_PARENT:
        return True
    return error.code == "budget_exceeded" and not child.budget.ran_out
