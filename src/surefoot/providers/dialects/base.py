"""What every dialect does to encode a request.

Rules:
- Stored history never changes. Names, call ids and schemas are adapted on their way out.
- A message is encoded once per run, and the tools once per agent.
- The same conversation always gives the same bytes, which prompt caches rely on.
"""

from __future__ import annotations

import json
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

import msgspec

from surefoot.errors import InvalidRequestError
from surefoot.messages import Attachment, Message, ToolCall
from surefoot.providers.contract import ModelRequest
from surefoot.providers.dialects.reader import Question, Reader
from surefoot.providers.dialects.schemas import OutputSchema, SchemaRules, tool_schema
from surefoot.providers.presets import Preset
from surefoot.redaction import whole_characters

Json = dict[str, Any]

THINKING_BUDGETS = {
    "none": 0,
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 24_576,
    "max": 24_576,
}
"""Tokens for each reasoning effort, for older models that take only a budget."""

_SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_encode = msgspec.json.Encoder().encode


def to_json(value: Any) -> bytes:
    """JSON, with U+FFFD in place of any lone surrogate, which UTF-8 cannot carry."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, default=msgspec.json.decode)
        return whole_characters(text).encode()


def data_url(attachment: Attachment) -> str:
    """The attachment's own URL, or its bytes as one."""
    return attachment.url or f"data:{attachment.media_type};base64,{attachment.base64()}"


def attachments_of(results: Sequence[Message]) -> list[Message]:
    """Tools' attachments as user messages, for dialects whose tool results are text only."""
    return [
        Message("user", f"Attached to the result of {result.tool_name}:", result.attachments)
        for result in results
        if result.attachments
    ]


class Toolbox:
    """The tools on offer, under names that every provider takes."""

    def __init__(self, request: ModelRequest, dialect: Dialect) -> None:
        names = [tool.name for tool in request.tools]
        self._sent = {name: name for name in names if _SAFE_NAME.fullmatch(name)}
        self.real_names = dict(self._sent)
        for name in names:
            sent = self._sent[name] = self.sent_name(name)
            self.real_names[sent] = name
        declarations = [
            dialect.tool(self._sent[tool.name], tool.description, tool_schema(tool))
            for tool in request.tools
        ]
        self.encoded = [msgspec.Raw(to_json(declaration)) for declaration in declarations]
        self.checksum = zlib.crc32(b"".join(self.encoded))

    def sent_name(self, name: str) -> str:
        """The name on the wire, also for a tool in the history that is no longer on offer."""
        if name in self._sent:
            return self._sent[name]
        sent = re.sub(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])", "_", name)
        while len(sent) > 64 or sent in self.real_names:
            sent = f"{sent[:55]}_{zlib.crc32(to_json((name, sent))):08x}"
        return sent


class Transcript:
    """A run's messages as one dialect has encoded them so far."""

    def __init__(self, tools: Toolbox, system: str) -> None:
        self.tools = tools
        self.system = system
        self.entries: list[msgspec.Raw] = []
        self.messages_done = 0
        self.after_results = False
        self.open_calls: list[tuple[str, str]] = []
        """The id and name that each unanswered call was sent with, for its result to repeat."""
        self._used_ids: set[str] = set()
        self._checksum: int | None = None
        self._summed = 0

    def add(self, entry: Any) -> None:
        """Append one message or item."""
        self.entries.append(msgspec.Raw(to_json(entry)))

    def send_call(self, call: ToolCall, allowed: re.Pattern[str] | None) -> tuple[str, str]:
        """The call's id and name on the wire. The id is its own, if allowed and not yet used."""
        sent = call.id
        while sent in self._used_ids or (allowed is not None and not allowed.fullmatch(sent)):
            # Nine letters and digits is the one form that every provider takes.
            sent = f"c{zlib.crc32(to_json((sent, len(self._used_ids)))):08x}"
        self._used_ids.add(sent)
        self.open_calls.append((sent, self.tools.sent_name(call.name)))
        return self.open_calls[-1]

    def pair(self, results: Sequence[Message]) -> Iterator[tuple[tuple[str, str], Message]]:
        """Each result, with the id and name that its call was sent with."""
        calls, self.open_calls = self.open_calls, []
        return zip(calls, results, strict=True)

    def cache_key(self) -> str:
        """The same for all conversations that open with these tools and this system prompt."""
        return f"surefoot-{self._opening_checksum():08x}"

    def _opening_checksum(self) -> int:
        return zlib.crc32(to_json(self.system), self.tools.checksum)

    def checksum(self) -> int:
        """Stands for the tools, the system prompt and every entry so far."""
        checksum = self._opening_checksum() if self._checksum is None else self._checksum
        for entry in self.entries[self._summed :]:
            checksum = zlib.crc32(entry, checksum)
        self._checksum, self._summed = checksum, len(self.entries)
        return checksum


