"""The second half of the pipeline: record intent → run → record outcome.

Rules:
- Unless it is a read, a handler starts only after the ledger holds its intent.
- Of the calls given together, writes run one at a time and in order; the others run at once.
- A handler that is given up on is `unknown`. If it ends later, the ledger gets the truth. Until
  then, if it is a write, the writes given after it are refused.
- When the caller is stopped, calls that have not started are left unsettled.
"""

from __future__ import annotations

import asyncio
import atexit
import os
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from time import monotonic, time

import msgspec

from surefoot import events
from surefoot.errors import (
    AbortError,
    AgentError,
    AgentTimeoutError,
    ApprovalExpiredError,
    CapacityExceededError,
    NeverStartedError,
)
from surefoot.redaction import redact
from surefoot.runtime import NEVER, BlockingRuntime, CancelToken, Job, Runtime
from surefoot.stores.ledger import Operation
from surefoot.tools.admission import Admission
from surefoot.tools.call import Call, Caller, new_id
from surefoot.tools.context import Secrets, ToolContext
from surefoot.tools.lazy import finished, finished_async
from surefoot.tools.outcome import conclude, passes_through
from surefoot.tools.slots import Slots

_UNWINDING_SECONDS = 0.04
"""How long a cancelled task or a delegated run gets to clean up before we go on without it."""
_OVERDUE_SECONDS = 60.0
_until = attrgetter("until")
_running_writes: dict[Call, Dispatcher] = {}


