"""A real HTTP server on the loopback interface that follows a script, faults included."""

from __future__ import annotations

import json
import socket
import ssl
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http.client import responses
from http.server import BaseHTTPRequestHandler
from typing import Any, Self

import attrs

from surefoot import providers
from surefoot.errors import AgentError, AgentTimeoutError
from surefoot.errors.options import bad_option
from surefoot.providers.contract import Model
from surefoot.providers.presets import PRESETS
from surefoot.testing.dialects import Dialect, dialect_for
from surefoot.testing.script import Delay, HttpError, Raw, Reply, Script, Step, Unfinished, as_reply

_JSON = {"content-type": "application/json"}
_EVENTS = {"content-type": "text/event-stream"}


@attrs.frozen
class ReceivedRequest:
    """One request, as the server got it."""

    path: str
    headers: dict[str, str] = attrs.field(repr=False)
    """With names in lower case."""
    body: bytes
    time: float
    """When it arrived, by `time.monotonic()`."""
    connection: int
    """Which connection carried it, counting from 1."""
    closed: threading.Event = attrs.field(repr=False)
    """Set once the client has closed that connection."""

    @property
    def json(self) -> Any:
        """The body, parsed."""
        return json.loads(self.body)

    @property
    def stream(self) -> bool:
        """Whether a stream was asked for."""
        return ":streamGenerateContent" in self.path or self.json.get("stream") is True


