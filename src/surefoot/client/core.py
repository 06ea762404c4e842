"""One client's tools, pipeline and store, wired together, and the calls that all clients have."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from surefoot.client.options import NAME, Options, check, one_of, require_name
from surefoot.errors import CleanupFailedError, SideEffectState
from surefoot.errors.foreign import caused_by
from surefoot.runtime import Runtime
from surefoot.runtime.threads import workers
from surefoot.stores import MemoryStore, Operation, Store
from surefoot.tools.admission import Admission
from surefoot.tools.catalogue import Catalogue
from surefoot.tools.dispatch import Dispatcher, wait_for_writes
from surefoot.tools.results import Proposal, proposal_of
from surefoot.transport import close_connections

T = TypeVar("T")
R = TypeVar("R", bound=Runtime)
Work = Coroutine[Any, Any, T]


class Core:
    """The part of a client that is the same for blocking and async."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.store: Store = MemoryStore() if options.store is None else options.store
        self.ledger = self.store._ledger
        self.catalogue = Catalogue(options.tools)
        self.admission = Admission(
            self.catalogue, options.policy, options.approval_ttl, options.max_argument_bytes
        )
        self.dispatcher = Dispatcher(
            self.admission,
            options.secrets,
            options.max_concurrency,
            options.max_wait,
            options.max_result_bytes,
        )
        self.tag = object()  # stands for the client, without keeping it alive
        self.store._clients.add(self)
        for source in self.catalogue.sources:
            source._attach(self)

    def runtime(self, kind: type[R], options: Options, operation: str) -> R:
        """The runtime for one call."""
        runtime = kind(options.cancel, options.timeout, operation)
        runtime.client = self.tag
        runtime.http_client = options.http_client
        return runtime

    async def stored(self, runtime: Runtime, function: Callable[..., T], *args: Any) -> T:
        """Call code that uses the store."""
        return await runtime.shielded(function, *args) if self.store.durable else function(*args)

    def pending(self, runtime: Runtime, principal: str | None) -> Work[list[Proposal]]:
        check({"principal": principal}, {"principal": NAME})
        return self.stored(runtime, self._proposals, principal)

    def _proposals(self, principal: str | None) -> list[Proposal]:
        return [
            proposal_of(each)
            for each in self.ledger.waiting()
            if each.status == "pending_approval" and principal in (None, each.principal)
        ]

    async def unresolved(self, runtime: Runtime) -> list[Operation]:
        return await self.stored(runtime, self.ledger.unresolved)

    def reconcile(
        self, runtime: Runtime, operation_id: str, state: SideEffectState, by: str | None
    ) -> Work[Operation]:
        require_name("operation_id", operation_id)
        check({"state": state, "by": by}, {"state": one_of("completed", "not_started"), "by": NAME})
        return self.stored(runtime, self.ledger.reconcile, operation_id, state, by)

    async def close(self, runtime: Runtime) -> None:
        """Close everything that can be closed, then raise for the first thing that could not."""
        await wait_for_writes(runtime, self.dispatcher)
        await close_connections(runtime)
        steps: list[tuple[str, Callable[[], None]]] = [
            (f'the source "{source.name}"', partial(source._release, self))
            for source in self.catalogue.sources
        ]
        steps.append(("the store", partial(self.store._release, self)))
        failures = []
        for resource, step in steps:
            try:
                await runtime.shielded(step)
            except Exception as error:
                failures.append(caused_by(CleanupFailedError(resource=resource), error))
        workers.retire_idle()
        if failures:
            raise failures[0]
