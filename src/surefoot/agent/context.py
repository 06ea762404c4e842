"""What the steps of one run share, and what a delegated run takes from its parent."""

from __future__ import annotations

from collections.abc import Sequence

from surefoot.agent.budget import Budget
from surefoot.agent.effects import Effects
from surefoot.agent.output import output_type_of
from surefoot.agent.state import RunState
from surefoot.client.core import Core
from surefoot.client.options import Options
from surefoot.errors import AgentError
from surefoot.events import Listener
from surefoot.runtime import Runtime
from surefoot.runtime.reporter import Reporter
from surefoot.stores.runs import RunHeader
from surefoot.tools.call import Call, Caller, new_id


class RunContext(Caller):
    """A run, as its steps and the tool pipeline see it."""

    is_resumed = False

    def __init__(
        self, core: Core, options: Options, runtime: Runtime, run_id: str, parent: RunContext | None
    ) -> None:
        listeners, above = options.listeners, None
        self.heard_by: Sequence[Listener] = listeners
        if parent is not None and parent.reporter.active:  # nobody may hear an event twice
            listeners = [each for each in listeners if each not in parent.heard_by]
            self.heard_by, above = (*listeners, *parent.heard_by), parent.reporter
        ledger = parent.ledger if parent else core.ledger
        reporter = Reporter(run_id, runtime, listeners, above)
        super().__init__(runtime, reporter, ledger, options.deps, options.tool_timeout)
        self.core = core
        self.id: str = run_id
        self.root_id: str | None = (parent.root_id or parent.id) if parent else None
        self.effects: Effects = Effects(parent.effects if parent else None)
        self.budget: Budget = Budget(parent.budget if parent else None)
        self.obey(options)
        self.delegated_before: set[str] = set()
        """Open calls whose delegate may already have written something."""
        header = RunHeader(
            run_id,
            options.name or "agent",
            new_id(""),
            options.principal,
            options.session_id,
            parent.id if parent else None,
        )
        self.state = RunState(header, self.effects)

    def obey(self, options: Options) -> None:
        """Go by these options from now on."""
        self.options: Options = options
        self.stop_on_failure = options.on_tool_error == "raise"
        self.output_type = output_type_of(options.output_type)
        self.budget.most_tokens = options.max_total_tokens
        self.budget.most_calls = options.max_tool_calls

    @property
    def host(self) -> RunContext:
        return self

    async def objection(self, call: Call) -> AgentError | None:
        if not self.effects.doubts or call.operation.effect != "write":
            return None
        found: AgentError | None = await self.stored(
            self.effects.objection, call.tool, call.operation, self.ledger
        )
        return found

    def observe(self, call: Call) -> None:
        if not call.operation.delegated:  # a delegate's run reports each of its own effects
            self.effects.observe(call.operation)
