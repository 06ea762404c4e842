"""Everything that `Agent` and `AsyncAgent` do, apart from waiting."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from surefoot.agent import sessions
from surefoot.agent.carried import StoppedRunCode
from surefoot.agent.options import AGENT_RULES, RESUME_RULES, RUN_RULES
from surefoot.agent.output import output_type_of
from surefoot.agent.run import Prompt, Run
from surefoot.client.core import Core, R
from surefoot.client.options import NAME, Options, check, check_decision, require_name
from surefoot.errors import ConflictError
from surefoot.errors.options import bad_option
from surefoot.messages import Attachment, Message
from surefoot.redaction import sendable
from surefoot.runtime import Runtime
from surefoot.stores import Operation
from surefoot.tools.call import new_id
from surefoot.tools.results import Proposal

S = TypeVar("S")


def prompt_message(prompt: Prompt) -> Message:
    """The user's message for a prompt."""
    if isinstance(prompt, str) and prompt.strip():
        return Message("user", sendable(prompt))
    if isinstance(prompt, list | tuple) and all(isinstance(p, str | Attachment) for p in prompt):
        text = "\n\n".join(part for part in prompt if isinstance(part, str))
        attachments = tuple(part for part in prompt if isinstance(part, Attachment))
        if attachments or text.strip():
            return Message("user", sendable(text), attachments)
    raise bad_option("prompt", "some text, or a list of texts and Attachment values")


class Resume:
    """In place of a prompt: the run to go on with."""

    def __init__(self, run_id: str | None) -> None:
        self.run_id = require_name("run_id", run_id)


class AgentCore(Core):
    """One agent's options and wiring."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        options = _checked(Options(given, AGENT_RULES))
        super().__init__(options)
        self.stopped_run_code = StoppedRunCode()
        for each in self.catalogue.fixed.tools:
            each._validator  # noqa: B018 (an agent would silently lack a tool it cannot enforce)

    def run(self, kind: type[R], start: Prompt | Resume, given: Mapping[str, Any]) -> tuple[R, Run]:
        """A run that is ready to execute."""
        if "restart" in given:
            raise bad_option("restart", "passed to stream(), not run()")
        options, run_id, prompt = self._plan(start, given)
        runtime = self.runtime(kind, options, "run")
        return runtime, Run(self, options, runtime, run_id, prompt, given)

    def stream(
        self,
        kind: type[Runtime],
        reader: Callable[[str, bool, bool, Callable[[deque[Any]], Run]], S],
        start: Prompt | Resume,
        given: Mapping[str, Any],
    ) -> S:
        """A reader whose run begins when it is first read."""
        options, run_id, prompt = self._plan(start, given)

        def begin(outbox: deque[Any]) -> Run:
            runtime = self.runtime(kind, options, "run")
            runtime.outbox = outbox
            return Run(self, options, runtime, run_id, prompt, given)

        return reader(run_id, prompt is None, options.restart, begin)

    def _plan(
        self, start: Prompt | Resume, given: Mapping[str, Any]
    ) -> tuple[Options, str, Message | None]:
        rules = RESUME_RULES if isinstance(start, Resume) else RUN_RULES
        options = _checked(self.options.overridden(given, rules)) if given else self.options
        if isinstance(start, Resume):
            return options, start.run_id, None
        return options, options.run_id or new_id("run_", 8), prompt_message(start)

    async def pending(self, runtime: Runtime, principal: str | None) -> list[Proposal]:
        return [each for each in await super().pending(runtime, principal) if each.run_id]

    async def decide(
        self, runtime: Runtime, proposal_id: str, approved: bool, by: str, reason: str | None
    ) -> Operation:
        check_decision(proposal_id, by, reason)
        proposed = await self.stored(runtime, self.ledger.require, proposal_id)
        if proposed.run_id is None and approved:
            raise ConflictError(
                subject=f"Operation {proposal_id}",
                state="a router's, so no run would come back for it",
                remedy="Approve it on a Router.",
            )
        return await self.stored(runtime, self.ledger.decide, proposal_id, approved, by, reason)

    async def read_session(
        self, runtime: Runtime, session_id: str, principal: str | None
    ) -> list[Message]:
        _check_session(session_id, principal)
        return await self.stored(runtime, sessions.read, self.ledger, session_id, principal)

    async def delete_session(
        self, runtime: Runtime, session_id: str, principal: str | None
    ) -> bool:
        _check_session(session_id, principal)
        return await self.stored(runtime, sessions.delete, self.ledger, session_id, principal)


def _check_session(session_id: str, principal: str | None) -> None:
    require_name("session_id", session_id)
    check({"principal": principal}, {"principal": NAME})


def _checked(options: Options) -> Options:
    if options.model is None:
        raise bad_option("model", 'given, for example as model="openai:gpt-5"')
    if options.history and options.session_id is not None:
        raise bad_option("history", "left out when session_id= is given")
    output_type_of(options.output_type)
    return options
