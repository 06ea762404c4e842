"""A user's own `Provider`, made to look like any other model."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable
from time import monotonic

import attrs

from surefoot.errors import AgentTimeoutError
from surefoot.errors.foreign import adopt
from surefoot.errors.options import bad_option
from surefoot.providers.contract import Model, ModelReply, ModelRequest, Provider, ReplySink, Send
from surefoot.runtime import CancelToken, Runtime


class _Relay:
    """Carries deltas to the run's own coroutine, so that an abandoned attempt reaches nobody."""

    def __init__(self, runtime: Runtime, sink: ReplySink) -> None:
        self._wake = runtime.wake
        self._sink = sink
        self._waiting: deque[tuple[Callable[[str], None], str]] = deque()

    def text(self, delta: str) -> None:
        self._waiting.append((self._sink.text, delta))
        self._wake()

    def reasoning(self, delta: str) -> None:
        self._waiting.append((self._sink.reasoning, delta))
        self._wake()

    def deliver(self) -> None:
        while self._waiting:
            hand_over, delta = self._waiting.popleft()
            hand_over(delta)


class OwnModel(Model):
    """Runs `Provider.complete` as a job, so that it can time out and be cancelled."""

    def __init__(self, provider: Provider) -> None:
        self._complete = provider.complete
        self._is_async = inspect.iscoroutinefunction(provider.complete)
        self.provider = type(provider).__name__
        self.model_id = provider.model_id

    def prepare(self, request: ModelRequest) -> Send:
        request = attrs.evolve(request, messages=tuple(request.messages))

        async def send(runtime: Runtime, sink: ReplySink, seconds: float) -> ModelReply:
            relay, cancel, until = _Relay(runtime, sink), CancelToken(), monotonic() + seconds
            job = runtime.start(
                lambda: self._complete(request, relay, cancel), is_async=self._is_async
            )
            try:
                while not job.done:
                    runtime.check()
                    if monotonic() >= until:
                        raise AgentTimeoutError(operation="model call", seconds=seconds)
                    await runtime.wait(until)
                    relay.deliver()
            finally:
                if not job.done:
                    cancel.cancel()
                    job.cancel()
            relay.deliver()
            if isinstance(job.error, Exception):
                raise adopt(job.error, f"{self.provider}.complete")
            reply = job.outcome()
            if not isinstance(reply, ModelReply):
                raise bad_option("model", "a provider whose complete() returns a ModelReply")
            return reply

        return send
