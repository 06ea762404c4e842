"""Getting a call's events to its listeners, its stream and its parent run."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from surefoot.events import Event, Listener, _Follower
from surefoot.redaction import redacted_copy
from surefoot.runtime.base import Runtime

log = logging.getLogger("surefoot")
log.addHandler(logging.NullHandler())
_NOTHING = nullcontext()


class Reporter:
    """Check `active` before building an event, so that events cost nothing when nobody listens."""

    __slots__ = ("_listeners", "_outbox", "_parent", "_runtime", "active", "run_id")

    def __init__(
        self,
        run_id: str,
        runtime: Runtime,
        listeners: Sequence[Listener],
        parent: Reporter | None = None,
    ) -> None:
        self.run_id = run_id
        self._runtime = runtime
        self._outbox = runtime.outbox
        self._listeners = listeners and [
            each._for_call() if isinstance(each, _Follower) else each for each in listeners
        ]
        self._parent = parent
        self.active = bool(listeners or parent) or runtime.outbox is not None

    def emit(self, event: Event) -> None:
        """Report an event from the call's own coroutine."""
        for listener in self._listeners:
            try:
                listener(event)
            except Exception as error:
                log.error("A listener failed on %s", event.type, exc_info=redacted_copy(error))
        if self._outbox is not None:
            self._outbox.append(event)
        if self._parent is not None:
            self._parent._relay(event)

    def _relay(self, event: Event) -> None:
        """Report a delegate's event, which comes from another thread or task."""
        self.emit(event)
        if self._outbox is not None:
            self._runtime.wake()

    def around_tool(self, operation_id: str) -> AbstractContextManager[object]:
        """Enter this to start a handler, so that its own spans belong to its tool's."""
        reporter: Reporter | None = self
        while reporter is not None:
            for listener in reporter._listeners:
                if isinstance(listener, _Follower):
                    return listener._around_tool(self.run_id, operation_id)
            reporter = reporter._parent
        return _NOTHING
