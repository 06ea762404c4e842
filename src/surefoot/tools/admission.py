"""The first half of the pipeline: resolve → validate → policy → approval.

A call leaves here either settled or ready to run. Nothing here starts a handler.
"""

from __future__ import annotations

from time import time
from typing import Any

import attrs
import msgspec

from surefoot.errors import (
    AgentError,
    InvalidToolInputError,
    LimitExceededError,
    PolicyDeniedError,
    StaleToolError,
    ToolNotFoundError,
)
from surefoot.redaction import holds_secret, mask, mask_text, redacted_copy
from surefoot.runtime.reporter import log
from surefoot.stores.records import encode
from surefoot.tools.call import Call, Caller
from surefoot.tools.catalogue import Catalogue
from surefoot.tools.policy import Action, Allow, Deny, Policy, RequireApproval
from surefoot.tools.results import approval_required, proposal_of
from surefoot.tools.tool import Tool
from surefoot.tools.validation import Mismatch, issue_at, to_json


@attrs.frozen
class Admission:
    """Decides whether calls may run."""

    catalogue: Catalogue
    policy: Policy | None
    approval_ttl: float
    max_argument_bytes: int

    async def admit(
        self, call: Call, caller: Caller, arguments: Any, chosen: str | Tool | None = None
    ) -> None:
        """Take `call` up to the point of running, and record it if it gets no further.

        `chosen` is the tool, or its definition, that the arguments were made for.
        """
        await self.resolve(call, caller, chosen)
        if not call.settled:
            self.validate(call, arguments)
        if not call.settled:
            await self.authorise(call, caller)
        if call.settled and call.operation.status != "pending_approval":
            await self.record_refusal(call, caller)

    async def resolve(self, call: Call, caller: Caller, chosen: str | Tool | None) -> None:
        """Find the tool, and make sure that it is still the one chosen or approved."""
        operation = call.operation
        expected = operation.definition or chosen
        if isinstance(expected, str):
            for source in self.catalogue.sources:
                if operation.tool_id.startswith(f"{source.name}."):
                    source._doubt()
        found = await self.catalogue.find(caller.runtime, operation.tool_id)
        if not isinstance(found, Tool):
            if expected is not None and isinstance(found, ToolNotFoundError):
                found = StaleToolError(tool_id=operation.tool_id)
            operation.tool_id = mask_text(operation.tool_id)[:200]
            return call.refuse(found)
        call.tool = found
        operation.effect, operation.delegated = found.effect, found._delegates
        if expected is not None and expected is not found:
            definition = expected._definition if isinstance(expected, Tool) else expected
            if definition != found._definition:
                call.refuse(StaleToolError(tool_id=operation.tool_id))
        return None

    def validate(self, call: Call, arguments: Any) -> None:
        """Check the arguments, and fix them as they are now."""
        operation = call.operation
        assert call.tool is not None
        operation.stage = "validate"
        try:
            encoded = to_json(arguments)
            if not encoded.startswith(b"{"):
                raise Mismatch([issue_at((), "type", "the arguments are not a JSON object")])
            if len(encoded) > self.max_argument_bytes:
                raise LimitExceededError(
                    subject="The tool's input",
                    limit=self.max_argument_bytes,
                    unit="bytes",
                    option="max_argument_bytes",
                )
            call.encoded = encoded
            if holds_secret(encoded):
                encoded = encode(mask(msgspec.json.decode(encoded)))
            operation.arguments = msgspec.Raw(encoded)
            call.values = call.tool._accept(msgspec.json.decode(call.encoded))
        except Mismatch as mismatch:
            _refuse_arguments(call, mismatch)
        except AgentError as error:
            call.refuse(error)

    async def authorise(self, call: Call, caller: Caller) -> None:
        """Ask the policy, and propose the call if it needs an approval that it does not have."""
        operation, tool = call.operation, call.tool
        assert tool is not None
        needs_approval = tool.needs_approval or (tool._untrusted and self.policy is None)
        if self.policy is not None:
            operation.stage = "policy"
            decision = await self._ask(self.policy, call, caller)
            reason = getattr(decision, "reason", None)
            operation.reason = None if reason is None else mask_text(str(reason))
            if isinstance(decision, Allow):
                operation.policy = "allow"
            elif isinstance(decision, RequireApproval):
                operation.policy, needs_approval = "require_approval", True
            else:
                operation.policy = "deny"
                denial = PolicyDeniedError(tool_id=tool.id, reason=operation.reason)
                return call.refuse(denial, "denied")
        if needs_approval and operation.decided_by is None:
            await self._propose(call, caller, tool)
        return None

    async def _ask(self, policy: Policy, call: Call, caller: Caller) -> object:
        operation = call.operation
        arguments = msgspec.json.decode(call.encoded)
        action = Action(
            operation.tool_id, arguments, operation.effect, operation.principal, caller.deps
        )
        try:
            decision = await caller.runtime.resolve(policy(action))
        except Exception as error:
            caller.runtime.check()
            log.error("The policy failed on %r", action.tool_id, exc_info=redacted_copy(error))
            return None
        if isinstance(decision, Allow | Deny | RequireApproval):
            return decision
        log.error("The policy returned %s, which is no decision", type(decision).__name__)
        return None

    async def _propose(self, call: Call, caller: Caller, tool: Tool) -> None:
        operation = call.operation
        operation.stage = "approval"
        caller.runtime.check()
        if holds_secret(call.encoded):
            # A proposal must be stored exactly, and a secret must not be stored.
            issue = issue_at((), "secret", "a call that needs approval may not hold a secret")
            return _refuse_arguments(call, Mismatch([issue]))
        if (objection := await caller.objection(call)) is not None:
            return call.refuse(objection)
        operation.status, operation.side_effect_state = "pending_approval", "not_started"
        operation.arguments = msgspec.json.decode(call.encoded)
        operation.definition = tool._definition
        operation.expires_at = time() + self.approval_ttl
        if not await caller.stored(caller.ledger.advance, operation):
            return call.replay(await caller.stored(caller.ledger.require, operation.operation_id))
        call.error, call.settled = approval_required([proposal_of(operation)]), True
        return None

    async def record_refusal(self, call: Call, caller: Caller) -> None:
        """Put a call that did not run into the audit trail, unless it has run elsewhere."""
        operation = call.operation
        if not call.is_own:
            return
        if operation.decided_by is None or call.started:
            await caller.stored(caller.ledger.record, operation)
        elif call.error is not None and (call.error.retryable or operation.status == "cancelled"):
            call.halts = True  # an outage must not use up an approval
        elif not await caller.stored(caller.ledger.advance, operation):
            call.replay(await caller.stored(caller.ledger.require, operation.operation_id))


def _refuse_arguments(call: Call, mismatch: Mismatch) -> None:
    error = InvalidToolInputError(tool_id=call.operation.tool_id, problems=mismatch.lines())
    error.issues = mismatch.issues
    call.operation.issues = tuple(map(attrs.astuple, mismatch.issues))
    call.advice = mismatch.reason
    call.refuse(error, "invalid_arguments")
