"""One model call, with its retries and fallbacks.

Rules:
- A retry replays the same bytes, after a random wait that `Retry-After` puts a floor under.
- A model that is spent, on any failure, hands over to the next. The last one's error is raised.
- Cancellation and the run's deadline never retry or fall back.
- Text that a reader was given is never given again, unless the reader can discard it.
- A reply is whole: one that was cut, or is empty twice, is an error.
"""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Sequence
from time import monotonic

import attrs

from surefoot import events
from surefoot.errors import AgentError, Attempt, OutputTruncatedError, ProviderError
from surefoot.errors.foreign import adopt, as_agent_error
from surefoot.providers.contract import Model, ModelReply, ModelRequest, Send
from surefoot.providers.limits import check_call_count
from surefoot.redaction import mask_text
from surefoot.runtime import NEVER, Runtime
from surefoot.runtime.reporter import Reporter, log

_EMPTY = "the reply was empty"
backoff_skippers: list[object] = []
"""While this is not empty, nobody waits between attempts. See `surefoot.testing`."""


@attrs.frozen
class Chain:
    """The models to try, in order, and how hard to try each."""

    models: Sequence[Model]
    max_retries: int
    retry_delay: float
    max_retry_delay: float
    retry_on: Callable[[AgentError], bool] | None
    fallback_on: Callable[[AgentError], bool] | None
    model_timeout: float | None


class ModelCall:
    """Asks a chain for replies, one at a time, and is the sink for their streamed pieces."""

    restart = False
    """Whether the reader can discard text."""
    withhold = False
    """Whether to keep text from the reader, as the reply may yet be refused."""
    unchecked = False
    """Whether to keep all of the model's words out of events, until a guardrail has seen them."""
    text_given = False

    def __init__(
        self,
        chain: Chain,
        runtime: Runtime,
        reporter: Reporter,
        on_usage: Callable[[ModelRequest, ModelReply], None] | None = None,
    ) -> None:
        self._chain = chain
        self._runtime = runtime
        self._reporter = reporter
        self._on_usage = on_usage

    def text(self, delta: str) -> None:
        if delta and not self.withhold:
            self.text_given = True
            self._reporter.emit(events.TextDelta(self._reporter.run_id, mask_text(delta)))

    def reasoning(self, delta: str) -> None:
        if delta and not self.unchecked:
            self._reporter.emit(events.ReasoningDelta(self._reporter.run_id, mask_text(delta)))

    def discard_text(self) -> None:
        """Tell the reader to drop this reply's text, if it has any."""
        if self.text_given:
            self.text_given = False
            self._reporter.emit(events.TextDiscard(self._reporter.run_id))

    async def ask(self, request: ModelRequest) -> tuple[Model, ModelReply]:
        """The first whole reply, and the model that gave it."""
        self.text_given = False
        failed: list[Attempt] = []
        models = self._chain.models
        try:
            for position, model in enumerate(models, 1):
                answer = await self._ask_one(model, request, failed)
                if isinstance(answer, ModelReply):
                    return model, answer
                if position == len(models) or not _allows(self._chain.fallback_on, answer, True):
                    raise answer
                self.discard_text()
                following = models[position].model_id
                log.warning("Falling back to %s after %s", following, answer.code)
                if self._reporter.active:
                    self._reporter.emit(
                        events.ModelFallback(
                            self._reporter.run_id, following, model.model_id, answer
                        )
                    )
        except AgentError as error:
            error.attempts = tuple(failed)
            raise
        raise AssertionError("a chain has at least one model")

    async def _ask_one(
        self, model: Model, request: ModelRequest, failed: list[Attempt]
    ) -> ModelReply | AgentError:
        """A reply, or the error that this model is spent with. Raises if no other may be tried."""
        chain, reporter = self._chain, self._reporter
        send: Send | None = None
        attempt, allowed, was_empty = 0, chain.max_retries + 1, False
        while True:
            attempt += 1
            self._runtime.check()
            if reporter.active:
                reporter.emit(
                    events.ModelRequested(reporter.run_id, model.provider, model.model_id, attempt)
                )
                await self._runtime.flush()
                self._runtime.check()
            try:
                send = send or model.prepare(request)
                return await self._attempt(model, request, send)
            except Exception as raised:
                error = as_agent_error(raised)
            error.side_effect_state = "not_started"
            if reporter.active:
                reporter.emit(
                    events.ModelFailed(reporter.run_id, model.provider, model.model_id, error)
                )
            self._runtime.check()
            failed.append(Attempt(model.model_id, copy.copy(error)))
            if self.text_given and not self.restart:
                raise error
            if isinstance(error, ProviderError) and error.detail == _EMPTY:
                if was_empty:
                    return error
                was_empty, allowed = True, max(allowed, attempt + 1)
            if attempt >= allowed or not _allows(chain.retry_on, error, error.retryable):
                return error
            if (delay := self._delay(attempt, error.retry_after)) is None:
                return error
            self.discard_text()
            log.info("Retrying %s in %.2fs after %s", model.model_id, delay, error.code)
            if reporter.active:
                reporter.emit(
                    events.ModelRetry(
                        reporter.run_id, model.model_id, attempt, allowed, delay, error
                    )
                )
            await self._runtime.sleep(0 if backoff_skippers else delay)

    async def _attempt(self, model: Model, request: ModelRequest, send: Send) -> ModelReply:
        started = monotonic()
        reply = await send(self._runtime, self, self._chain.model_timeout or NEVER)
        message = reply.message
        if self._on_usage is not None:
            self._on_usage(request, reply)
        check_call_count(len(message.tool_calls))
        error: AgentError
        if reply.finish == "length":
            error = OutputTruncatedError()
        elif reply.finish == "stop" and not (message.tool_calls or message.text.strip()):
            error = ProviderError(provider=model.provider, detail=_EMPTY)
        else:
            if self._reporter.active:
                self._reporter.emit(
                    events.ModelResponded(
                        self._reporter.run_id,
                        model.provider,
                        model.model_id,
                        "" if self.unchecked else mask_text(message.text),
                        tuple(mask_text(call.name) for call in message.tool_calls),
                        reply.usage,
                        monotonic() - started,
                    )
                )
            return reply
        error.details.update(provider=model.provider, model_id=model.model_id)
        raise error

    def _delay(self, attempt: int, retry_after: float | None) -> float | None:
        """How long to wait before the next attempt, or `None` if that is too long."""
        chain = self._chain
        ceiling = min(chain.retry_delay * 2.0 ** min(attempt - 1, 64), chain.max_retry_delay)
        delay = random.random() * ceiling
        if retry_after is None:
            return delay
        time_left = self._runtime.deadline - monotonic()
        if retry_after > chain.max_retry_delay or retry_after >= time_left:
            return None
        jitter = random.random() * min(chain.retry_delay, 0.25)
        return min(max(delay, retry_after + jitter), (retry_after + time_left) / 2)


def _allows(rule: Callable[[AgentError], bool] | None, error: AgentError, default: bool) -> bool:
    if rule is None:
        return default
    try:
        return bool(rule(error))
    except Exception as raised:
        failure = adopt(raised, "retry_on or fallback_on")
    raise failure
