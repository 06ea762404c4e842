"""One call of foreign code, on a worker thread or as a task, that its starter may abandon."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from surefoot.runtime.threads import helper_loop, workers

_tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


class Job:
    """Once `done`, it has a `result` or an `error`."""

    def __init__(
        self,
        call: Callable[[], Any],
        wake: Callable[[], object],
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.done = False
        self.result: Any = None
        self.error: BaseException | None = None
        self._call = call
        self._wake = wake
        self._loop = loop
        self._context = contextvars.copy_context()
        self._task: asyncio.Task[None] | None = None
        self._stop = False
        self._late: list[Callable[[Job], object]] = []

    @property
    def is_task(self) -> bool:
        """Whether `cancel` can really stop it."""
        return self._task is not None

    def run_here(self) -> Callable[[], object] | None:
        """Call it on this thread, and return what announces the end."""
        try:
            result = self._context.run(self._call)
            if hasattr(type(result), "__await__"):  # a plain wrapper around an `async def`
                self._call = lambda: result
                self.run_on_loop()
                return None
            self.result = result
        except BaseException as error:
            self.error = error
        self.done = True
        self._tell_latecomer()
        return self._wake

    def run_on_loop(self) -> None:
        """Await it on the caller's loop, or on the helper loop under a blocking client."""
        loop = self._loop = self._loop or helper_loop.get()
        if asyncio._get_running_loop() is loop:
            self._create_task(loop)
        else:
            loop.call_soon_threadsafe(self._create_task, loop)

    def _create_task(self, loop: asyncio.AbstractEventLoop) -> None:
        self._task = loop.create_task(self._await(self._call), context=self._context.copy())
        _tasks.add(self._task)
        self._task.add_done_callback(self._task_ended)
        if self._stop:
            loop.call_soon(self._task.cancel)  # after its first step, as `cancel` does

    async def _await(self, call: Callable[[], Awaitable[Any]]) -> None:
        try:
            self.result = await call()
        except BaseException as error:  # SystemExit too: it belongs to the starter, not the loop
            self.error = error

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        if task.cancelled():
            self.error = asyncio.CancelledError()
        self.done = True
        self._wake()
        if self._late:
            workers.submit(self._tell_latecomer)

    def cancel(self) -> None:
        """Cancel it if it is a task. A thread cannot be stopped."""
        self._stop = True
        if self._task is not None and self._loop is not None:
            with suppress(RuntimeError):  # its loop has closed, which ended it already
                self._loop.call_soon_threadsafe(self._task.cancel)

    def when_done(self, callback: Callable[[Job], object]) -> None:
        """Call back once, on a worker thread, when a job that was given up on ends."""
        self._late.append(callback)
        if self.done:
            workers.submit(self._tell_latecomer)

    def _tell_latecomer(self) -> None:
        if self._late:
            try:
                callback = self._late.pop()
            except IndexError:
                return
            callback(self)

    def outcome(self) -> Any:
        """Return its result or raise its error."""
        if self.error is not None:
            raise self.error
        return self.result
