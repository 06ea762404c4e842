"""How a server is reached: the checked options, their secrets, and the transports."""

from __future__ import annotations

import base64
import logging
import os
import re
import sys
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from surefoot.errors.options import bad_option
from surefoot.mcp.child import LARGEST_MESSAGE, run_child
from surefoot.redaction import is_secret_header, redact_text, remember_secret

log = logging.getLogger("surefoot.mcp")
_statuses: ContextVar[list[int]] = ContextVar("statuses")

_LONGEST_REMARK = 2000
_SECRET_NAME = re.compile(r"(?i)key|token|secret|passw|credential|(?<![a-z])(auth|pat|pass|sig)\b")
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
_PLAIN_HEADERS = ("accept", "accept-encoding", "accept-language", "content-type", "user-agent")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def watch_statuses() -> list[int]:
    """The HTTP statuses that this task's requests get from now on: official errors omit them."""
    seen: list[int] = []
    _statuses.set(seen)
    return seen


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _path_text(option: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not _is_text(text):
        raise bad_option(option, "a string or a path")
    return str(text)


def _strings(option: str, given: object) -> dict[str, str]:
    given = {} if given is None else given
    if not (isinstance(given, Mapping) and all(map(_is_text, (*given, *given.values())))):
        raise bad_option(option, "a mapping of names to strings")
    return dict(given)


class Stdio:
    """A child process that speaks on its standard input and output."""

    def __init__(self, name: str, command: object, args: object, env: object, cwd: object) -> None:
        if not (program := _path_text("command", command)):
            raise bad_option("command", "the program to run")
        if not isinstance(args, list | tuple):
            raise bad_option("args", "a list of strings")
        variables = _strings("env", env)
        for variable, value in variables.items():
            if found := _PASSWORD_IN_URL.search(value):
                remember_secret(found[1], owner=self)
            elif _SECRET_NAME.search(variable) or redact_text(value) != value:
                remember_secret(value, owner=self)
        self._name = name
        self._parameters = StdioServerParameters(
            command=program,
            args=[_path_text(f"args[{n}]", each) for n, each in enumerate(args)],
            env=variables,
            cwd=None if cwd is None else _path_text("cwd", cwd),
        )

    def open(self, remarks: deque[str]) -> AbstractAsyncContextManager[Any]:
        """Start the process. `remarks` gets its standard error, which may say why it failed."""

        def remark(line: str) -> None:
            if said := redact_text(line).strip()[:_LONGEST_REMARK]:
                remarks.append(said)
                log.info("%s: %r", self._name, said)

        if sys.platform == "win32":
            return stdio_client(self._parameters)
        return run_child(self._parameters, remark)


class Http:
    """A Streamable HTTP endpoint."""

    def __init__(self, url: Any, headers: object, auth: Any) -> None:
        try:
            parsed = httpx2.URL(url.strip())
        except (httpx2.InvalidURL, ValueError, TypeError, AttributeError):
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise bad_option("url", "an http:// or https:// URL")
        for name, value in parsed.params.multi_items():
            if _SECRET_NAME.search(name):
                remember_secret(value, owner=self)
        # The HTTP library logs URLs, so credentials leave this one.
        self._url = str(parsed.copy_with(userinfo=b""))
        if parsed.userinfo:
            if auth is not None:
                raise bad_option("auth", "left out when the URL holds credentials")
            auth = (parsed.username, parsed.password)
        if isinstance(auth, tuple) and len(auth) == 2 and all(map(_is_text, auth)):
            remember_secret(auth[1] or auth[0], owner=self)
            remember_secret(base64.b64encode(":".join(auth).encode()).decode(), owner=self)
        elif not isinstance(auth, httpx2.Auth | None):
            raise bad_option("auth", "a (user, password) pair or an httpx2.Auth")
        self._auth = auth
        self._headers = {k: v.strip() for k, v in _strings("headers", headers).items()}
        for name, value in self._headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise bad_option("headers", "names and values of printable ASCII, on one line")
            if name.lower() not in _PLAIN_HEADERS:
                _remember_header(name, value, self)

    @asynccontextmanager
    async def open(self, remarks: deque[str]) -> AsyncIterator[Any]:
        """Make the HTTP client. Nothing is sent yet."""
        async with (
            httpx2.AsyncClient(
                headers=self._headers,
                auth=self._auth,
                timeout=httpx2.Timeout(None, connect=10),  # a call has its tool's own timeout
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
                event_hooks={"request": [_note_request], "response": [_note_response]},
            ) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=LARGEST_MESSAGE,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


Transport = Stdio | Http


def _remember_header(name: str, value: str, owner: object = None) -> None:
    remember_secret(value, owner=owner)
    if is_secret_header(name):  # the token may turn up without its "Bearer "
        remember_secret(value.rpartition(" ")[2], owner=owner)


async def _note_request(request: httpx2.Request) -> None:
    if value := request.headers.get("authorization"):  # an `auth` may make new ones
        _remember_header("authorization", value)


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (seen := _statuses.get(None)) is not None:
        seen.append(response.status_code)
