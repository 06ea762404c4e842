"""What our client and our server agree on, beyond the protocol."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from surefoot.errors import InvalidToolResultError
from surefoot.tools.validation import Mismatch, Validator

OUTCOME = "surefoot/outcome"
"""In a result's `_meta`: the `status`, `side_effect_state` and so on, as the server saw them."""
WRAPPED = "surefoot/wrapped"
"""In a result's `_meta`: the value is under `result`, since older revisions carry only objects."""


def loosened(schema: Any) -> Any:
    """`schema` for a result. Its tool has run, so an odd format or an extra key is let through."""
    if isinstance(schema, list):
        return [loosened(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    if isinstance(schema.get("oneOf"), list):  # once loosened, several alternatives may fit
        schema = {"anyOf" if key == "oneOf" else key: value for key, value in schema.items()}
    return {
        key: value if key in ("const", "enum", "default") else loosened(value)
        for key, value in schema.items()
        if not (key == "format" and isinstance(value, str))
        and not (key == "additionalProperties" and value is False)
    }


def misfit(validator: Validator | None, data: Any, tool_id: str) -> InvalidToolResultError | None:
    """The error for a result that breaks its tool's output schema, if it does."""
    try:
        if validator is not None:
            validator.check(data)
    except Mismatch as mismatch:
        return InvalidToolResultError(tool_id=tool_id, problems=mismatch.lines())
    return None
