"""LLM agents and governed tool routing.

Every failure says what happened (`code`), whether to try again (`retryable`), and whether anything
already took effect (`side_effect_state`). Every error class can be imported from here too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from surefoot import errors, events
from surefoot.agent.clients import Agent, AsyncAgent
from surefoot.agent.guardrails import Block, Replace
from surefoot.agent.result import RunResult, Step
from surefoot.agent.stream import AsyncStream, Stream
from surefoot.errors import *  # noqa: F403
from surefoot.messages import Attachment, Message, ToolCall, Usage
from surefoot.redaction import redact, redact_headers
from surefoot.runtime import CancelToken
from surefoot.tools.catalogue import Toolset
from surefoot.tools.context import ToolContext
from surefoot.tools.policy import Action, Allow, Deny, RequireApproval
from surefoot.tools.results import (
    Cancelled,
    Denied,
    Executed,
    ExecutionResult,
    Failed,
    InvalidArguments,
    NeedsInput,
    NoMatch,
    PendingApproval,
    Proposal,
    TimedOut,
)
from surefoot.tools.schema import Email, NonEmptyStr
from surefoot.tools.tool import Tool, tool

__all__ = [
    "Action",
    "Agent",
    "Allow",
    "AsyncAgent",
    "AsyncRouter",
    "AsyncStream",
    "Attachment",
    "Block",
    "CancelToken",
    "Cancelled",
    "ConsoleTracer",
    "Denied",
    "Deny",
    "Email",
    "Executed",
    "ExecutionResult",
    "Failed",
    "InvalidArguments",
    "Match",
    "Message",
    "NeedsInput",
    "NoMatch",
    "NonEmptyStr",
    "PendingApproval",
    "Proposal",
    "Replace",
    "RequireApproval",
    "Router",
    "RunResult",
    "Selection",
    "Step",
    "Stream",
    "TimedOut",
    "Tool",
    "ToolCall",
    "ToolContext",
    "Toolset",
    "Usage",
    "errors",
    "events",
    "redact",
    "redact_headers",
    "tool",
]
__all__ += errors.__all__

if TYPE_CHECKING:
    from surefoot.router.clients import AsyncRouter, Router
    from surefoot.router.discovery import Match
    from surefoot.router.selection import Selection
    from surefoot.tracing import ConsoleTracer
else:
    # A script that only runs an agent does not pay for these.
    _LAZY = {
        "AsyncRouter": "router.clients",
        "Router": "router.clients",
        "Match": "router.discovery",
        "Selection": "router.selection",
        "ConsoleTracer": "tracing",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
