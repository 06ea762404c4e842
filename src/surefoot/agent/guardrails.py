"""Checks on the text that goes into a run and comes out of it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

import attrs

from surefoot.errors import GuardrailBlockedError
from surefoot.errors.foreign import caused_by
from surefoot.redaction import sendable
from surefoot.runtime import Runtime
from surefoot.tools.policy import Allow


@attrs.frozen
class Replace:
    """Go on with this text instead."""

    text: str


@attrs.frozen
class Block:
    """Stop the run with `guardrail_blocked`."""

    reason: str


Verdict = Allow | Replace | Block
Guardrail = Callable[[str], Verdict | Awaitable[Verdict]]


def _has_words(text: object) -> bool:
    return isinstance(text, str) and bool(text.strip())  # providers refuse an empty message


async def guarded(text: str, guardrails: Sequence[Guardrail], side: str, runtime: Runtime) -> str:
    """`text` as the guardrails leave it. One that raises, or gives no verdict, blocks."""
    for guardrail in guardrails:
        try:
            verdict = await runtime.resolve(guardrail(text))
        except Exception as error:
            blocked = caused_by(GuardrailBlockedError(side=side), error)
        else:
            if isinstance(verdict, Allow):
                continue
            if isinstance(verdict, Replace) and _has_words(verdict.text):
                text = sendable(verdict.text)
                continue
            reason = verdict.reason if isinstance(verdict, Block) else None
            blocked = GuardrailBlockedError(side=side, reason=reason)
        runtime.check()
        raise blocked
    return text
