"""The agent loop: the one behind `run`, `stream` and `resume`, on both clients.

Rules:
- What comes next follows from the conversation alone, so a resumed run just goes on.
- A durable store has a reply before its tools run, and their results before the next request.
- Whatever stops a run, it is stored, and the error says what the whole run did.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

import attrs

from surefoot import events
from surefoot.agent import sessions
from surefoot.agent.carried import storable_options
from surefoot.agent.context import RunContext
from surefoot.agent.guardrails import guarded
from surefoot.agent.history import mended
from surefoot.agent.keeper import Keeper
from surefoot.agent.model_step import ModelStep
from surefoot.agent.options import RESUME_RULES
from surefoot.agent.output import repair_request
from surefoot.agent.result import RunProgress, RunResult
from surefoot.agent.tool_step import answer_open_calls
from surefoot.client.options import Options
from surefoot.errors import (
    AbortError,
    AgentError,
    ConfigurationError,
    InvalidOutputError,
    MaxTurnsError,
)
from surefoot.errors.foreign import as_agent_error
from surefoot.messages import Attachment, Message, Usage
from surefoot.redaction import redact_text
from surefoot.runtime import Runtime
from surefoot.runtime.reporter import log
from surefoot.stores.ledger import Operation
from surefoot.stores.runs import Entry
from surefoot.tools.validation import Mismatch

if TYPE_CHECKING:
    from surefoot.agent.core import AgentCore

Prompt = str | Sequence[str | Attachment]
POLL_SECONDS = 0.02


class Run(RunContext):
    """One call of `run`, `stream` or `resume`. Without a prompt, it resumes."""

    stopped_with: AgentError | None = None

    def __init__(
        self,
        core: AgentCore,
        options: Options,
        runtime: Runtime,
        run_id: str,
        prompt: Message | None,
        given: Mapping[str, Any],
        parent: RunContext | None = None,
        parent_operation_id: str | None = None,
    ) -> None:
        super().__init__(core, options, runtime, run_id, parent)
        self._prompt, self.is_resumed = prompt, prompt is None
        self._given, self._stopped_run_code = given, core.stopped_run_code
        self._parent_operation_id = parent_operation_id
        self._keeper = Keeper(self.ledger, self.state, self.budget)
        self._begun = False

    async def execute(self) -> RunResult[Any]:
        """Run to a whole answer, or raise."""
        started = monotonic()
        if self.reporter.active:
            self._report_start()
        try:
            recorded = await (self._resume() if self._prompt is None else self._begin(self._prompt))
            output = await self._loop(recorded)
            if self._keeper.held:
                await self.stored(self._keeper.finish)
        except Exception as raised:
            error = as_agent_error(raised)
        except BaseException:
            await self._stop(AbortError(), started)
            raise
        else:
            state, usage, effect = self.state, self.budget.usage or Usage(), self.effects.state
            if self.reporter.active:
                turns, seconds = len(state.turns), monotonic() - started
                self.reporter.emit(events.RunFinish(self.id, turns, usage, effect, seconds))
            return RunResult(self.id, state.messages, state.steps(), usage, effect, output)
        await self._stop(error, started)
        raise error

    def _report_start(self) -> None:
        header, prompt = self.state.header, self._prompt
        unchecked = prompt is None or self.options.input_guardrails
        self.reporter.emit(
            events.RunStart(
                self.id,
                header.agent,
                self.options.model.model_id,
                prompt is None,
                header.session_id,
                header.parent_run_id,
                self._parent_operation_id,
                None if prompt is None or unchecked else redact_text(prompt.text),
            )
        )

    async def _begin(self, prompt: Message) -> dict[int, Operation]:
        options, state = self.options, self.state
        if options.input_guardrails:
            text = await guarded(prompt.text, options.input_guardrails, "input", self.runtime)
            prompt = attrs.evolve(prompt, text=text)
        for message in mended(options.history) if options.history else ():
            state.add(Entry(message))
        state.prompt_index = state.header.history_length = len(state.messages)
        state.add(Entry(prompt))
        self._store_options()
        is_named = options.run_id is not None or state.header.parent_run_id is not None
        # In memory, a run that nobody else can name is stored only if it stops.
        if self.ledger.backend.durable or is_named or options.session_id is not None:
            give_up_at = monotonic() + options.max_wait
            while not await self.stored(self._keeper.begin, is_named, options.max_tool_output):
                if monotonic() >= give_up_at:
                    raise sessions.busy(options.session_id)
                await self.runtime.sleep(POLL_SECONDS)
        self._begun = True
        return {}

    async def _resume(self) -> dict[int, Operation]:
        recorded: dict[int, Operation] = await self.stored(self._keeper.claim, self._carry_options)
        self._begun = True
        return recorded

    def _carry_options(self) -> None:
        state = self.state
        self._given = self._stopped_run_code.options_for(
            state.header.nonce, state.options, self._given
        )
        self.obey(self.core.options.overridden(self._given, RESUME_RULES))
        self._store_options()

    def _store_options(self) -> None:
        if self._given and (kept := storable_options(self._given)) != self.state.options:
            self.state.add(Entry(options=kept))

    async def _loop(self, recorded: dict[int, Operation]) -> Any:
        options, state, runtime = self.options, self.state, self.runtime
        durable = self.ledger.backend.durable
        model_step = ModelStep(self)
        offered = self.core.catalogue.fixed
        turns = repairs = 0
        while True:
            last = state.messages[-1]
            if last.role == "assistant" and not (last.tool_calls or state.turns[-1].paused):
                if self.output_type is None:
                    return model_step.release(last.text)
                try:
                    output = self.output_type.read(last.text)
                except Mismatch as mismatch:
                    fault = mismatch
                else:
                    model_step.release(last.text)
                    return output
                if turns and repairs >= options.max_output_retries:
                    error = InvalidOutputError(problems=fault.lines())
                    error.issues = fault.issues
                    raise error
                repairs += 1
                model_step.call.discard_text()
                state.add(Entry(Message("user", repair_request(fault))))
            elif turns and last.role == "assistant":
                model_step.release(last.text)
            runtime.check()
            if turns >= options.max_turns:
                raise MaxTurnsError(limit=options.max_turns)
            if durable and state.unsaved:
                await self.stored(self._keeper.save)
            if last.tool_calls:
                await answer_open_calls(self, offered, recorded)
                recorded = {}
            else:
                self.budget.check()
                offered = await self.core.catalogue.snapshot(runtime)
                if offered.broken and not (offered.tools or state.turns):
                    raise copy.copy(offered.broken[0])  # an answer without any tool would mislead
                await model_step.ask(offered, repairing=repairs > 0)
                turns += 1

    async def _stop(self, error: AgentError, started: float) -> None:
        state, keeper = self.state, self._keeper
        if self._begun or keeper.held:
            error.side_effect_state = self.effects.state
            if self.effects.may_have_written:
                error.retryable = False
            self._stopped_run_code.keep(state.header.nonce, self._given)
            kept = await self.stored(keeper.stop, error)
            error.resumable = kept and error.code not in sessions.REFUSALS
            error.run_id = self.id
            if keeper.lost:  # whoever has it now may be writing
                error.side_effect_state, error.retryable = "unknown", False
        elif self._prompt is None:  # it could not be read or claimed, so we know nothing of it
            error.side_effect_state = "unknown"
            error.resumable = error.retryable or isinstance(error, ConfigurationError)
            error.retryable, error.run_id = False, self.id
        elif error.code != "conflict":
            error.side_effect_state = "not_started"
        shown = self._begun or self._prompt is not None
        error.run_id = error.run_id or self.id
        error.run = RunProgress(
            self.id,
            state.conversation() if shown else [],
            state.steps() if shown else [],
            self.budget.usage or Usage(),
            error.side_effect_state,
        )
        self.stopped_with = error
        log.info("Run %r stopped: %s", self.id, error.code)
        if self.reporter.active:
            self.reporter.emit(events.RunError(self.id, error, monotonic() - started))
