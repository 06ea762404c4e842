"""Turning what other code raised into our own errors, without its secrets."""

from __future__ import annotations

import copy
from typing import TypeVar

from surefoot.errors import AgentError, InternalError
from surefoot.redaction import earlier_error, redact, redacted_copy, redacted_notes

E = TypeVar("E", bound=AgentError)


def caused_by(error: E, cause: BaseException) -> E:
    """`error`, chained to a redacted copy of `cause`. Raise it outside the `except` block."""
    error.__cause__ = redacted_copy(cause)
    return error


def adopt(raised: Exception, where: str) -> AgentError:
    """What `where` raised, as an error that we may change and raise.

    An `AgentError` is copied, since its owner may raise the same object again.
    """
    if not isinstance(raised, AgentError):
        return caused_by(InternalError(where=where, error_type=type(raised).__name__), raised)
    error = copy.copy(raised)
    error.details = redact(error.details)
    if notes := redacted_notes(raised):
        error.__notes__ = notes
    earlier = earlier_error(raised)
    return error if earlier is None else caused_by(error, earlier)


def as_agent_error(raised: Exception) -> AgentError:
    """An error of ours as it is, without a hidden context; anything else as `internal_error`."""
    if not isinstance(raised, AgentError):
        return adopt(raised, "Surefoot")
    raised.__context__ = None
    return raised
