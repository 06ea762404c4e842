"""Keeping what is sent valid for every provider: each call has its result, right after it."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from surefoot.errors import ModuleError, OutcomeUnknownError, ToolExecutionError
from surefoot.messages import Message, ToolCall
from surefoot.redaction import sendable
from surefoot.stores.records import encode
from surefoot.tools.call import Call, new_id


def with_unique_ids(reply: Message, taken: set[str]) -> Message:
    """`reply` with fresh ids for calls whose id is empty or in `taken`, which gains them all."""
    calls = []
    for call in reply.tool_calls:
        if not call.id or call.id in taken:
            call = attrs.evolve(call, id=new_id("call_"))
        taken.add(call.id)
        calls.append(call)
    unchanged = all(new is old for new, old in zip(calls, reply.tool_calls, strict=True))
    return reply if unchanged else attrs.evolve(reply, tool_calls=tuple(calls))


def mended(history: Sequence[Message]) -> list[Message]:
    """A host's history, with a result for each call and none without its call."""
    history = [_sendable(message) for message in history]
    messages: list[Message] = []
    taken: set[str] = set()
    for index, message in enumerate(history):
        if message.role == "tool":
            continue
        if not message.tool_calls:
            messages.append(message)
            continue
        end = index + 1
        while end < len(history) and history[end].role == "tool":
            end += 1
        results = list(history[index + 1 : end])
        reply = with_unique_ids(message, taken)
        messages.append(reply)
        for given, call in zip(message.tool_calls, reply.tool_calls, strict=True):
            result = next((each for each in results if each.call_id == given.id), None)
            if result is None:
                lost = OutcomeUnknownError(tool_id=call.name, operation_id=call.id)
                told = {"success": False, "error": lost.what_happened, "code": lost.number}
                messages.append(_result(call, encode(told).decode(), is_error=True))
                continue
            results.remove(result)
            fits = call is given and result.tool_name == call.name
            messages.append(
                result if fits else attrs.evolve(result, call_id=call.id, tool_name=call.name)
            )
    return messages


def _sendable(message: Message) -> Message:
    text = sendable(message.text)
    return message if text == message.text else attrs.evolve(message, text=text, vendor_state=None)


def _result(call: ToolCall, text: str, *, is_error: bool) -> Message:
    return Message("tool", text, call_id=call.id, tool_name=call.name, is_error=is_error)


def cut(text: str, most_characters: int | None) -> str:
    """`text`, with a mark where the rest was left out."""
    if most_characters is None or len(text) <= most_characters:
        return text
    left_out = len(text) - most_characters
    return f"{text[:most_characters]}\n[cut here: {left_out} more characters were left out]"


def result_message(asked: ToolCall, call: Call, most_characters: int | None) -> Message:
    """What the model reads of a settled call."""
    text = call.text if call.error is None else _failure_text(call)
    message = _result(asked, sendable(cut(text, most_characters)), is_error=call.error is not None)
    return attrs.evolve(message, attachments=call.attachments) if call.attachments else message


def _failure_text(call: Call) -> str:
    error, operation = call.error, call.operation
    assert error is not None
    if isinstance(error, ModuleError) and operation.status == "failed":
        return encode(error.to_result()).decode()
    if isinstance(error, ToolExecutionError):  # its text may hold anything, so only its type goes
        error = ToolExecutionError(tool_id=error.tool_id, error_type=error.error_type)
    told = {"success": False, "error": error.what_happened, "code": error.number}
    if advice := call.advice or (error.hint if error.number < 2000 else None):
        told["hint"] = advice
    if operation.effect != "read":
        told["side_effect_state"] = operation.side_effect_state
    return encode(told).decode()