class Dispatcher:
    """Runs admitted calls, for one client."""

    def __init__(
        self,
        admission: Admission,
        secrets: Secrets | None,
        max_concurrency: int | None,
        max_wait: float,
        max_result_bytes: int,
    ) -> None:
        self._admission = admission
        self._secrets = secrets
        self._slots = None if max_concurrency is None else Slots(max_concurrency)
        self._max_wait = max_wait
        self._max_result_bytes = max_result_bytes

    async def run(self, calls: Sequence[Call], caller: Caller) -> None:
        """Settle `calls`. Raises if the caller is stopped."""
        runtime = caller.runtime
        waiting = []
        for call in calls:
            if call.settled:
                report_end(call, caller)
            else:
                waiting.append(call)
        running: list[Call] = []
        wrote: list[Call] = []
        give_up_at = NEVER
        try:
            while True:
                # Others may end while one is recorded, and their wake-up is spent by then.
                while over := next(filter(_is_over, running), None):
                    running.remove(over)
                    if _is_write(over):
                        wrote.append(over)
                    await self._finish(over, caller, None)
                if waiting and _stop_the_rest(calls, caller):
                    waiting.clear()
                if not (waiting or running):
                    return
                runtime.check()
                if (due := _next_to_start(waiting, running)) is None:
                    await runtime.wait(min(map(_until, running)))
                elif self._slots is None or self._slots.take(runtime.wake):
                    give_up_at = NEVER
                    waiting.remove(due)
                    await self._start(due, caller, running, wrote)
                elif monotonic() < (give_up_at := min(give_up_at, monotonic() + self._max_wait)):
                    due.operation.stage = "run"
                    await runtime.wait(min((give_up_at, *map(_until, running))))
                else:
                    self._slots.leave(runtime.wake)
                    waiting.remove(due)
                    await self._turn_away(due, caller)
        except BaseException as raised:
            if isinstance(raised, KeyboardInterrupt):
                await self._pick_up([each for each in calls if each not in running], caller)
            for call in running:
                _signal(call)
            for call in running:
                await self._finish(call, caller, runtime.stop_reason() or AbortError())
            raise
        finally:
            if self._slots is not None:
                self._slots.leave(runtime.wake)

    async def _pick_up(self, calls: list[Call], caller: Caller) -> None:
        """Ctrl-C can land between any two steps, and must leave no operation `running`."""
        for call in calls:
            if not (call.is_own and (call.started or call.operation.status == "running")):
                continue
            if call.started and not call.settled:
                _signal(call)
                _cut_off(call, AbortError())
                if call.job is not None and call in _running_writes:
                    call.job.when_done(partial(self._record_late, call, caller))
            elif not call.settled:
                call.refuse(AbortError())
            caller.observe(call)
            ended = call.operation if call.started else _taken_back(call)
            await caller.stored(caller.ledger.record, ended)

    async def _turn_away(self, call: Call, caller: Caller) -> None:
        call.operation.stage = "run"
        call.refuse(
            CapacityExceededError(
                resource="the client for another running tool",
                remedy="raise max_concurrency= or max_wait=",
            )
        )
        await self._admission.record_refusal(call, caller)
        report_end(call, caller)

    def _let_go(self, call: Call) -> None:
        _running_writes.pop(call, None)
        if self._slots is not None:
            self._slots.give_back()

    async def _start(
        self, call: Call, caller: Caller, running: list[Call], wrote: list[Call]
    ) -> None:
        operation, tool, runtime = call.operation, call.tool, caller.runtime
        assert tool is not None
        try:
            if caller.reporter.active:
                _report_start(call, caller)
                await runtime.flush()
            await self._last_checks(call, caller, wrote if operation.effect == "write" else [])
            seconds = None if tool._delegates else tool.timeout or caller.tool_timeout
            if not call.settled:
                runtime.check()
                await self._record_intent(call, caller, seconds)
            if call.settled:
                return report_end(call, caller)
            context = None
            if tool._wants_context:
                call.cancel = CancelToken()
                context = ToolContext(
                    caller.deps,
                    operation.principal,
                    call.cancel,
                    operation.operation_id,
                    self._secrets,
                    caller.host,
                )
            call.started = monotonic()
            call.until = NEVER if seconds is None else call.started + seconds
            if operation.effect != "read":
                _running_writes[call] = self
            caller.observe(call)
            try:
                runtime.check()
                finish = finished_async if tool._is_async else finished
                handler = partial(finish, tool._bind(call.values, context), self._max_result_bytes)
                with caller.reporter.around_tool(operation.operation_id):
                    call.job = runtime.start(
                        handler,
                        is_async=tool._is_async,
                        inline=tool.inline,
                        on_helper_loop=tool._on_helper_loop,
                    )
            except AgentError as error:
                # Stopped while the intent was written, or out of threads: take the intent back.
                call.started = 0.0
                call.refuse(error)
                caller.observe(call)
                await caller.stored(caller.ledger.record, _taken_back(call))
                return report_end(call, caller)
            return running.append(call)
        finally:
            if call.job is None:
                self._let_go(call)

    async def _last_checks(self, call: Call, caller: Caller, wrote: list[Call]) -> None:
        """Time has passed since admission, and the caller's other calls may have run."""
        assert call.tool is not None
        if self._admission.catalogue.sources:
            await self._admission.resolve(call, caller, call.tool)
        if not call.settled and (objection := await caller.objection(call)) is not None:
            call.operation.stage = "run"
            call.refuse(objection)
        if wrote and not call.settled and any(each.job and not each.job.done for each in wrote):
            call.operation.stage = "run"
            call.refuse(NeverStartedError(tool_id=call.operation.tool_id))
        if wrote and not call.settled:  # an earlier write may have changed the answer
            await self._admission.authorise(call, caller)
        if call.operation.status == "approved" and call.operation.is_overdue:
            call.operation.stage = "approval"
            call.refuse(ApprovalExpiredError(tool_id=call.operation.tool_id))
        if call.settled and call.operation.status != "pending_approval":
            await self._admission.record_refusal(call, caller)

    async def _record_intent(self, call: Call, caller: Caller, seconds: float | None) -> None:
        operation, ledger = call.operation, caller.ledger
        if operation.status == "approved":
            call.approval = msgspec.structs.replace(operation)
        operation.status, operation.stage, operation.side_effect_state = "running", "run", "unknown"
        operation.error = operation.reconciled_at = operation.reconciled_by = None
        operation.cut_off = False
        operation.holder = new_id("")
        assert call.tool is not None
        unbounded = seconds is None or seconds == NEVER or call.tool.inline
        operation.expires_at = None if unbounded else time() + (seconds or 0) + _OVERDUE_SECONDS
        if operation.effect == "read" and not operation.revision:
            return
        try:
            if not await caller.stored(ledger.advance, operation):
                call.replay(await caller.stored(ledger.require, operation.operation_id))
        except AgentError as error:
            operation.stage, call.halts = "record", True
            call.refuse(error)
            # The intent may have been stored after all, and would be read as unknown.
            ledger.record_later(_taken_back(call))

    async def _finish(self, call: Call, caller: Caller, stop: AgentError | None) -> None:
        job, operation = call.job, call.operation
        assert job is not None
        abandoned = False
        try:
            if call.signalled or not job.done:
                _signal(call)
                if job.is_task or operation.delegated:
                    await caller.runtime.linger(job, call.signalled + _UNWINDING_SECONDS)
                abandoned = not (job.done and operation.delegated)
            if abandoned:
                _cut_off(call, stop)
            else:
                conclude(call, job, self._max_result_bytes)
            caller.observe(call)
            if not await caller.stored(caller.ledger.record, operation):
                operation.stage = "record"
        finally:
            if abandoned:
                job.when_done(partial(self._record_late, call, caller))
            else:
                self._let_go(call)
        report_end(call, caller)
        if not abandoned and stop is None and passes_through(job.error):
            job.outcome()

    def _record_late(self, call: Call, caller: Caller, job: Job) -> None:
        try:
            if not isinstance(job.error, asyncio.CancelledError):
                late = Call(msgspec.structs.replace(call.operation, stage="run"))
                conclude(late, job, self._max_result_bytes)
                if late.operation.side_effect_state != "unknown":
                    caller.ledger.record(late.operation)
        finally:
            self._let_go(call)


