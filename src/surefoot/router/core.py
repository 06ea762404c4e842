"""What `Router` and `AsyncRouter` share: checking a call's options, and setting its work up.

Each method raises `RouterConfigError`, or gives back a runtime and the coroutine to run on it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import msgspec

from surefoot.client.core import Core, R, Work
from surefoot.client.options import Options, Rule, check_decision, require_name
from surefoot.errors import ConfigurationError, RouterConfigError
from surefoot.errors.options import bad_option
from surefoot.router import options as rules
from surefoot.router.discovery import Match, finder_of
from surefoot.router.reporting import reported
from surefoot.router.routing import Routing
from surefoot.router.selection import RESERVED_IDS, Selection
from surefoot.tools.results import ExecutionResult
from surefoot.tools.validation import Mismatch, to_json

P = ParamSpec("P")
T = TypeVar("T")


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

    pending = _configured(Core.pending)
    reconcile = _configured(Core.reconcile)

    @_configured
    def __init__(self, given: Mapping[str, Any]) -> None:
        options = Options(given, rules.ROUTER_RULES)
        super().__init__(options)
        fixed = self.catalogue.fixed
        if any(name in fixed.by_id for name in RESERVED_IDS):
            raise bad_option("tools", f"free of the names {RESERVED_IDS}, unless in a Toolset")
        if len(fixed.tools) > options.shortlist and not self.catalogue.sources:
            finder_of(fixed, options.embedder)  # so that the first request does not pay for it

    @_configured
    def discover(
        self, kind: type[R], request: str, given: Mapping[str, Any]
    ) -> tuple[R, Work[list[Match]]]:
        require_name("request", request)
        runtime, it = self._open(kind, given, rules.DISCOVER_RULES)
        return runtime, reported("discover", it.call, it, it.or_raise(it.discover(request)))

    @_configured
    def select(
        self, kind: type[R], request: str, given: Mapping[str, Any]
    ) -> tuple[R, Work[Selection]]:
        runtime, it = self._open(kind, given, rules.SELECT_RULES)
        work = it.select(request, _facts_for(request, it.options))
        return runtime, reported("select", it.call, it, it.or_raise(work))

    @_configured
    def call(
        self, kind: type[R], request: str, given: Mapping[str, Any]
    ) -> tuple[R, Work[ExecutionResult]]:
        runtime, it = self._open(kind, given, rules.REQUEST_RULES)
        admission = it.admit_request(request, _facts_for(request, it.options))
        return runtime, reported("call", it.call, it, it.govern(admission))

    @_configured
    def execute(
        self, kind: type[R], tool: str | Selection, arguments: Any, given: Mapping[str, Any]
    ) -> tuple[R, Work[ExecutionResult]]:
        definition = None
        if isinstance(tool, Selection):
            if arguments is not None:
                raise bad_option("arguments", "left out when a Selection is given")
            if tool.tool_id is None:
                raise bad_option("tool_id", 'an id, or a Selection whose status is "selected"')
            arguments, definition = tool.arguments, tool._definition
            tool = tool.tool_id
        require_name("tool_id", tool)
        runtime, it = self._open(kind, given, rules.EXECUTE_RULES)
        admission = it.admit_exact(tool, {} if arguments is None else arguments, definition)
        return runtime, reported("execute", it.call, it, it.govern(admission))

    @_configured
    def approve(
        self, kind: type[R], proposal_id: str, by: str, given: Mapping[str, Any]
    ) -> tuple[R, Work[ExecutionResult]]:
        check_decision(proposal_id, by, None)
        runtime, it = self._open(kind, given, rules.APPROVE_RULES, proposal_id)
        admission = it.admit_approved(proposal_id, by)
        return runtime, reported("approve", it.call, it, it.govern(admission))

    @_configured
    def reject(
        self, kind: type[R], proposal_id: str, by: str, reason: str | None
    ) -> tuple[R, Work[ExecutionResult]]:
        check_decision(proposal_id, by, reason)
        runtime, it = self._open(kind, {}, rules.APPROVE_RULES, proposal_id)
        admission = it.admit_rejected(proposal_id, by, reason)
        return runtime, reported("reject", it.call, it, it.govern(admission))

    def _open(
        self,
        kind: type[R],
        given: Mapping[str, Any],
        allowed: Mapping[str, Rule],
        proposal_id: str | None = None,
    ) -> tuple[R, Routing]:
        options = self.options.overridden(given, allowed)
        if options.idempotency_key is not None and options.store is None:
            raise bad_option("store", "given, to keep idempotency keys; a MemoryStore() will do")
        if options.sources and not self.catalogue.source_names.issuperset(options.sources):
            raise bad_option("sources", f"a list of these: {sorted(self.catalogue.source_names)}")
        runtime = self.runtime(kind, options, "call")
        return runtime, Routing(self, runtime, options, proposal_id)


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
