"""Server-sent events, from bytes split anywhere. No I/O."""

from __future__ import annotations

from surefoot.errors import LimitExceededError

MAX_EVENT_BYTES = 16 * 1024 * 1024
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class EventReader:
    """Gives each event's data. Event names are dropped: every dialect repeats them in the data."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of the events that `chunk` completes."""
        if self._after_cr and chunk.startswith(b"\n"):
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        tail = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else None
        if lines and self._unfinished:
            lines[0] = b"".join((*self._unfinished, lines[0]))
            self._unfinished.clear()
        events = []
        data = self._data
        self._size += len(chunk)
        for line in lines:
            if not line:
                self._size = 0
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif line.startswith(b"data: "):
                data.append(line[6:])
            elif (line := line.removeprefix(_BYTE_ORDER_MARK)).startswith(b"data:"):
                data.append(line[5:].removeprefix(b" "))
        if tail:
            self._unfinished.append(tail)
        if self._size > MAX_EVENT_BYTES:
            raise LimitExceededError(subject="A stream event", limit=MAX_EVENT_BYTES, unit="bytes")
        return events

    def finish(self) -> list[bytes]:
        """At the end of the body: a last event that lacked its blank line. It may be cut."""
        return self.feed(b"\n\n\n")
