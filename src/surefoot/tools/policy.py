"""What a policy is asked, and the answers that it and a guardrail may give."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from surefoot.stores.ledger import Effect


@attrs.frozen
class Action:
    """The exact call that is about to run. `arguments` is a validated copy, as JSON data."""

    tool_id: str
    arguments: dict[str, Any] = attrs.field(repr=False)
    effect: Effect
    principal: str | None
    deps: Any = attrs.field(repr=False)


@attrs.frozen
class Allow:
    """Go ahead. This does not lift a tool's own `needs_approval`."""


@attrs.frozen
class Deny:
    """Refuse the action. The model and the host both read `reason`."""

    reason: str


@attrs.frozen
class RequireApproval:
    """Hold the action until the host approves it."""

    reason: str | None = None


Decision = Allow | Deny | RequireApproval
Policy = Callable[[Action], Decision | Awaitable[Decision]]
