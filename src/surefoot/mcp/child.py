"""A server as a child process, on POSIX.

The official stdio transport misses a server's death while a child of that server holds the pipe,
leaves such children behind, and passes every message through two more tasks.
"""

from __future__ import annotations

import asyncio
import json
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import types
from mcp.client.stdio import StdioServerParameters, get_default_environment
from mcp.shared.message import SessionMessage

LARGEST_MESSAGE = 64 * 1024 * 1024
_GRACE_SECONDS = 2.0
_LAST_WORDS_SECONDS = 0.1


class _Child(asyncio.SubprocessProtocol):
    """Both directions of the transport."""

    stdin: asyncio.WriteTransport

    def __init__(self, remark: Callable[[str], None]) -> None:
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self._remark = remark
        self._messages: asyncio.Queue[SessionMessage | None] = asyncio.Queue()
        self._partial = {1: bytearray(), 2: bytearray()}

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        buffer = self._partial[fd]
        buffer += data
        if b"\n" in data:
            *lines, self._partial[fd] = buffer.split(b"\n")
            for line in lines:
                (self._receive if fd == 1 else self._remark)(line.decode(errors="replace"))
        elif len(buffer) > LARGEST_MESSAGE:
            buffer.clear()
            if fd == 1:
                self._remark(f"a message of more than {LARGEST_MESSAGE} bytes")
                self._end()

    def _receive(self, line: str) -> None:
        message: types.JSONRPCMessage | None
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValueError:
            if (message := _error_for(line)) is None:
                return self._remark(line)
        return self._messages.put_nowait(SessionMessage(message))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._end()
        elif fd == 2:
            self._remark(self._partial[2].decode(errors="replace"))
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()
        asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self._end)

    def _end(self) -> None:
        self._messages.put_nowait(None)

    async def __anext__(self) -> SessionMessage:
        if (message := await self._messages.get()) is None:
            raise StopAsyncIteration
        return message

    async def send(self, item: SessionMessage) -> None:
        if self.stdin.is_closing():
            raise anyio.BrokenResourceError
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        self.stdin.write(f"{text}\n".encode())

    async def aclose(self) -> None:
        self.stdin.close()


def _error_for(line: str) -> types.JSONRPCError | None:
    """An error in place of a malformed response, so that its call does not wait in vain."""
    with suppress(ValueError, RecursionError):
        data = json.loads(line)
        if isinstance(data, dict) and "jsonrpc" in data and "method" not in data:
            error = types.ErrorData(code=types.PARSE_ERROR, message="The response is malformed")
            return types.JSONRPCError(jsonrpc="2.0", id=data.get("id"), error=error)
    return None


async def _within(seconds: float, event: asyncio.Event) -> None:
    with anyio.move_on_after(seconds):
        await event.wait()


@asynccontextmanager
async def run_child(
    server: StdioServerParameters, remark: Callable[[str], None]
) -> AsyncIterator[Any]:
    """The transport's two streams. `remark` gets each line of output that is not a message."""
    with anyio.CancelScope(shield=True):
        process, child = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Child(remark),
            server.command,
            *server.args,
            env={**get_default_environment(), **(server.env or {})},
            cwd=server.cwd,
            start_new_session=True,  # one group to signal, and Ctrl-C is the host's to handle
        )
    child.stdin = process.get_pipe_transport(0)  # type: ignore[assignment]
    try:
        yield child, child
    finally:
        with anyio.CancelScope(shield=True):
            await child.aclose()
            for ending in (signal.SIGTERM, signal.SIGKILL):
                await _within(_GRACE_SECONDS, child.exited)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.get_pid(), ending)
                await _within(_LAST_WORDS_SECONDS, child.drained)
            await _within(_GRACE_SECONDS, child.exited)
            process.close()
