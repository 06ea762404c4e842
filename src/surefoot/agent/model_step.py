"""Asking the model for a run's next reply, and deciding when its text may reach the reader."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs

from surefoot import events
from surefoot.agent.budget import Budget
from surefoot.agent.context import RunContext
from surefoot.agent.guardrails import guarded
from surefoot.agent.history import with_unique_ids
from surefoot.agent.window import Window, estimate_tokens
from surefoot.errors.options import bad_option
from surefoot.messages import Message
from surefoot.providers.chain import ModelCall
from surefoot.providers.contract import ModelReply, ModelRequest
from surefoot.redaction import sendable
from surefoot.stores.runs import Entry
from surefoot.tools.catalogue import Snapshot

_UNNAMED_CHOICES = ("auto", "none", "required")


class ModelStep:
    """Text is held back while a guardrail or a failed validation could still take it away."""

    def __init__(self, run: RunContext) -> None:
        options = run.options
        self._run = run
        self._streaming = run.runtime.outbox is not None
        self.call = ModelCall(options.chain, run.runtime, run.reporter, partial(_spend, run.budget))
        self.call.restart = bool(options.restart)
        self.call.unchecked = bool(options.output_guardrails)
        may_repair = run.output_type is not None and options.max_output_retries > 0
        self.call.withhold = self.call.unchecked or (may_repair and not options.restart)
        self._instructions = options.instructions and sendable(options.instructions)
        self._call_ids = {call.id for each in run.state.messages for call in each.tool_calls}
        self._cache: dict[Any, Any] = {}
        limits = (options.max_history_messages, options.max_history_tokens)
        self._window = Window(run.state.prompt_index, *limits) if any(limits) else None

    async def ask(self, offered: Snapshot, *, repairing: bool) -> None:
        """Add the next reply to the run."""
        run, options, state = self._run, self._run.options, self._run.state
        sent: Sequence[Message] = state.messages
        if self._window is not None:
            if self._window.slide(state.messages):
                self._cache = {}
            sent = self._window.view(state.messages)
        request = ModelRequest(
            self._instructions,
            sent,
            offered.specs,
            # Some servers honour a schema only when no tool can be called.
            "none" if repairing else self._tool_choice(offered),
            run.output_type.schema if run.output_type else None,
            options.settings,
            self._streaming,
            self._cache,
            offered.cache,
        )
        model, reply = await self.call.ask(request)
        message = reply.message
        if message.tool_calls:
            message = with_unique_ids(message, self._call_ids)
        if options.output_guardrails and message.text:
            text = await guarded(message.text, options.output_guardrails, "output", run.runtime)
            if text != message.text:  # the vendor's copy would bring the old text back
                message = attrs.evolve(message, text=text, reasoning="", vendor_state=None)
        state.add(Entry(message, model.model_id, reply.usage, reply.finish == "paused"))

    def release(self, text: str) -> str:
        """Give the reader this reply's text, unless it has had it."""
        if self._streaming and text and not self.call.text_given:
            self.call.text_given = True
            self._run.reporter.emit(events.TextDelta(self._run.id, text))
        return text

    def _tool_choice(self, offered: Snapshot) -> str:
        choice: str = self._run.options.tool_choice
        if choice not in _UNNAMED_CHOICES and choice not in offered.by_id:
            raise bad_option("tool_choice", '"auto", "none", "required" or the id of a tool')
        # Forcing a tool on every turn would never let the model answer.
        return "auto" if self._run.state.turns and choice != "none" else choice


def _spend(budget: Budget, request: ModelRequest, reply: ModelReply) -> None:
    tokens = reply.usage.total_tokens
    if tokens is None and budget.counts_tokens:  # a silent provider must not be a free one
        tokens = sum(map(estimate_tokens, (*request.messages, reply.message)))
    budget.spend_tokens(reply.usage, tokens or 0)
