"""Our tools and outcomes, as a remote caller may see them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, get_args

import msgspec
from mcp import types

from surefoot import errors
from surefoot.errors import AgentError, ModuleError
from surefoot.mcp.wire import OUTCOME, WRAPPED, loosened, misfit
from surefoot.messages import Attachment
from surefoot.redaction import mask, sendable
from surefoot.tools.outcome import as_data
from surefoot.tools.results import Executed, ExecutionResult, InvalidArguments, PendingApproval
from surefoot.tools.schema import Field, schema_of, schema_of_fields
from surefoot.tools.tool import Tool
from surefoot.tools.validation import Validator

# The messages of other errors may speak of the store, the policy or the host's other servers.
_FOR_THE_CALLER = (
    errors.ToolNotFoundError,
    errors.LimitExceededError,
    errors.NeedsInputError,
    errors.StaleToolError,
    errors.ApprovalRequiredError,
)


class Offer:
    """A tool as it is served."""

    def __init__(self, tool: Tool) -> None:
        self.output: Validator | None = None
        self.wraps = False
        schema = None
        hint = tool._signature.returns if tool._signature else Any
        if hint not in (Any, object, None, type(None)) and not _holds_attachments(hint):
            with suppress(TypeError, NameError, errors.UnsupportedSchemaError):
                self.wraps = schema_of(hint).get("type") != "object"
                wrapped = [Field("result", hint, required=True)]
                described = loosened(schema_of_fields(wrapped) if self.wraps else schema_of(hint))
                self.output, schema = Validator(described, tool.id), described
        self.definition = types.Tool(
            name=tool.id,
            description=sendable(tool.description),
            input_schema={**tool.schema, "type": "object"},
            output_schema=schema,
            annotations=types.ToolAnnotations(
                read_only_hint=tool.effect == "read",
                idempotent_hint=tool.effect != "write",
                destructive_hint=tool.effect != "read",
            ),
        )


def answer(outcome: Executed, offer: Offer | None) -> types.CallToolResult:
    """The result of a call that was executed."""
    encoded, attachments = as_data(outcome.result)
    data = msgspec.json.decode(encoded)
    content = [_block(each) for each in attachments]
    if data != "" or not content:
        text = data if isinstance(data, str) else encoded.decode()
        content.insert(0, types.TextContent(text=text))
    output = offer.output if offer else None
    wraps = offer.wraps if offer and output else not (isinstance(data, dict | str) or attachments)
    structured = {"result": data} if wraps else data if isinstance(data, dict) else None
    if (error := misfit(output, structured, outcome.tool_id)) is not None:
        refusal = _error_result(error.to_result(), {"side_effect_state": "completed"})
        refusal.content += content  # the tool has run, so its result must not be lost
        return refusal
    meta = {WRAPPED: True} if wraps else None
    return types.CallToolResult(content=content, structured_content=structured, _meta=meta)


def _holds_attachments(hint: Any) -> bool:
    return hint is Attachment or any(map(_holds_attachments, get_args(hint)))


def _block(attachment: Attachment) -> types.ContentBlock:
    kind, name = attachment.media_type, sendable(attachment.name or "attachment")
    if attachment.url is not None:
        return types.ResourceLink(name=name, uri=sendable(attachment.url), mime_type=kind)
    if attachment.is_image:
        return types.ImageContent(data=attachment.base64(), mime_type=kind)
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(
            uri="attachment:document.pdf", blob=attachment.base64(), mime_type=kind
        )
    )


def failure(outcome: ExecutionResult) -> types.CallToolResult:
    """The result of a call that was not executed."""
    assert outcome.error is not None
    shape = _shape(outcome.error)
    if isinstance(outcome, InvalidArguments):
        issues = {"issues": outcome.to_dict()["issues"]}
        shape = errors.InvalidInputError(outcome.error.what_happened, metadata=issues).to_result()
    elif isinstance(outcome, PendingApproval):
        shape["error"] += ". The server's host decides; calling again only asks again"
        shape["metadata"] = {"proposal_id": outcome.proposal.id}
    facts = ("operation_id", "status", "side_effect_state", "retryable")
    told = {name: getattr(outcome, name) for name in facts}
    return _error_result(shape, told | {"cut_off": "cut_off" in outcome.error.details})


def crash() -> types.CallToolResult:
    """The result of a call that failed outside the pipeline."""
    return _error_result(errors.InternalError().to_result(), {"side_effect_state": "unknown"})


def _shape(error: AgentError) -> dict[str, Any]:
    if isinstance(error, errors.ToolExecutionError):
        error = errors.InternalError(where=f'Tool "{error.tool_id}"', error_type=error.error_type)
    if isinstance(error, ModuleError):
        return error.to_result()
    text = error.what_happened if isinstance(error, _FOR_THE_CALLER) else error.summary
    return {"success": False, "error": mask(text), "code": error.number}


def _error_result(shape: dict[str, Any], facts: dict[str, Any]) -> types.CallToolResult:
    encoded, _ = as_data({**shape, "error": sendable(shape["error"])})
    return types.CallToolResult(
        content=[types.TextContent(text=encoded.decode())],
        structured_content=msgspec.json.decode(encoded),
        is_error=True,
        _meta={OUTCOME: facts},
    )
