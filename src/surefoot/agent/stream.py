"""Reading a run as it happens. The run moves only while its reader asks for more."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from typing import Any, Generic, Self, cast

import attrs

from surefoot.agent.result import Output, RunResult
from surefoot.agent.run import Run
from surefoot.errors import AbortError, AgentError, ConflictError
from surefoot.errors.options import bad_option
from surefoot.events import Event, TextDelta
from surefoot.runtime import CancelToken
from surefoot.runtime.aio import until_handover
from surefoot.runtime.threads import workers


class _Reader(Generic[Output]):
    run_id: str
    """Known from the start, so that a run whose reader left can be resumed."""

    def __init__(
        self, run_id: str, resumes: bool, restart: bool, start: Callable[[deque[Any]], Run]
    ) -> None:
        self.run_id = run_id
        self._resumes = resumes
        self._restart = restart
        self._start = start
        self._events: deque[Event] = deque()
        self._run: Run | None = None
        self._coroutine: Coroutine[Any, Any, RunResult[Output]] | None = None
        self._ending: RunResult[Output] | BaseException | None = None
        self._moving = threading.Lock()
        self._leaving = CancelToken()  # so that closing from elsewhere ends a blocked read
        self._hosts_token: CancelToken | None = None

    def _take_turn(self) -> None:
        if not self._moving.acquire(blocking=False):
            raise ConflictError(
                subject="The stream",
                state="being read elsewhere",
                remedy="Read it from one thread or task at a time.",
                side_effect_state="unknown",
            )

    def _end_turn(self) -> None:
        self._moving.release()
        if self._ending is not None and self._hosts_token is not None:
            self._hosts_token._unsubscribe(self._leaving.cancel)

    def _running(self) -> Coroutine[Any, Any, RunResult[Output]]:
        if self._coroutine is None:
            run = self._run = self._start(self._events)
            self._coroutine = run.execute()
            self._hosts_token, run.runtime.token = run.runtime.token, self._leaving
            if self._hosts_token is not None:
                self._hosts_token._subscribe(self._leaving.cancel)
        return self._coroutine

    def _failed(self, error: BaseException) -> None:
        """An error of ours waits behind the events before it; an interruption does not."""
        if isinstance(error, AgentError):
            self._ending = error
            return
        self._ending = (self._run and self._run.stopped_with) or self._left_unseen()
        raise error

    def _left_unseen(self) -> AbortError:
        """The error for a run that has not told us how it stands."""
        error = AbortError(side_effect_state="unknown", retryable=False)
        error.run_id, error.resumable = self.run_id, True
        return error

    def _outcome(self) -> RunResult[Output]:
        if isinstance(self._ending, BaseException):
            raise self._ending
        assert self._ending is not None
        return self._ending

    def _abort(self) -> None:
        if self._run is not None:
            self._run.runtime.aborted = True
            self._leaving.cancel()
        elif self._ending is None:
            self._ending = self._left_unseen() if self._resumes else AbortError()

    def _check_text_allowed(self) -> None:
        if self._restart:
            raise bad_option("restart", "False for text(), which cannot take text back")


class Stream(_Reader[Output]):
    """A run's events. Leaving the `with` block before the end cancels the run."""

    def _advance(self) -> None:
        self._take_turn()
        try:
            self._running().send(None)
        except StopIteration as end:
            self._ending = end.value
        except BaseException as error:
            self._failed(error)
        finally:
            self._end_turn()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while not self._events:
            if self._ending is not None:
                self._outcome()
                raise StopIteration
            self._advance()
        return self._events.popleft()

    def text(self) -> Iterator[str]:
        """The pieces of text alone."""
        self._check_text_allowed()
        return (event.text for event in self if type(event) is TextDelta)

    @property
    def result(self) -> RunResult[Output]:
        """The finished run, after skipping any events not yet read. Raises if it failed."""
        while self._ending is None:
            self._events.clear()
            self._advance()
        return self._outcome()

    def close(self) -> None:
        """Cancel the run, if it is still going."""
        self._abort()
        while self._ending is None and not self._moving.locked():  # else its reader ends it
            self._advance()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._ending is None and self._run is not None:
            with suppress(AgentError):  # not here: the collector may have interrupted a store
                workers.submit(self.close)


class _Finished(RunResult[Output]):
    def __await__(self) -> Generator[Any, None, RunResult[Output]]:
        yield from ()
        return RunResult(*attrs.astuple(self, recurse=False))


class _Unfinished:
    def __init__(self, finish: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        self._finish = finish

    def __await__(self) -> Generator[Any, None, Any]:
        return self._finish().__await__()

    def __getattr__(self, name: str) -> Any:
        if name not in attrs.fields_dict(RunResult):
            raise AttributeError(name)
        raise ConflictError(
            subject="The stream",
            state="not at its end",
            remedy="Read it to its end, or await stream.result.",
            side_effect_state="unknown",
        )


class AsyncStream(_Reader[Output]):
    """A run's events. Leaving the `async with` block before the end cancels the run."""

    async def _advance(self) -> None:
        self._take_turn()
        try:
            if (ended := await until_handover(self._running())) is not None:
                self._ending = ended[0]
        except BaseException as error:
            self._failed(error)
        finally:
            self._end_turn()
        if self._ending is not None and self._run is not None and self._run.runtime.held_back:
            raise self._run.runtime.held_back

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._ending is not None:
                self._outcome()
                raise StopAsyncIteration
            await self._advance()
        return self._events.popleft()

    def text(self) -> AsyncIterator[str]:
        """The pieces of text alone."""
        self._check_text_allowed()
        return (event.text async for event in self if type(event) is TextDelta)

    @property
    def result(self) -> _Finished[Output]:
        """The finished run. Raises if it failed. Await it to skip any events not yet read."""
        if self._ending is None:
            return cast(_Finished[Output], _Unfinished(self._result))
        return _Finished(*attrs.astuple(self._outcome(), recurse=False))

    async def _result(self) -> RunResult[Output]:
        while self._ending is None:
            self._events.clear()
            await self._advance()
        return self._outcome()

    async def aclose(self) -> None:
        """Cancel the run, if it is still going."""
        self._abort()
        while self._ending is None and not self._moving.locked():  # else its reader ends it
            await self._advance()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if self._ending is None and self._run is not None:
            with suppress(RuntimeError):  # its loop has closed
                self._run.runtime.start(self.aclose, is_async=True)
