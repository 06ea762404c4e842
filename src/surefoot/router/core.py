"""Everything that `Router` and `AsyncRouter` do, apart from waiting.

Each method checks its options, raising `RouterConfigError`, and gives back a runtime and the
coroutine to run on it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import wraps
from time import time
from typing import Any, ParamSpec, TypeVar

import msgspec

from surefoot.client.core import Core, R
from surefoot.client.options import Options, Rule, check_decision, require_name
from surefoot.errors import (
    AbortError,
    AgentError,
    CatalogueStaleError,
    ConfigurationError,
    ConflictError,
    NeedsInputError,
    NoMatchError,
    RouterConfigError,
    RouterOperationError,
)
from surefoot.errors.foreign import as_agent_error
from surefoot.errors.options import bad_option
from surefoot.providers.chain import ModelCall
from surefoot.redaction import mask_text
from surefoot.router import options as rules
from surefoot.router.discovery import Finder, Match
from surefoot.router.selection import RESERVED_IDS, Selection, choose
from surefoot.runtime.reporter import Reporter
from surefoot.stores.ledger import WAITING
from surefoot.stores.records import digest
from surefoot.tools.call import Call, Caller, new_id, new_operation
from surefoot.tools.catalogue import Snapshot
from surefoot.tools.results import ExecutionResult
from surefoot.tools.tool import Tool
from surefoot.tools.validation import Mismatch, to_json

P = ParamSpec("P")
T = TypeVar("T")
Work = Coroutine[Any, Any, T]


def _configured(method: Callable[P, T]) -> Callable[P, T]:
    """Report a bad option as a router's."""

    @wraps(method)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except ConfigurationError as error:
            if type(error) is not ConfigurationError or error.path is None:
                raise
            refusal = RouterConfigError(path=error.path, expected=error.expected)
        raise refusal

    return checked


