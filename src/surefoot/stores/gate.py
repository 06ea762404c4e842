"""The lock around a store's connections, which `fork` waits for.

A child therefore never inherits a connection that is half opened.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable

from surefoot.errors import StoreUnavailableError


class Gate:
    """Lets one thread through at a time, after a bounded wait.

    `before_fork` and `in_child` are methods of the store, and run with no thread inside.
    """

    def __init__(
        self,
        timeout: float,
        *,
        in_child: Callable[[], None],
        before_fork: Callable[[], None] | None = None,
    ) -> None:
        self._timeout = timeout
        self._lock = threading.Lock()
        self._in_child = weakref.WeakMethod(in_child)
        self._before_fork = weakref.WeakMethod(before_fork) if before_fork else lambda: None
        with _forking:
            _gates.add(self)

    def __enter__(self) -> None:
        if not self._lock.acquire(timeout=self._timeout):
            raise StoreUnavailableError(detail=f"it was still busy after {self._timeout:g} s")

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_gates: weakref.WeakSet[Gate] = weakref.WeakSet()
_shut: list[Gate] = []
_forking = threading.Lock()


def _shut_all() -> None:
    _forking.acquire()
    for gate in list(_gates):
        gate._lock.acquire()
        _shut.append(gate)
        if prepare := gate._before_fork():
            prepare()


def _open_all() -> None:
    while _shut:
        _shut.pop()._lock.release()
    _forking.release()


def _start_child() -> None:
    try:
        for gate in _shut:
            if disown := gate._in_child():
                disown()
    finally:
        _open_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_shut_all, after_in_parent=_open_all, after_in_child=_start_child)
