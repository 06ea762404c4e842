"""Keeping secrets out of everything that leaves the SDK.

`mask` removes only values known to be secret, so data bound for a model stays whole. `redact`
also goes by key shape and field name, and is for errors, logs and traces.
"""

from surefoot.redaction.exceptions import earlier_error, redacted_copy, redacted_notes
from surefoot.redaction.headers import is_secret_header, redact_headers, remember_headers
from surefoot.redaction.known import (
    REDACTED,
    holds_secret,
    mask_text,
    remember_secret,
    sendable,
    whole_characters,
)
from surefoot.redaction.text import describe, inert, loggable, printable, redact_text
from surefoot.redaction.values import mask, redact

__all__ = [
    "REDACTED",
    "describe",
    "earlier_error",
    "holds_secret",
    "inert",
    "is_secret_header",
    "loggable",
    "mask",
    "mask_text",
    "printable",
    "redact",
    "redact_headers",
    "redact_text",
    "redacted_copy",
    "redacted_notes",
    "remember_headers",
    "remember_secret",
    "sendable",
    "whole_characters",
]
