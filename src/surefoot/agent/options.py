"""The options of an agent and of one run. docs/agents.md gives their meanings and defaults."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from surefoot.agent.guardrails import Guardrail
from surefoot.client.options import (
    CALL_RULES,
    CLIENT_RULES,
    FLAG,
    MODEL_CALL_RULES,
    NAME,
    ClientOptions,
    ModelCallOptions,
    ModelLike,
    Rule,
    instance,
    list_of,
    one_of,
    whole,
)
from surefoot.messages import Message
from surefoot.runtime import CancelToken


class _LoopOptions(ModelCallOptions, total=False):
    instructions: str | None
    max_turns: int
    max_output_retries: int
    on_tool_error: Literal["return", "raise"]
    tool_choice: str
    max_total_tokens: int | None
    max_tool_calls: int | None
    max_tool_output: int | None
    max_history_messages: int | None
    max_history_tokens: int | None
    input_guardrails: Sequence[Guardrail]
    output_guardrails: Sequence[Guardrail]


class AgentOptions(_LoopOptions, ClientOptions, total=False):
    """What an agent takes besides `model` and `output_type`."""

    name: str


class ResumeOptions(_LoopOptions, total=False):
    """What `resume` takes: the agent's options that a run may override, and the call's own."""

    model: ModelLike
    cancel: CancelToken | None
    deps: Any
    principal: str | None


class RunOptions(ResumeOptions, total=False):
    """What `run` takes."""

    history: Sequence[Message] | None
    session_id: str | None
    run_id: str | None


_LOOP_RULES = {
    **MODEL_CALL_RULES,
    "instructions": instance(str, "a string"),
    "output_type": Rule(None, lambda value: True, "a type"),
    "max_turns": whole(10),
    "max_output_retries": whole(1, least=0),
    "on_tool_error": one_of("return", "raise"),
    "tool_choice": Rule("auto", lambda value: value and isinstance(value, str), "a string"),
    "max_total_tokens": whole(None),
    "max_tool_calls": whole(None, least=0),
    "max_tool_output": Rule(100_000, whole(None).accepts, "a number of characters, or None"),
    "max_history_messages": whole(None),
    "max_history_tokens": whole(None),
    "input_guardrails": list_of(callable, "a list of functions of the text"),
    "output_guardrails": list_of(callable, "a list of functions of the text"),
}
AGENT_RULES = {**CLIENT_RULES, **_LOOP_RULES, "name": NAME._replace(default="agent")}
RESUME_RULES = {**_LOOP_RULES, **CALL_RULES, "restart": FLAG}
_MESSAGES = list_of(
    lambda item: isinstance(item, Message) and item.role in ("user", "assistant", "tool"),
    "a list of user, assistant and tool Message values; see Message.from_dict",
)
RUN_RULES = {
    **RESUME_RULES,
    "history": _MESSAGES._replace(accepts=lambda value: value is None or _MESSAGES.accepts(value)),
    "session_id": NAME,
    "run_id": NAME,
}
