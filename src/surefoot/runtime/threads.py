"""The process's background threads: workers, one alarm clock and one helper event loop.

All are daemons, start on first use, and are forgotten after `fork`.
"""

from __future__ import annotations

import asyncio
import math
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import monotonic

from surefoot.errors import CapacityExceededError

_IDLE_SECONDS = 5.0

Work = Callable[[], Callable[[], object] | None]
"""Runs on a worker, and may return what to call once that worker is free again."""


def _start(name: str, target: Callable[..., object], *args: object) -> None:
    try:
        threading.Thread(target=target, args=args, name=f"surefoot-{name}", daemon=True).start()
    except RuntimeError:
        raise CapacityExceededError(
            resource="the process for another thread", remedy="lower max_concurrency="
        ) from None


class _Workers:
    """Reused threads with no upper bound, so that a blocking tool never queues behind another."""

    def __init__(self) -> None:
        self.idle: dict[SimpleQueue[Work | None], None] = {}

    def submit(self, work: Work) -> None:
        try:
            inbox, _ = self.idle.popitem()
        except KeyError:
            inbox = SimpleQueue()
            _start("worker", self._serve, inbox)
        inbox.put(work)

    def _serve(self, inbox: SimpleQueue[Work | None]) -> None:
        while True:
            try:
                work = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                if self.idle.pop(inbox, True) is None:
                    return
                continue  # it was taken just now, so work is on its way
            if work is None:
                return
            announce = work()
            # Free before announcing, so that the caller's next job finds this thread.
            self.idle[inbox] = None
            if announce is not None:
                announce()
            del work, announce

    def retire_idle(self) -> None:
        for inbox in self.idle.copy():
            if self.idle.pop(inbox, True) is None:
                inbox.put(None)


class _Alarms:
    """Calls back at a deadline. Setting a distant alarm costs one dict write."""

    def __init__(self) -> None:
        self.due: dict[Callable[[], object], float] = {}
        self.next_look = math.inf
        self.running = False
        self.lock = threading.Lock()
        self.bell: SimpleQueue[None] = SimpleQueue()

    def set(self, callback: Callable[[], object], when: float) -> None:
        self.due[callback] = when
        if when < self.next_look:
            with self.lock:
                if not self.running:
                    _start("alarms", self._watch)
                    self.running = True
            self.bell.put(None)

    def clear(self, callback: Callable[[], object]) -> None:
        self.due.pop(callback, None)

    def _watch(self) -> None:
        idle = False
        while True:
            with self.lock:
                self.next_look = math.inf  # while we look, every new alarm rings the bell
                if idle and not self.due:
                    self.running = False
                    return
            self.next_look = self._fire_due()
            try:
                self.bell.get(timeout=max(self.next_look - monotonic(), 0))
                idle = False
            except Empty:
                idle = True

    def _fire_due(self) -> float:
        now = monotonic()
        soonest = now + _IDLE_SECONDS
        for callback, when in self.due.copy().items():
            if when > now:
                soonest = min(soonest, when)
            elif self.due.pop(callback, None) is not None:
                callback()
        return soonest


class _HelperLoop:
    """Where `async def` code runs under a blocking client.

    It lives as long as the process, since tools keep resources that are bound to their loop.
    """

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.lock = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        with self.lock:
            if self.loop is None:
                loop = asyncio.new_event_loop()
                _start("loop", loop.run_forever)
                self.loop = loop
            return self.loop


workers = _Workers()
alarms = _Alarms()
helper_loop = _HelperLoop()


def _forget_after_fork() -> None:
    for each in (workers, alarms, helper_loop):
        vars(each).update(vars(type(each)()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
