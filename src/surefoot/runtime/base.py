"""What shared `async def` code may wait for, during one call of a client.

Rules:
- Shared code awaits only a `Runtime` (or the transport). The blocking one never suspends, so its
  coroutine runs to the end in one `send(None)`, on the caller's thread.
- The one exception is `flush`, which suspends with `HANDOVER` so a stream's reader can take events.
- `wait` may return early. Callers loop on their own condition, and on `check`.
- Shared code has no async generators: inside a running loop, their clean-up is left to that loop.
"""

from __future__ import annotations

import asyncio
import math
import types
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator
from time import monotonic
from typing import Any, TypeVar

from surefoot.errors import AbortError, AgentError, DeadlineExceededError
from surefoot.runtime.cancel import CancelToken
from surefoot.runtime.job import Job
from surefoot.runtime.threads import workers

T = TypeVar("T")
NEVER = math.inf
HANDOVER = object()


@types.coroutine
def _hand_over() -> Generator[object, None, None]:
    yield HANDOVER


class Runtime(ABC):
    """One call's cancellation and deadline, and its ways to wait."""

    loop: asyncio.AbstractEventLoop | None = None
    outbox: deque[Any] | None = None
    """Events that a stream's reader has not taken yet."""
    aborted = False
    """Set when the reader of a stream has left."""
    held_back: BaseException | None = None
    """An interruption that arrived during `shielded`, to be raised at the next safe point."""
    client: object = None
    """Who last used a connection, so that closing a client closes its own."""
    http_client: Any = None

    def __init__(
        self, cancel: CancelToken | None, timeout: float | None, operation: str = "run"
    ) -> None:
        self.token = cancel
        self.timeout = timeout
        self.operation = operation
        self.deadline = NEVER if timeout is None else monotonic() + timeout

    def stop_reason(self) -> AgentError | None:
        """The error to stop with, if cancelled or past the deadline."""
        if self.aborted or self.held_back or (self.token is not None and self.token.cancelled):
            return AbortError()
        if self.timeout is not None and monotonic() >= self.deadline:
            return DeadlineExceededError(operation=self.operation, seconds=self.timeout)
        return None

    def check(self) -> None:
        """Raise if cancelled or past the deadline."""
        if (reason := self.stop_reason()) is not None:
            raise reason

    @abstractmethod
    def wake(self) -> None:
        """End the current or next `wait`, from any thread."""

    @abstractmethod
    async def pause(self, until: float) -> None:
        """Wait for `wake` or that moment, whatever the token and the deadline say."""

    @abstractmethod
    async def shielded(self, function: Callable[..., T], *args: Any) -> T:
        """Call blocking code to its end. Task cancellation is held back meanwhile."""

    async def wait(self, until: float = NEVER) -> None:
        """Wait for `wake`, cancellation, the deadline or that moment."""
        if self.outbox:
            return await _hand_over()
        if self.token is None:
            return await self.pause(min(until, self.deadline))
        self.token._subscribe(self.wake)
        try:
            return await self.pause(min(until, self.deadline))
        finally:
            self.token._unsubscribe(self.wake)

    async def sleep(self, seconds: float) -> None:
        """Wait that long, or raise as soon as cancelled."""
        until = monotonic() + seconds
        self.check()
        while monotonic() < until:
            await self.wait(until)
            self.check()

    async def flush(self) -> None:
        """Let a stream's reader take the events so far."""
        if self.outbox:
            await _hand_over()

    def start(
        self,
        call: Callable[[], Any],
        *,
        is_async: bool,
        inline: bool = False,
        on_helper_loop: bool = False,
    ) -> Job:
        """Start foreign code with the caller's contextvars. Its end calls `wake`."""
        job = Job(call, self.wake, None if on_helper_loop else self.loop)
        if is_async:
            job.run_on_loop()
        elif inline and self.loop is None:
            job.run_here()
        else:
            workers.submit(job.run_here)
        return job

    async def join(self, job: Job, until: float = NEVER) -> bool:
        """Wait for `job`; `False` if that moment came first. A job not waited out is cancelled."""
        try:
            while not job.done:
                self.check()
                if monotonic() >= until:
                    return False
                await self.wait(until)
            return True
        finally:
            if not job.done:
                job.cancel()

    async def linger(self, job: Job, until: float = NEVER) -> None:
        """Wait for `job` or that moment, even if stopped. Task cancellation is held back."""
        while not job.done and monotonic() < until:
            try:
                await self.pause(until)
            except asyncio.CancelledError as cancellation:
                self.held_back = cancellation

    async def call(self, call: Callable[[], Any], *, is_async: bool) -> Any:
        """Run foreign code for its result, giving up on it when cancelled."""
        job = self.start(call, is_async=is_async)
        await self.join(job)
        return job.outcome()

    async def resolve(self, value: Any) -> Any:
        """What a `def` or `async def` callback returned, awaited if need be."""
        if not hasattr(type(value), "__await__"):
            return value
        return await self.call(lambda: value, is_async=True)
