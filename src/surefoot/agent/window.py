"""Trimming what is sent to a number of messages or tokens. Stored history never changes.

Rules:
- The run's prompt and its latest reply are sent whatever they cost.
- A reply, with its reasoning, is never parted from its results.
- Earlier conversation is cut at a user's message, as providers require.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from surefoot.messages import Message
from surefoot.stores.records import encode

_BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_ATTACHMENT = 1500


def estimate_tokens(message: Message) -> int:
    """A rough count that needs no tokenizer."""
    size = len(message.text.encode(errors="replace")) + len(message.reasoning)
    size += sum(len(call.name) + len(encode(call.arguments)) for call in message.tool_calls)
    extras = _TOKENS_PER_MESSAGE + _TOKENS_PER_ATTACHMENT * len(message.attachments)
    return size // _BYTES_PER_TOKEN + extras


class Window:
    """The newest messages that fit. It only moves forward, so each message is weighed once."""

    def __init__(self, prompt: int, most_messages: int | None, most_tokens: int | None) -> None:
        self._prompt = prompt
        self._most_messages = most_messages or inf
        self._most_tokens = most_tokens or inf
        self._start = 0
        self._tokens_before = [0]

    def slide(self, messages: Sequence[Message]) -> bool:
        """Take in the new messages, and say whether old ones had to go."""
        before, prompt, first = self._tokens_before, self._prompt, self._start
        for message in messages[len(before) - 1 :]:
            before.append(before[-1] + estimate_tokens(message))
        for index in range(first, len(messages)):
            if messages[index].role != ("user" if index <= prompt else "assistant"):
                continue
            self._start = index
            count, tokens = len(messages) - index, before[-1] - before[index]
            if index > prompt:
                count, tokens = count + 1, tokens + before[prompt + 1] - before[prompt]
            if count <= self._most_messages and tokens <= self._most_tokens:
                break
        return self._start != first

    def view(self, messages: Sequence[Message]) -> Sequence[Message]:
        """What to send."""
        kept = messages[self._start :]
        return kept if self._start <= self._prompt else [messages[self._prompt], *kept]