def _taken_back(call: Call) -> Operation:
    """What to record for a call that stopped between intent and handler: its approval is kept."""
    if (approval := call.approval) is None:
        return call.operation
    approval.holder, approval.revision = call.operation.holder, call.operation.revision
    if approval.run_id is None:  # no run will come back for it, so it has to be listed again
        approval.status, approval.decided_by, approval.decided_at = "pending_approval", None, None
    return approval


def _is_over(call: Call) -> bool:
    return call.job is not None and (call.job.done or monotonic() >= call.until)


def _cut_off(call: Call, stop: AgentError | None) -> None:
    """Settle a call whose handler has not ended: stopped by its caller, or out of time."""
    operation = call.operation
    error = stop or AgentTimeoutError(
        operation=operation.tool_id, seconds=round(call.until - call.started, 3)
    )
    error.side_effect_state, operation.cut_off = "unknown", True
    call.fail(error, "cancelled" if isinstance(error, AbortError) else "timed_out")


def _signal(call: Call) -> None:
    if call.job is not None and not (call.job.done or call.signalled):
        call.signalled = monotonic()
        call.job.cancel()
        if call.cancel is not None:
            call.cancel.cancel()


def _stop_the_rest(calls: Sequence[Call], caller: Caller) -> bool:
    for call in calls:
        failed = caller.stop_on_failure and call.error is not None
        if failed or call.halts or call.operation.status == "pending_approval":
            return True
    return False


def _next_to_start(waiting: list[Call], running: list[Call]) -> Call | None:
    for call in waiting:
        if call.operation.effect != "write" or not any(map(_is_write, running)):
            return call
    return None


def _is_write(call: Call) -> bool:
    return call.operation.effect == "write"


def _report_start(call: Call, caller: Caller) -> None:
    operation = call.operation
    call.announced = True
    caller.reporter.emit(
        events.ToolStart(
            caller.reporter.run_id,
            operation.tool_id,
            operation.operation_id,
            call.call_id,
            redact(msgspec.json.decode(call.encoded)),
        )
    )


def report_end(call: Call, caller: Caller) -> None:
    """Tell listeners how a call ended, after its `tool.start` if it never had one."""
    if not caller.reporter.active:
        return
    if not call.announced:
        _report_start(call, caller)
    operation = call.operation
    caller.reporter.emit(
        events.ToolEnd(
            caller.reporter.run_id,
            operation.tool_id,
            operation.operation_id,
            call.call_id,
            operation.status,
            operation.side_effect_state,
            None if call.error else redact(call.result),
            call.error,
            monotonic() - call.started if call.started else 0.0,
        )
    )


async def wait_for_writes(runtime: Runtime, dispatcher: Dispatcher | None = None) -> None:
    """Wait for running writes (one dispatcher's, or all), each up to its own timeout."""
    while any(
        dispatcher in (None, owner) and call.until > monotonic() and not call.operation.delegated
        for call, owner in _running_writes.copy().items()
    ):
        await runtime.pause(monotonic() + 0.01)


@atexit.register
def _wait_at_exit() -> None:
    runtime = BlockingRuntime(None, None)
    runtime.complete(wait_for_writes(runtime))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running_writes.clear)
