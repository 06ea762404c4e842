"""The options of one `run` that go on holding when it is resumed.

Deadlines, `max_turns`, models and retries are not among them: they belong to one call.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from surefoot.errors.options import bad_option
from surefoot.redaction import mask

_DATA = (
    *("instructions", "tool_choice", "on_tool_error", "max_output_retries"),
    *("max_total_tokens", "max_tool_calls", "max_tool_output"),
    *("max_history_messages", "max_history_tokens"),
    *("temperature", "max_output_tokens", "reasoning_effort", "prompt_cache"),
)
_CODE: dict[str, Any] = {"output_type": None, "output_guardrails": []}
_NOT_STORED = "code"
_MOST_RUNS = 1024


def storable_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """What the run's log keeps of `given`. Of code, that is only that there was some."""
    kept = {name: mask(given[name]) for name in _DATA if name in given}
    for name, nothing in _CODE.items():
        if name in given:
            kept[name] = nothing if given[name] in (None, str, [], ()) else _NOT_STORED
    return kept


class StoppedRunCode:
    """The code that this agent's latest stopped runs were given, which no store can hold."""

    def __init__(self) -> None:
        self._by_run: OrderedDict[str, dict[str, Any]] = OrderedDict()

    def keep(self, nonce: str, given: Mapping[str, Any]) -> None:
        """Remember it for a run that has stopped."""
        if code := {name: given[name] for name in _CODE if name in given}:
            self._by_run[nonce] = code
            if len(self._by_run) > _MOST_RUNS:
                self._by_run.popitem(last=False)

    def options_for(
        self, nonce: str, stored: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The options to resume with. Going on without a guardrail would let through anything."""
        code = {**self._by_run.get(nonce, {}), **given}
        for name in _CODE:
            if stored.get(name) == _NOT_STORED and name not in code:
                raise bad_option(name, "passed to resume() as it was to run(): code is not stored")
        return {**stored, **code}
