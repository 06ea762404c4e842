"""Servers for the MCP tests."""

import base64
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from support import eventually, in_thread
from surefoot.mcp import MCPServer

LAB_SERVER = str(Path(__file__).with_name("lab_server.py"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(pid):
    try:
        os.kill(pid, 0)
        # A container may have no init process to collect an orphan that has ended.
        return sys.platform != "linux" or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


@contextmanager
def listening(command, port, **options):
    """A process that serves on `port`."""
    with subprocess.Popen(command, **options) as process:
        try:
            eventually(lambda: is_listening(port), 60)
            yield process
        finally:
            process.kill()


@contextmanager
def hosted(app):
    """The URL of an ASGI app's `/mcp`, served from a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        ended = in_thread(server.run, [listener])
        try:
            eventually(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            ended.result(30)


class Lab:
    """lab_server.py, in one protocol era and on one transport."""

    def __init__(self, folder, stack, era="modern", transport="stdio"):
        self.folder, self.era, self.transport, self._stack = folder, era, transport, stack
        self.args = [LAB_SERVER, str(folder), era]
        self.port = free_port()
        self.process = None
        (folder / "journal").touch()
        self.restart()

    def restart(self):
        """Do for an HTTP server what the client itself does for a child process."""
        if self.transport == "http":
            self.kill()
            command = [sys.executable, *self.args, str(self.port)]
            self.process = self._stack.enter_context(listening(command, self.port))

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def source(self, name="lab", trusted=True, **options):
        if self.transport == "http":
            url = f"http://127.0.0.1:{self.port}/mcp"
            return MCPServer.http(name, url, trusted=trusted, **options)
        return MCPServer.stdio(name, sys.executable, self.args, trusted=trusted, **options)

    def set(self, **settings):
        for name, value in settings.items():
            (self.folder / name).write_text(str(value))

    def count(self, entry):
        return (self.folder / "journal").read_text().splitlines().count(entry)

    @property
    def pids(self):
        lines = (self.folder / "journal").read_text().splitlines()
        return [int(line.split()[1]) for line in lines if line.startswith("start ")]


def environment_of(router):
    """The lab server's `pid`, `env`, and the `headers` of this call."""
    return json.loads(base64.b16decode(router.execute("lab.environment").unwrap()))
