"""The values that a conversation is made of, the same for every provider."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
import msgspec

from surefoot.errors import InvalidFormatError
from surefoot.errors.options import bad_option

_MESSAGE_FORMAT = 1


@attrs.frozen
class Usage:
    """Token counts, with `None` for unknown.

    `input_tokens` includes cached and cache-write tokens, and `output_tokens` includes reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    @property
    def total_tokens(self) -> int | None:
        """Input and output together."""
        return _total(self.input_tokens, self.output_tokens)

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            _total(self.input_tokens, other.input_tokens),
            _total(self.output_tokens, other.output_tokens),
            _share(self.cached_tokens, other.cached_tokens),
            _share(self.cache_write_tokens, other.cache_write_tokens),
            _share(self.reasoning_tokens, other.reasoning_tokens),
        )


def _total(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other


def _share(one: int | None, other: int | None) -> int | None:
    # Providers leave these counters out of replies that have none.
    return other if one is None else one + (other or 0)


@attrs.frozen
class Attachment:
    """An image or a PDF, given as bytes or as a URL that the provider fetches."""

    media_type: str
    data: bytes | None = attrs.field(default=None, repr=False)
    url: str | None = None
    name: str | None = None

    def __attrs_post_init__(self) -> None:
        if not (self.is_image or self.media_type == "application/pdf"):
            raise bad_option("media_type", "an image type or application/pdf")
        if not isinstance(self.data, bytes if self.url is None else type(None)):
            raise bad_option("data", "bytes, unless url= is given instead")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Attachment:
        """Read a file; its ending gives the media type."""
        import mimetypes

        file = Path(path)
        try:
            data = file.read_bytes()
        except OSError as error:
            expected = f"a readable file ({error.strerror})"
            raise bad_option("path", expected) from None
        return cls(mimetypes.guess_type(file.name)[0] or "", data, name=file.name)

    @property
    def is_image(self) -> bool:
        """Whether this is an image rather than a PDF."""
        return str(self.media_type).startswith("image/")

    def base64(self) -> str:
        """The bytes, as providers take them."""
        return base64.b64encode(self.data or b"").decode()


@attrs.frozen
class ToolCall:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: dict[str, Any] = attrs.Factory(dict)
    malformed: bool = False
    """The model's arguments were not a JSON object, so the call never runs."""


@attrs.frozen
class VendorState:
    """Opaque reasoning state, which goes back untouched to the vendor that made it and no other."""

    origin: str
    model_id: str
    data: Any = attrs.field(repr=False)


@attrs.frozen
class Message:
    """One turn: from the user, from the model, or the result of one tool call."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    """The model's visible reasoning. It is for display; `vendor_state` is what is sent back."""
    vendor_state: VendorState | None = None
    call_id: str | None = None
    """The call that a tool message answers."""
    tool_name: str | None = None
    is_error: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Versioned JSON data, which `from_dict` reads back."""
        return {"version": _MESSAGE_FORMAT, **msgspec.json.decode(msgspec.json.encode(self))}

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Message:
        """The message that `to_dict` described. `{"role": ..., "text": ...}` is enough."""
        try:
            fields = dict(data)
            version = fields.pop("version", _MESSAGE_FORMAT)
            unknown = fields.keys() - attrs.fields_dict(Message).keys()
            if version == _MESSAGE_FORMAT and not unknown:
                return msgspec.convert(fields, Message)
            problem = f"unknown keys {sorted(unknown)}" if unknown else f"unknown version {version}"
        except (msgspec.ValidationError, TypeError, ValueError) as error:
            problem = str(error)
        raise InvalidFormatError(f"Not a message: {problem}", side_effect_state="not_started")