class Dialect(ABC):
    """One wire format, set up for one model."""

    reader: ClassVar[type[Reader]]
    schema_rules: ClassVar[SchemaRules]

    def __init__(
        self, preset: Preset, model_id: str, vendor: str, extra_body: Mapping[str, Any]
    ) -> None:
        self.preset = preset
        self.model_id = model_id
        self.vendor = vendor
        self._extra_body = extra_body

    @staticmethod
    @abstractmethod
    def paths(model_id: str) -> tuple[str, str]:
        """Where a plain and a streamed request go, below the base URL."""

    @abstractmethod
    def tool(self, name: str, description: str, schema: Json) -> Json:
        """A tool's declaration. Models of one dialect share it."""

    @abstractmethod
    def add_user(self, transcript: Transcript, message: Message) -> None:
        """Encode a user's message."""

    @abstractmethod
    def add_assistant(self, transcript: Transcript, message: Message, state: Any) -> None:
        """Encode a reply. `state` is the reasoning state, if this vendor made it."""

    @abstractmethod
    def add_results(self, transcript: Transcript, results: Sequence[Message]) -> None:
        """Encode the results of one reply's calls."""

    @abstractmethod
    def is_native(self, request: ModelRequest, output: OutputSchema) -> bool:
        """Whether this request can use the provider's own JSON Schema mode."""

    @abstractmethod
    def body(
        self, request: ModelRequest, transcript: Transcript, output: OutputSchema | None
    ) -> Json:
        """The whole request. `output` is given if it goes in the native mode."""

    def binding(self, transcript: Transcript) -> int | None:
        """What the reply's reasoning state will be tied to, if anything."""
        return None

    def encode(self, request: ModelRequest) -> tuple[bytes, Question]:
        """The request's bytes, and what its reader must know."""
        try:
            return self._encode(request)
        except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
            request.run_cache.pop(self, None)
            detail = f"the history or a schema cannot be encoded ({type(error).__name__})"
        raise InvalidRequestError(provider=self.preset.name, detail=detail)

    def _encode(self, request: ModelRequest) -> tuple[bytes, Question]:
        tools = request.tools_cache.get(type(self))
        if tools is None:
            tools = request.tools_cache[type(self)] = Toolbox(request, self)
        system, output = self._system_and_output(request)
        transcript = request.run_cache.get(self)
        if transcript is None or transcript.tools is not tools or transcript.system != system:
            transcript = request.run_cache[self] = Transcript(tools, system)
        self._extend(transcript, request.messages)
        body = self.body(request, transcript, output)
        question = Question(
            self.preset,
            self.vendor,
            self.model_id,
            request.stream,
            tools.real_names,
            request.tool_choice != "none",
            request.settings.max_output_tokens,
            self.binding(transcript),
        )
        return to_json(_merged(body, self._extra_body) if self._extra_body else body), question

    def _system_and_output(self, request: ModelRequest) -> tuple[str, OutputSchema | None]:
        system = request.instructions or ""
        if request.output_schema is None:
            return system, None
        output = request.tools_cache.get(self.schema_rules)
        if output is None or output.original != request.output_schema:
            output = OutputSchema(request.output_schema, self.schema_rules)
            request.tools_cache[self.schema_rules] = output
        native = self.is_native(request, output)
        if not (native and self.preset.shows_schema):
            system = f"{system}\n\n{output.instruction}" if system else output.instruction
        return system, output if native else None

    def _extend(self, transcript: Transcript, messages: Sequence[Message]) -> None:
        for role, group in groupby(messages[transcript.messages_done :], lambda m: m.role):
            if role == "tool":
                self.add_results(transcript, list(group))
            elif role == "user":
                for message in group:
                    self.add_user(transcript, message)
            else:
                for message in group:
                    state = message.vendor_state
                    own = state.data if state and state.origin == self.vendor else None
                    self.add_assistant(transcript, message, own)
        transcript.messages_done = len(messages)


def _merged(ours: Json, extra: Mapping[str, Any]) -> Json:
    merged = dict(ours)
    for name, value in extra.items():
        current = merged.get(name)
        if value is None:
            merged.pop(name, None)
        elif isinstance(current, dict) and isinstance(value, dict):
            merged[name] = _merged(current, value)
        elif isinstance(current, list) and isinstance(value, list):
            merged[name] = current + [item for item in value if item not in current]
        else:
            merged[name] = value
    return merged