class RouterCore(Core):
    """One router's options and wiring."""

    @_configured
    def __init__(self, given: Mapping[str, Any]) -> None:
        options = Options(given, rules.ROUTER_RULES)
        super().__init__(options)
        fixed = self.catalogue.fixed
        if any(name in fixed.by_id for name in RESERVED_IDS):
            raise bad_option("tools", f"free of the names {RESERVED_IDS}, unless in a Toolset")
        if len(fixed.tools) > options.shortlist and not self.catalogue.sources:
            self._finder(fixed)  # so that the first request does not pay for the index

    @_configured
    def discover(
        self, kind: type[R], request: str, given: Mapping[str, Any]
    ) -> tuple[R, Work[list[Match]]]:
        require_name("request", request)
        runtime, options, call, caller = self._open(kind, given, rules.DISCOVER_RULES)

        async def find() -> list[Match]:
            snapshot = await self._snapshot(call, caller, options)
            found = await self._finder(snapshot).best(
                runtime, request, options.sources, options.limit or 10
            )
            if not found and snapshot.broken:
                raise _stale(snapshot)
            return found

        return runtime, _or_raise(call, find)

    @_configured
    def select(
        self, kind: type[R], request: str, given: Mapping[str, Any]
    ) -> tuple[R, Work[Selection]]:
        runtime, options, call, caller = self._open(kind, given, rules.SELECT_RULES)
        facts = _facts_for(request, options)

        async def decide() -> Selection:
            try:
                tool, arguments = await self._choose(call, caller, options, request, facts)
            except NoMatchError:
                return Selection("no_match")
            except NeedsInputError as error:
                return Selection("needs_input", question=error.what_happened)
            call.tool = tool
            self.admission.validate(call, arguments)
            if call.error is not None:
                raise call.error
            return Selection("selected", tool.id, arguments, None, tool._definition)

        return runtime, _or_raise(call, decide)

    @_configured
    def call(
        self, kind: type[R], request: str, given: Mapping[str, Any]
    ) -> tuple[R, Work[ExecutionResult]]:
        runtime, options, call, caller = self._open(kind, given, rules.REQUEST_RULES)
        facts = _facts_for(request, options)
        call.operation.request, call.operation.stage = mask_text(request), "discover"

        async def admit() -> None:
            if options.idempotency_key is not None:
                scope = None if options.sources is None else sorted(options.sources)
                await self._claim(call, caller, digest("call", request, facts, scope))
            if not call.settled:
                tool, arguments = await self._choose(call, caller, options, request, facts)
                call.operation.stage = "validate"
                await self.admission.admit(call, caller, arguments, tool)

        return runtime, self._govern(call, caller, admit)

    @_configured
    def execute(
        self, kind: type[R], tool: str | Selection, arguments: Any, given: Mapping[str, Any]
    ) -> tuple[R, Work[ExecutionResult]]:
        tool_id, definition = tool, None
        if isinstance(tool, Selection):
            if arguments is not None:
                raise bad_option("arguments", "left out when a Selection is given")
            tool_id, arguments, definition = tool.tool_id or "", tool.arguments, tool._definition
        require_name("tool_id", tool_id)
        arguments = {} if arguments is None else arguments
        runtime, options, call, caller = self._open(kind, given, rules.EXECUTE_RULES)
        call.operation.tool_id = str(tool_id)

        async def admit() -> None:
            fixed = arguments
            if options.idempotency_key is not None:
                try:  # from here on, the caller's later changes to them must not count
                    fixed = msgspec.json.decode(to_json(arguments))
                except Mismatch:
                    pass
                else:
                    await self._claim(call, caller, digest("execute", tool_id, fixed))
            if not call.settled:
                await self.admission.admit(call, caller, fixed, definition)

        return runtime, self._govern(call, caller, admit)

    @_configured
    def approve(
        self, kind: type[R], proposal_id: str, by: str, given: Mapping[str, Any]
    ) -> tuple[R, Work[ExecutionResult]]:
        check_decision(proposal_id, by, None)
        runtime, _, call, caller = self._open(kind, given, rules.APPROVE_RULES, proposal_id)

        async def admit() -> None:
            operation = await caller.stored(self.ledger.require, proposal_id)
            if operation.status not in WAITING:
                return call.replay(operation)
            if operation.run_id and not isinstance(
                await self.catalogue.find(runtime, operation.tool_id), Tool
            ):
                raise ConflictError(
                    subject=f"Operation {proposal_id}",
                    state="an agent's, for a tool that this router lacks",
                    remedy="Approve it on the agent.",
                )
            # The decision is stored with the intent, so a crash before that leaves it pending.
            if operation.status == "pending_approval":
                operation.status, operation.decided_by = "approved", by
                operation.decided_at = time()
            call.operation, call.is_own = operation, True
            return await self.admission.admit(call, caller, operation.arguments)

        call.is_own, call.operation.stage = False, "approval"
        return runtime, self._govern(call, caller, admit)

    @_configured
    def reject(
        self, kind: type[R], proposal_id: str, by: str, reason: str | None
    ) -> tuple[R, Work[ExecutionResult]]:
        check_decision(proposal_id, by, reason)
        runtime, _, call, caller = self._open(kind, {}, rules.APPROVE_RULES, proposal_id)

        async def admit() -> None:
            call.replay(await caller.stored(self.ledger.decide, proposal_id, False, by, reason))

        call.is_own, call.operation.stage = False, "approval"
        return runtime, self._govern(call, caller, admit)

    def _open(
        self,
        kind: type[R],
        given: Mapping[str, Any],
        allowed: Mapping[str, Rule],
        operation_id: str | None = None,
    ) -> tuple[R, Options, Call, Caller]:
        options = self.options.overridden(given, allowed)
        if options.idempotency_key is not None and options.store is None:
            raise bad_option("store", "given, to keep idempotency keys; a MemoryStore() will do")
        if options.sources and not self.catalogue.source_names.issuperset(options.sources):
            raise bad_option("sources", f"a list of these: {sorted(self.catalogue.source_names)}")
        runtime = self.runtime(kind, options, "call")
        operation = new_operation(options.principal, operation_id)
        operation.idempotency_key = options.idempotency_key
        reporter = Reporter(operation.operation_id, runtime, options.listeners)
        caller = Caller(runtime, reporter, self.ledger, options.deps, options.tool_timeout)
        return runtime, options, Call(operation), caller

    async def _govern(
        self, call: Call, caller: Caller, admit: Callable[[], Awaitable[None]]
    ) -> ExecutionResult:
        """Admit and run one call. Every failure becomes its outcome, and is recorded."""
        try:
            await admit()
            if call.operation.tool_id:
                await self.dispatcher.run((call,), caller)
        except BaseException as raised:
            if not call.settled:
                call.refuse(
                    as_agent_error(raised) if isinstance(raised, Exception) else AbortError()
                )
                await self.admission.record_refusal(call, caller)
            if not isinstance(raised, Exception):
                raise
        if call.replayed:
            call.restore_result(self.catalogue.fixed.by_id.get(call.operation.tool_id))
        return call.outcome()

    async def _claim(self, call: Call, caller: Caller, fingerprint: str) -> None:
        operation = call.operation
        operation.holder = new_id("")
        if tool := self.catalogue.fixed.by_id.get(operation.tool_id):
            operation.effect = tool.effect
        if earlier := await caller.stored(self.ledger.claim, operation, fingerprint):
            call.replay(earlier)

    def _finder(self, snapshot: Snapshot) -> Finder:
        if (finder := snapshot.cache.get(Finder)) is None:
            finder = snapshot.cache[Finder] = Finder(snapshot, self.options.embedder)
        return finder

    async def _snapshot(self, call: Call, caller: Caller, options: Options) -> Snapshot:
        call.operation.stage = "discover"
        caller.runtime.check()
        return await self.catalogue.snapshot(caller.runtime, options.sources)

    async def _choose(
        self, call: Call, caller: Caller, options: Options, request: str, facts: dict[str, Any]
    ) -> tuple[Tool, dict[str, Any] | None]:
        snapshot = await self._snapshot(call, caller, options)
        finder = self._finder(snapshot)
        menu = await finder.menu(caller.runtime, request, options.sources, options.shortlist)
        call.operation.stage = "select"
        model = ModelCall(options.chain, caller.runtime, caller.reporter)
        try:
            tool, arguments = await choose(
                model, options.settings, options.instructions, menu, request, facts
            )
        except NoMatchError:
            if not snapshot.broken:
                raise
        else:
            call.operation.tool_id = tool.id
            return tool, arguments
        call.operation.stage = "discover"
        raise _stale(snapshot)  # the right tool may be on the source that did not answer


def _stale(snapshot: Snapshot) -> CatalogueStaleError:
    return CatalogueStaleError(source=snapshot.broken[0].source, detail=snapshot.broken[0].detail)


def _facts_for(request: str, options: Options) -> dict[str, Any]:
    """The facts as JSON data, once all that a selection needs is known to be there."""
    require_name("request", request)
    if options.model is None:
        raise bad_option("model", "given, to select a tool; execute() needs none")
    try:
        facts: dict[str, Any] = msgspec.json.decode(to_json(options.facts or {}))
    except Mismatch:
        raise bad_option("facts", "a mapping of names to JSON values") from None
    return facts


async def _or_raise(call: Call, work: Callable[[], Awaitable[T]]) -> T:
    try:
        return await work()
    except Exception as raised:
        cause: AgentError = as_agent_error(raised)
    cause.side_effect_state = "not_started"
    error = RouterOperationError(
        stage=call.operation.stage,
        detail=cause.what_happened,
        hint=cause.hint,
        retryable=cause.retryable,
        retry_after=cause.retry_after,
    )
    error.error, error.code, error.number = cause, cause.code, cause.number
    error.details, error.attempts = cause.details, cause.attempts
    raise error from cause
