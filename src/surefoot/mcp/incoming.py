"""What a server's answer to a call means: a value, or an error that says what took effect."""

from __future__ import annotations

import base64
from contextlib import suppress
from functools import cached_property
from typing import Any

import httpx2
import msgspec
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from surefoot.errors import (
    AgentError,
    AgentTimeoutError,
    ModuleError,
    NeedsInputError,
    NetworkError,
    RateLimitError,
    RemoteToolError,
    UnauthorizedError,
    UnsupportedSchemaError,
)
from surefoot.errors.foreign import caused_by
from surefoot.mcp.connection import explain
from surefoot.mcp.wire import OUTCOME, WRAPPED, loosened, misfit
from surefoot.messages import Attachment
from surefoot.stores.ledger import Effect
from surefoot.tools.tool import Remarked, Reported
from surefoot.tools.validation import Validator

_LONGEST_ERROR = 10_000
_canonical = msgspec.json.Encoder(order="sorted").encode
_WANTS_INPUT = (types.URL_ELICITATION_REQUIRED, types.MISSING_REQUIRED_CLIENT_CAPABILITY)


class Remote:
    """A tool as its server defines it."""

    def __init__(self, tool_id: str, definition: types.Tool) -> None:
        self.tool_id = tool_id
        self.definition = definition

    @property
    def claimed_effect(self) -> Effect:
        """What the server says that a call does."""
        hints = self.definition.annotations or types.ToolAnnotations()
        if hints.read_only_hint:
            return "read"
        return "idempotent" if hints.idempotent_hint else "write"

    @cached_property
    def output(self) -> Validator | None:
        """Its output schema, if it has one that can be checked."""
        with suppress(UnsupportedSchemaError):
            if self.definition.output_schema is not None:
                return Validator(loosened(self.definition.output_schema), self.tool_id)
        return None


def value_of(remote: Remote, result: types.CallToolResult | types.InputRequiredResult) -> Any:
    """The tool's result. Raises `Reported` if it has none."""
    if isinstance(result, types.InputRequiredResult):
        asked = [each.params for each in (result.input_requests or {}).values()]
        raise _needs_input(remote, "\n".join(filter(None, map(_question, asked))))
    if result.is_error:
        raise _refusal(remote, result)
    data = result.structured_content
    if (error := misfit(remote.output, data, remote.tool_id)) is not None:
        raise Reported(error)
    if data is not None and result.meta and result.meta.get(WRAPPED) and isinstance(data, dict):
        return data.get("result")
    parts = [_part(block) for block in result.content]
    if data is None:
        return "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts
    whole = _canonical(data)
    # Servers repeat an image in their structured content, where a model would read it as text.
    if any(isinstance(part, Attachment) and part.base64().encode() in whole for part in parts):
        return parts
    said = {whole, *map(_canonical, _wrapped_in(data))}
    more = [part for part in parts if not (isinstance(part, str) and _restates(part, said))]
    if not all(isinstance(part, str) for part in more):
        return [data, *more]
    return Remarked(data, "\n".join(more)) if more else data


def _part(block: types.ContentBlock) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    inner = block.resource if isinstance(block, types.EmbeddedResource) else block
    with suppress(AgentError, ValueError):  # what cannot be an attachment arrives as plain data
        if isinstance(inner, types.ImageContent):
            return Attachment(inner.mime_type, base64.b64decode(inner.data))
        if isinstance(inner, types.BlobResourceContents):
            return Attachment(inner.mime_type or "", base64.b64decode(inner.blob))
    return block.model_dump(mode="json", by_alias=True, exclude_none=True)


def _wrapped_in(data: Any) -> list[Any]:
    """The one value that `data` may be a wrapper for, and that value's items."""
    if not (isinstance(data, dict) and len(data) == 1):
        return []
    (inner,) = data.values()
    return [inner, *inner] if isinstance(inner, list) else [inner]


def _restates(text: str, said: set[bytes]) -> bool:
    try:
        return _canonical(text) in said or _canonical(msgspec.json.decode(text)) in said
    except (ValueError, RecursionError):
        return False


def _question(params: object) -> str:
    return " ".join(filter(None, (getattr(params, "message", ""), getattr(params, "url", ""))))


def _needs_input(remote: Remote, question: str) -> Reported:
    question = question[:_LONGEST_ERROR] or f'What more does "{remote.tool_id}" need?'
    return Reported(NeedsInputError(question=question))


def _refusal(remote: Remote, result: types.CallToolResult) -> Reported:
    text = "\n".join(each.text for each in result.content if isinstance(each, types.TextContent))
    error = _module_error(result.structured_content, text)
    if error is None:
        if not text and result.structured_content is not None:
            text = msgspec.json.encode(result.structured_content).decode()
        return Reported(RemoteToolError(text[:_LONGEST_ERROR] or None, tool_id=remote.tool_id))
    # Of a number that we do not know, we do not know what it says about effects either.
    state = error.side_effect_state if error.number == type(error).number else "unknown"
    told = (result.meta or {}).get(OUTCOME)
    lost = isinstance(error, NetworkError | AgentTimeoutError)
    if isinstance(told, dict):
        lost = lost or told.get("cut_off") is True
        state = told.get("side_effect_state", state)
        if isinstance(retryable := told.get("retryable"), bool):
            error.retryable = retryable
    error.side_effect_state = "completed" if state == "completed" else "unknown"
    return Reported(error, cut_off=lost and state == "unknown", status="failed")


def _module_error(data: Any, text: str) -> ModuleError | None:
    """The error whose `to_result()` this is. Older revisions carry it only as text."""
    with suppress(AgentError, ValueError, RecursionError):
        data = msgspec.json.decode(text) if data is None else data
        if isinstance(data, dict) and data.get("success") is False:
            return ModuleError.from_result(data)
    return None


def never_arrived(raised: Exception) -> bool:
    """Whether it is certain that the call reached no tool."""
    cause = raised.__cause__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return cause.request.method == "POST"  # a GET would be resuming a call that did arrive
    return isinstance(raised, SessionNotFoundError)


def failure_of(remote: Remote, server: str, raised: Exception, seen: list[int]) -> Reported:
    """What it means that a call which was sent got no result."""
    detail, status = explain(raised, seen), seen[-1] if seen else 200
    code = raised.code if isinstance(raised, MCPError) else None
    if code in _WANTS_INPUT:
        return _needs_input(remote, detail)
    error: AgentError
    lost = isinstance(raised, ConnectionClosedError) or code == types.CONNECTION_CLOSED
    if status in (401, 403):
        error = UnauthorizedError(detail, side_effect_state="not_started")
    elif status == 429:
        error = RateLimitError(side_effect_state="not_started")
    elif lost or status >= 500:
        error = NetworkError(origin=f'the MCP server "{server}"', detail=detail)
    else:
        # Even "invalid params" may come from inside the tool, or from a check of its result.
        error = RemoteToolError(detail, tool_id=remote.tool_id)
    timed_out = code == types.REQUEST_TIMEOUT
    return Reported(caused_by(error, raised), cut_off=timed_out or isinstance(error, NetworkError))