class ScriptedServer:
    """Listens from the moment it is made until `close()`, or the end of its `with` block.

    Each request takes the script's next step, in the dialect that its path names. With
    `repeat=True` the script starts again once it is used up.
    """

    def __init__(
        self, *script: Step, repeat: bool = False, tls: ssl.SSLContext | None = None
    ) -> None:
        self._script: Script[ReceivedRequest] = Script(script, repeat)
        self._tls = tls
        self._mistakes: list[BaseException] = []
        self._connections: dict[threading.Thread, socket.socket] = {}
        self._closing = False
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept, name="scripted-server", daemon=True)
        self._acceptor.start()

    @property
    def requests(self) -> list[ReceivedRequest]:
        """Every request so far."""
        return self._script.requests

    def wait_for_request(self, number: int = 1, timeout: float = 10) -> ReceivedRequest:
        """The request of that number, counting from 1, once it has arrived."""
        with self._script.arrival:
            if not self._script.arrival.wait_for(lambda: len(self.requests) >= number, timeout):
                raise AgentTimeoutError(operation=f"wait for request {number}", seconds=timeout)
        return self.requests[number - 1]

    def model(
        self, provider: str = "openai_compatible", *, model_id: str = "scripted", **options: Any
    ) -> Model:
        """A real client of this server, from the factory of that name in `surefoot.providers`."""
        if provider not in PRESETS:
            raise bad_option("provider", f"one of {', '.join(PRESETS)}")
        factory = getattr(providers, provider)
        model: Model = factory(model_id, **{"api_key": "unused", "base_url": self.url, **options})
        return model

    def close(self) -> None:
        """Stop, and raise what a function in the script raised, such as a failed `assert`."""
        if self._closing:
            return
        self._closing = True
        # Closing a listener does not end a blocked `accept` on every platform; a caller does.
        with self._listener, socket.socket() as caller:
            caller.connect(self._listener.getsockname())
            self._acceptor.join()
        connections = self._connections.copy()
        for connection in connections.values():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # beneath any TLS layer
        for thread in connections:
            thread.join(1)  # longer only if a function in the script is still blocked
        if self._mistakes:
            raise self._mistakes[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        number = 0
        while not self._closing:
            try:
                connection, _ = self._listener.accept()
            except ConnectionError:
                continue
            number += 1
            thread = threading.Thread(target=self._serve, args=(number,), daemon=True)
            try:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls is not None:
                    connection = self._tls.wrap_socket(
                        connection, server_side=True, do_handshake_on_connect=False
                    )
            except OSError:
                connection.close()
                continue
            self._connections[thread] = connection
            thread.start()

    def _serve(self, number: int) -> None:
        thread, closed = threading.current_thread(), threading.Event()
        with self._connections[thread] as connection:
            try:
                with suppress(OSError):
                    _Handler(connection, self._script, self._mistakes, number, closed)
            except _Dropped:
                pass
            else:
                if not self._closing:
                    closed.set()
        del self._connections[thread]


class _Dropped(Exception):
    """The script closes the connection."""


class _Handler(BaseHTTPRequestHandler):
    """Serves one connection until it ends."""

    protocol_version = "HTTP/1.1"

    def __init__(
        self,
        connection: socket.socket,
        script: Script[ReceivedRequest],
        mistakes: list[BaseException],
        number: int,
        closed: threading.Event,
    ) -> None:
        self.script, self.mistakes, self.number, self.closed = script, mistakes, number, closed
        super().__init__(connection, ("127.0.0.1", 0), None)  # type: ignore[arg-type]

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = ReceivedRequest(
            self.path, headers, body, time.monotonic(), self.number, self.closed
        )
        dialect = dialect_for(self.path)
        step = self._next_step(request)
        if isinstance(step, Raw):
            self._respond(step.status, step.headers, step.chunks)
        elif isinstance(step, HttpError):
            message = step.message or responses.get(step.status, "Error")
            error = dialect.error(step.status, message, step.code)
            self._respond(step.status, step.headers, [json.dumps(error)])
        elif isinstance(step, Unfinished):
            self._break_off(step, dialect, request.stream)
        elif request.stream:
            self._respond(200, _EVENTS, [*dialect.opening(step), *dialect.closing(step)])
        else:
            self._respond(200, _JSON, [json.dumps(dialect.whole(step))])

    def _next_step(self, request: ReceivedRequest) -> Reply | Unfinished | HttpError | Raw:
        try:
            step = self.script.take(request)
        except AgentError as used_up:
            return HttpError(400, used_up.what_happened, None, {})
        while True:
            if isinstance(step, Delay):
                self._wait(step.seconds)
                step = step.then
            elif isinstance(step, Reply | Unfinished | HttpError | Raw):
                return step
            else:
                try:
                    step = step(request) if callable(step) else as_reply(step)
                except BaseException as mistake:  # pytest's failures are no `Exception`
                    self.mistakes.append(mistake)
                    return HttpError(400, f"The script raised {mistake!r}", None, {})

    def _break_off(self, step: Unfinished, dialect: Dialect, stream: bool) -> None:
        if step.start is not None:
            if stream:
                chunks = list(dialect.opening(step.start))
                chunks += [dialect.error_event("Overloaded")] if step.ending == "error" else []
            elif step.ending == "error":
                chunks = [json.dumps(dialect.error(503, "Overloaded", None))]
            else:
                chunks = [] if step.keep_alive else [json.dumps(dialect.whole(step.start))[:-1]]
            whole = step.ending in ("cut", "error")
            self._respond(200, _EVENTS if stream else _JSON, chunks, end=whole)
        if step.ending == "drop":
            raise _Dropped
        while step.ending == "hang":
            self._wait(step.keep_alive)
            self.wfile.write(_frame(": keep-alive\n\n" if stream else "\n"))

    def _wait(self, seconds: float | None) -> None:
        """Pass the time, unless the client leaves: one that awaits a reply sends nothing else."""
        self.connection.settimeout(None if seconds is None else max(seconds, 1e-6))
        try:
            self.connection.recv(1)
        except TimeoutError:
            self.connection.settimeout(None)
        else:
            raise ConnectionResetError

    def _respond(
        self,
        status: int,
        headers: Mapping[str, str],
        chunks: Iterable[str | bytes],
        *,
        end: bool = True,
    ) -> None:
        fields = {**_JSON, **{name.lower(): value for name, value in headers.items()}}
        fields.pop("content-length", None)
        fields["transfer-encoding"] = "chunked"
        lines = [f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in fields.items()]
        head = "\r\n".join([*lines, "", ""]).encode()
        # One write: the client still reads the chunks one by one.
        body = b"".join(_frame(chunk) for chunk in chunks if chunk)
        self.wfile.write(head + body + (_frame(b"") if end else b""))


def _frame(chunk: str | bytes) -> bytes:
    data = chunk.encode() if isinstance(chunk, str) else chunk
    return b"%x\r\n%b\r\n" % (len(data), data)
