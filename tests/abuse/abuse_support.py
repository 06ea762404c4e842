"""A child interpreter, a forward proxy and an endless server, all on the loopback interface."""

import os
import select
import socket
import socketserver
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

HERE = Path(__file__).parent


def in_child(program, *arguments, timeout=100):
    """What a program prints under `-X dev`, which must end well and warn of nothing."""
    source = [str(program)] if isinstance(program, Path) else ["-c", textwrap.dedent(program)]
    done = subprocess.run(
        [sys.executable, "-X", "dev", *source, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent)])},
    )
    # A busy machine makes asyncio's debug mode report slow steps.
    complaints = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]
    assert (done.returncode, complaints) == (0, []), done.stdout + done.stderr
    return done.stdout


@contextmanager
def listening(serve_connection):
    """Yields the port of a server that hands each connection to that function."""

    def handle(connection, *_):
        with suppress(OSError):
            serve_connection(connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def read_request(connection):
    """One request's head, as text, and its body."""
    with connection.makefile("rb") as file:
        head = b"".join(iter(lambda: file.readline() or b"\r\n", b"\r\n")).decode()
        length = head.lower().partition("content-length:")[2].partition("\r")[0]
        return head, file.read(int(length or 0))


class Proxy:
    """Tunnels or forwards to loopback ports, and keeps each connection's first request head."""

    def __init__(self):
        self.heads = []
        self.refusal = None
        self.tls = None

    def __call__(self, connection):
        if self.tls is None:
            return self._serve(connection)
        with self.tls.wrap_socket(connection, server_side=True) as secured:
            return self._serve(secured)

    def _serve(self, near):
        head, body = read_request(near)
        self.heads.append(head)
        if self.refusal is not None:
            near.sendall(f"HTTP/1.1 407 {self.refusal}\r\n\r\n{self.refusal}".encode())
            return
        method, target, _ = head.split(" ", 2)
        port = urlsplit(f"//{target}" if method == "CONNECT" else target).port
        with socket.create_connection(("127.0.0.1", port)) as far:
            if method == "CONNECT":
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far.sendall(f"{head}\r\n".encode() + body)
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    (far if source is near else near).sendall(data)
