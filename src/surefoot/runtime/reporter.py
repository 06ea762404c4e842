"""Getting a call's events to its listeners, its stream and its parent run."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from surefoot.events import Event, Listener
from surefoot.redaction import redacted_copy
from surefoot.runtime.base import Runtime

log = logging.getLogger("surefoot")
log.addHandler(logging.NullHandler())


class Reporter:
    """Check `active` before building an event, so that events cost nothing when nobody listens."""

    __slots__ = ("_listeners", "_outbox", "_runtime", "active", "run_id")

    def __init__(self, run_id: str, runtime: Runtime, listeners: Sequence[Listener]) -> None:
        self.run_id = run_id
        self._runtime = runtime
        self._outbox = runtime.outbox
        self._listeners = listeners
        self.active = bool(listeners) or runtime.outbox is not None

    def emit(self, event: Event) -> None:
        """Report an event from the call's own coroutine."""
        for listener in self._listeners:
            try:
                listener(event)
            except Exception as error:
                log.error("A listener failed on %s", event.type, exc_info=redacted_copy(error))
        if self._outbox is not None:
            self._outbox.append(event)

    def relay(self, event: Event) -> None:
        """Report an event from another thread or task."""
        self.emit(event)
        if self._outbox is not None:
            self._runtime.wake()
