"""Test agents with no key and no network: scripted models, a scripted server and its faults."""

from collections.abc import Iterator
from contextlib import contextmanager

from surefoot.testing.model import ScriptedModel
from surefoot.testing.script import (
    call,
    cut,
    delay,
    drop,
    hang,
    http_error,
    raw,
    reply,
    stream_error,
)
from surefoot.testing.server import ReceivedRequest, ScriptedServer

__all__ = [
    "ReceivedRequest",
    "ScriptedModel",
    "ScriptedServer",
    "call",
    "cut",
    "delay",
    "drop",
    "hang",
    "http_error",
    "raw",
    "reply",
    "skip_backoff",
    "stream_error",
]


@contextmanager
def skip_backoff() -> Iterator[None]:
    """Retry without waiting, in every thread, inside this `with` block."""
    from surefoot.providers.chain import backoff_skippers

    mark = object()
    backoff_skippers.append(mark)
    try:
        yield
    finally:
        backoff_skippers.remove(mark)
