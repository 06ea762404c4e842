"""One call of a router, from its checked options to its answer."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import suppress
from time import time
from typing import Any, TypeVar

import msgspec

from surefoot.client.core import Core
from surefoot.client.options import Options
from surefoot.errors import (
    AbortError,
    AgentError,
    CatalogueStaleError,
    ConflictError,
    NeedsInputError,
    NoMatchError,
    OutcomeUnknownError,
    RouterOperationError,
)
from surefoot.errors.foreign import as_agent_error
from surefoot.providers.chain import ModelCall
from surefoot.redaction import mask_text
from surefoot.router.discovery import Match, finder_of
from surefoot.router.selection import Choice, Menu, Selection, choose
from surefoot.runtime import Runtime
from surefoot.runtime.reporter import Reporter
from surefoot.stores.ledger import WAITING
from surefoot.stores.records import digest
from surefoot.tools.call import Call, Caller, new_id, new_operation
from surefoot.tools.catalogue import Snapshot
from surefoot.tools.results import ExecutionResult
from surefoot.tools.tool import Tool
from surefoot.tools.validation import Mismatch, to_json

T = TypeVar("T")


class Routing(Caller):
    """The `admit_` methods go through `govern`; `discover` and `select` go through `or_raise`."""

    def __init__(
        self, core: Core, runtime: Runtime, options: Options, proposal_id: str | None
    ) -> None:
        operation = new_operation(options.principal, proposal_id)
        operation.idempotency_key = options.idempotency_key
        reporter = Reporter(operation.operation_id, runtime, options.listeners)
        super().__init__(runtime, reporter, core.ledger, options.deps, options.tool_timeout)
        self.core, self.options, self.call = core, options, Call(operation)
        if proposal_id is not None:
            self.call.is_own, operation.stage = False, "approval"

    async def govern(self, admission: Awaitable[None]) -> ExecutionResult:
        """Admit and run the call. Every failure becomes its outcome, and is recorded."""
        call, core = self.call, self.core
        try:
            await admission
            if call.operation.tool_id:
                await core.dispatcher.run((call,), self)
        except BaseException as raised:
            if not call.settled:
                call.refuse(
                    as_agent_error(raised) if isinstance(raised, Exception) else AbortError()
                )
                with suppress(AgentError):  # a store that is down must not hide the outcome
                    await core.admission.record_refusal(call, self)
            if not isinstance(raised, Exception):
                raise
        if call.replayed:
            call.restore_result(core.catalogue.fixed.by_id.get(call.operation.tool_id))
        return call.outcome()

    async def or_raise(self, work: Awaitable[T]) -> T:
        """The result of `work`, or its failure as a `RouterOperationError`."""
        try:
            return await work
        except Exception as raised:
            cause = as_agent_error(raised)
        cause.side_effect_state = "not_started"
        error = RouterOperationError(
            stage=self.call.operation.stage,
            detail=cause.what_happened,
            hint=cause.hint,
            retryable=cause.retryable,
            retry_after=cause.retry_after,
        )
        error.error, error.code, error.number = cause, cause.code, cause.number
        error.details, error.attempts = cause.details, cause.attempts
        raise error from cause

    async def discover(self, request: str) -> list[Match]:
        snapshot, options = await self._snapshot(), self.options
        finder = finder_of(snapshot, options.embedder)
        found = await finder.best(self.runtime, request, options.sources, options.limit)
        if not found and snapshot.broken:
            raise _stale(snapshot)
        return found

    async def select(self, request: str, facts: dict[str, Any]) -> Selection:
        try:
            tool, arguments = await self._choose(request, facts)
        except NoMatchError:
            return Selection("no_match")
        except NeedsInputError as error:
            return Selection("needs_input", question=error.what_happened)
        self.call.tool = tool
        self.core.admission.validate(self.call, arguments)
        if self.call.error is not None:
            raise self.call.error
        return Selection("selected", tool.id, arguments, None, tool._definition)

    async def admit_request(self, request: str, facts: dict[str, Any]) -> None:
        call, sources = self.call, self.options.sources
        call.operation.request = mask_text(request)
        if call.operation.idempotency_key is not None:
            await self._claim("call", request, facts, None if sources is None else sorted(sources))
        if not call.settled:
            tool, arguments = await self._choose(request, facts)
            call.operation.stage = "validate"
            await self.core.admission.admit(call, self, arguments, tool)

    async def admit_exact(self, tool_id: str, arguments: Any, definition: str | None) -> None:
        call = self.call
        call.operation.tool_id = tool_id
        if call.operation.idempotency_key is not None:
            with suppress(Mismatch):  # validation will say so
                # From here on, the caller's later changes to them must not count.
                arguments = msgspec.json.decode(to_json(arguments))
                await self._claim("execute", tool_id, arguments)
        if not call.settled:
            await self.core.admission.admit(call, self, arguments, definition)

    async def admit_approved(self, proposal_id: str, by: str) -> None:
        call = self.call
        operation = await self.stored(self.ledger.require, proposal_id)
        if operation.status not in WAITING:
            return call.replay(operation)
        if operation.run_id and not isinstance(
            await self.core.catalogue.find(self.runtime, operation.tool_id), Tool
        ):
            raise ConflictError(
                subject=f"Operation {proposal_id}",
                state="an agent's, for a tool that this router lacks",
                remedy="Approve it on the agent.",
            )
        if operation.run_id and operation.effect == "write":  # as its own run would refuse it
            for doubt in await self.stored(self.ledger.unresolved):
                if (doubt.run_id, doubt.tool_id) == (operation.run_id, operation.tool_id):
                    raise OutcomeUnknownError(tool_id=doubt.tool_id, operation_id=doubt.id)
        # The decision is stored with the intent, so a crash before that leaves it pending.
        if operation.status == "pending_approval":
            operation.status, operation.decided_by, operation.decided_at = "approved", by, time()
        call.operation, call.is_own = operation, True
        return await self.core.admission.admit(call, self, operation.arguments)

    async def admit_rejected(self, proposal_id: str, by: str, reason: str | None) -> None:
        self.call.replay(await self.stored(self.ledger.decide, proposal_id, False, by, reason))

    async def _claim(self, *request: Any) -> None:
        operation = self.call.operation
        operation.holder = new_id("")
        if tool := self.core.catalogue.fixed.by_id.get(operation.tool_id):
            operation.effect = tool.effect
        if earlier := await self.stored(self.ledger.claim, operation, digest(*request)):
            self.call.replay(earlier)

    async def _snapshot(self) -> Snapshot:
        self.call.operation.stage = "discover"
        self.runtime.check()
        return await self.core.catalogue.snapshot(self.runtime, self.options.sources)

    async def _choose(self, request: str, facts: dict[str, Any]) -> Choice:
        snapshot, options, operation = await self._snapshot(), self.options, self.call.operation
        finder = finder_of(snapshot, options.embedder)
        sources, most = options.sources, options.shortlist
        menu = await finder.menu(self.runtime, request, sources, most)
        try:
            while isinstance(choice := await self._ask(menu, request, facts), str):
                operation.stage = "discover"
                menu = await finder.second_menu(self.runtime, choice, sources, menu, most)
        except NoMatchError:
            if not snapshot.broken:
                raise
        else:
            operation.tool_id = choice[0].id
            return choice
        operation.stage = "discover"
        raise _stale(snapshot)  # the right tool may be on the source that did not answer

    async def _ask(self, menu: Menu, request: str, facts: dict[str, Any]) -> Choice | str:
        options = self.options
        self.call.operation.stage = "select"
        model = ModelCall(options.chain, self.runtime, self.reporter)
        return await choose(model, options.settings, options.instructions, menu, request, facts)


def _stale(snapshot: Snapshot) -> CatalogueStaleError:
    return CatalogueStaleError(source=snapshot.broken[0].source, detail=snapshot.broken[0].detail)
