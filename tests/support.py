"""Lets one plain `def` test drive both clients, and small helpers for tests that wait."""

import asyncio
import inspect
import json
import pickle
import threading
import time
import traceback
from concurrent.futures import Future
from contextlib import ExitStack

import surefoot

DIALECTS = ["openai_compatible", "openai", "anthropic", "google"]


def eventually(condition, timeout=10):
    """Wait until `condition()` is true, and return it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value


def in_thread(function, *args, **kwargs):
    """Start a call on its own thread, and return its `Future`."""
    future = Future()

    def work():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class Client:
    """Makes agents and routers that have the blocking API, whichever client is behind it."""

    def __init__(self, kind):
        self.kind = kind
        self.is_async = kind == "async"
        self._cleanup = ExitStack()
        self.loop = None
        if self.is_async:
            started = Future()
            ended = in_thread(asyncio.run, self._keep_loop(started))
            self.loop, stop = started.result()
            self._cleanup.callback(ended.result, 30)
            self._cleanup.callback(self.loop.call_soon_threadsafe, stop.set)

    def agent(self, **options):
        return self._make("Agent", options)

    def router(self, **options):
        return self._make("Router", options)

    def close(self):
        self._cleanup.close()

    def _make(self, name, options):
        if self.is_async:
            made = Blocked(getattr(surefoot, f"Async{name}")(**options), self.loop)
        else:
            made = getattr(surefoot, name)(**options)
        self._cleanup.callback(made.close)
        return made

    @staticmethod
    async def _keep_loop(started):
        stop = asyncio.Event()
        started.set_result((asyncio.get_running_loop(), stop))
        await stop.wait()


def unwrapped(value):
    """The real client behind what `client.agent()` or `client.router()` gave."""
    return value.wrapped if isinstance(value, Blocked) else value


class _Task:
    """One asyncio task, with its starter's contextvars, that awaits whatever it is handed."""

    def __init__(self, loop):
        self._loop = loop
        self._jobs = asyncio.Queue()
        self._running = asyncio.run_coroutine_threadsafe(self._work(), loop)

    async def _work(self):
        while job := await self._jobs.get():
            function, future = job
            try:
                value = function()
                future.set_result(await value if inspect.isawaitable(value) else value)
            except BaseException as error:
                future.set_exception(error)
                if asyncio.current_task().cancelling():
                    return

    def do(self, function):
        future = Future()
        self._loop.call_soon_threadsafe(self._jobs.put_nowait, (function, future))
        return future.result()

    def end(self):
        self._loop.call_soon_threadsafe(self._jobs.put_nowait, None)


class Blocked:
    """An asyncio object behind the blocking API. A stream's `with` block stays in one task."""

    def __init__(self, wrapped, loop, task=None):
        self.wrapped, self._loop, self._task = wrapped, loop, task

    def _do(self, function):
        task = self._task or _Task(self._loop)
        try:
            value = task.do(function)
        finally:
            if task is not self._task:
                task.end()
        if hasattr(value, "__aenter__") or hasattr(value, "__aiter__"):
            return self if value is self.wrapped else Blocked(value, self._loop, self._task)
        return value

    def __getattr__(self, name):
        if name == "close" and hasattr(self.wrapped, "aclose"):
            name = "aclose"
        value = self._do(lambda: getattr(self.wrapped, name))
        if not inspect.isroutine(value):
            return value
        return lambda *args, **kwargs: self._do(lambda: value(*args, **kwargs))

    def __enter__(self):
        # A client is shared between threads, so only a stream is tied to a task.
        if hasattr(self.wrapped, "__aiter__"):
            self._task = _Task(self._loop)
        return self._do(self.wrapped.__aenter__)

    def __exit__(self, *exception):
        try:
            return self._do(lambda: self.wrapped.__aexit__(*exception))
        finally:
            if self._task is not None:
                self._task.end()
                self._task = None

    def __iter__(self):
        return self._do(lambda: aiter(self.wrapped))

    def __next__(self):
        try:
            return self._do(lambda: anext(self.wrapped))
        except StopAsyncIteration:
            raise StopIteration from None


def ask(agent, streamed, prompt="Hello", **options):
    """The result of `run`, or of a `stream` read to its end."""
    if not streamed:
        return agent.run(prompt, **options)
    with agent.stream(prompt, **options) as stream:
        list(stream)
        return stream.result


def of_type(kind, events):
    """The events whose `type` is `kind`."""
    return [event for event in events if event.type == kind]


def every_view(error):
    """All the text that an error, and those chained to it, can be made to show."""
    views = ["".join(traceback.format_exception(error)), pickle.dumps(error).decode("latin-1")]
    views += [json.dumps(error.to_dict()), repr(error.details), repr(error.attempts)]
    waiting, seen = [error, *(attempt.error for attempt in error.attempts)], set()
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            state = {name: value for name, value in vars(each).items() if name != "run"}
            views += [str(each), repr(each), repr(each.args), repr(state)]
            waiting += [each.__cause__, each.__context__]
    return "\n".join(views)
