"""What every error can do. The classes themselves are generated from `spec/errors.yaml`.

AgentError                 all that the SDK raises
├── ModuleError            what a tool raises for its caller to read
└── ...                    see docs/error-reference.md
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from enum import StrEnum
from string import Formatter
from typing import Any, ClassVar, Literal, Self, TypeGuard

import attrs

from surefoot.redaction import describe, mask, mask_text, redact, redact_text

SideEffectState = Literal["not_started", "unknown", "completed"]

_by_code: dict[str, type[AgentError]] = {}
_by_number: dict[int, type[AgentError]] = {}
_RUN_FACTS = ("retryable", "retry_after", "side_effect_state", "resumable", "run_id")


class NumberedCode(StrEnum):
    """The base of every generated enum: a string with a number."""

    number: int

    def __new__(cls, code: str, number: int = 0) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.number = code, number
        return member


@attrs.frozen
class Attempt:
    """One failed try of a model call."""

    model_id: str
    error: AgentError


def _render(templates: tuple[str, ...], fields: Mapping[str, Any]) -> str:
    """The first template whose fields all have values. Placeholders are only looked up."""
    for template in templates:
        parts = list(Formatter().parse(template))
        if all(name is None or fields.get(name) is not None for _, name, _, _ in parts):
            return "".join(
                text if name is None else text + describe(fields[name], str)
                for text, name, _, _ in parts
            )
    return ""


class AgentError(Exception):
    """A failure that says what happened, whether to try again, and what took effect."""

    code: str = "agent_error"
    """What happened; equal to a member of `ErrorCode`."""
    number: int = 5000
    """The code's number; `number // 1000` is its group."""
    retryable: bool = False
    """Whether the same call may simply be made again."""
    retry_after: float | None = None
    """Seconds to wait first, if the other side said."""
    side_effect_state: SideEffectState = "not_started"
    """Whether anything took effect, over the whole run."""
    resumable: bool = False
    """Whether `agent.resume(error.run_id)` may help."""
    run_id: str | None = None
    attempts: tuple[Attempt, ...] = ()
    """Every model attempt of the failed call."""
    run: Any = None
    """The run's `messages`, `steps` and `usage` so far. Never printed or pickled."""
    what_happened: str
    """The message without the hint."""
    hint: str | None
    metadata: dict[str, Any]
    details: dict[str, Any]
    """Status, request id, provider and redacted request headers, where there are any."""

    summary: ClassVar[str] = "Something failed."
    deprecated: ClassVar[str | None] = None
    """What to use instead, if the catalogue says this error is on its way out."""
    _field_names: ClassVar[tuple[str, ...]] = ()
    _message_templates: ClassVar[tuple[str, ...]] = ()
    _hint_templates: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "code" in vars(cls) and "number" in vars(cls):
            _by_code[cls.code] = _by_number[cls.number] = cls
            # A parent's templates speak of the parent's fields, so an entry inherits none.
            for name in ("deprecated", "_field_names", "_message_templates", "_hint_templates"):
                setattr(cls, name, vars(cls).get(name, vars(AgentError)[name]))

    def __init__(
        self,
        message: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        hint: str | None = None,
        retryable: bool | None = None,
        retry_after: float | None = None,
        side_effect_state: SideEffectState | None = None,
    ) -> None:
        self._fill(message, metadata, hint, retryable, retry_after, side_effect_state)

    def _fill(
        self,
        message: str | None,
        metadata: Mapping[str, Any] | None,
        hint: str | None,
        retryable: bool | None,
        retry_after: float | None,
        side_effect_state: SideEffectState | None,
        /,
        **fields: Any,
    ) -> None:
        """The body of every generated `__init__`."""
        fields = mask(fields) if fields else {}
        vars(self).update(fields)
        if retryable is not None:
            self.retryable = retryable
        if side_effect_state is not None:
            self.side_effect_state = side_effect_state
        self.retry_after = retry_after
        given = {k: v for k, v in {**fields, "retry_after": retry_after}.items() if v is not None}
        self.metadata = {**given, **mask(metadata)} if metadata else given
        self.details = {}
        if message is None:
            message = _render(self._message_templates, given) or self.summary
        self.what_happened = mask_text(describe(message, str))
        self.hint = redact_text(hint or _render(self._hint_templates, given)) or None
        self.args = (self.message,)

    @property
    def message(self) -> str:
        """What happened, a blank line, then the hint."""
        text = redact_text(self.what_happened)
        return f"{text}\n\n→ {self.hint}" if self.hint else text

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}({redact_text(self.what_happened)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "run"}
        return _blank, (type(self), self.args), state

    def to_dict(self) -> dict[str, Any]:
        """Log-safe JSON data, which `from_dict` reads back."""
        data = {
            "code": str(self.code),
            "number": self.number,
            "message": self.what_happened,
            "hint": self.hint,
            **{name: getattr(self, name) for name in _RUN_FACTS},
            "metadata": self.metadata,
            "details": self.details,
        }
        attempts = [{"model_id": a.model_id, "error": a.error.to_dict()} for a in self.attempts]
        return {**_as_json(redact(data)), "attempts": attempts}

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> AgentError:
        """The error that `to_dict` described. Imports nothing, and keeps an unknown code."""
        try:
            code, number = data["code"], data.get("number")
            kind = _by_code.get(code, AgentError)
            error = _restore(kind, data.get("message"), data.get("metadata"), data.get("hint"))
            if kind is AgentError:
                error.code, error.number = code, number or kind.number
            vars(error).update({name: data[name] for name in _RUN_FACTS if name in data})
            error.details = redact(dict(data.get("details") or {}))
            error.attempts = tuple(
                Attempt(each["model_id"], AgentError.from_dict(each["error"]))
                for each in data.get("attempts", ())
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            pass
        else:
            return error
        raise _by_code["invalid_format"](
            "This is not the output of AgentError.to_dict()", side_effect_state="not_started"
        )


class ModuleErrorBase(AgentError):
    """The hand-written half of `ModuleError`; the generated half adds the factories."""

    side_effect_state: SideEffectState = "completed"

    def __init__(
        self,
        code: str | int,
        message: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        hint: str | None = None,
        retryable: bool | None = None,
        retry_after: float | None = None,
        side_effect_state: SideEffectState | None = None,
    ) -> None:
        kind = class_for(code)
        if kind is None or not issubclass(kind, ModuleErrorBase):
            raise _misuse("code", "the code of a ModuleError, such as ErrorCode.INVALID_INPUT")
        # Choosing the class in `__new__` would make Python call its `__init__` with these arguments.
        self.__class__ = kind
        fields = {name: (metadata or {}).get(name) for name in kind._field_names}
        self._fill(message, metadata, hint, retryable, retry_after, side_effect_state, **fields)

    def to_result(self) -> dict[str, Any]:
        """The wire shape that a model or a program in another language reads."""
        result = {"success": False, "error": mask_text(self.what_happened), "code": self.number}
        if self.metadata:
            result["metadata"] = mask(self.metadata)
        return result

    @classmethod
    def from_result(cls, result: Mapping[str, Any]) -> Self:
        """The error that `to_result` described. Keeps a number it does not know."""
        number = result["code"]
        kind = _by_number.get(number, cls)
        if not issubclass(kind, cls):
            kind = cls
        error = _restore(kind, result.get("error"), result.get("metadata"), None)
        error.number = number
        return error  # type: ignore[return-value]


def _misuse(path: str, expected: str) -> AgentError:
    kind: Any = _by_code["configuration_error"]
    error: AgentError = kind(path=path, expected=expected, side_effect_state="not_started")
    return error


def _blank(kind: type[AgentError], args: tuple[Any, ...]) -> AgentError:
    return Exception.__new__(kind, *args)


def _restore(
    kind: type[AgentError], message: str | None, metadata: Any, hint: str | None
) -> AgentError:
    metadata = dict(metadata or {})
    fields = {name: metadata.get(name) for name in kind._field_names}
    error = _blank(kind, ())
    error._fill(message, metadata, hint, None, metadata.get("retry_after"), None, **fields)
    return error


def _as_json(value: Any) -> Any:
    def plain(other: Any) -> Any:
        return list(other) if isinstance(other, set | frozenset) else describe(other, str)

    return json.loads(json.dumps(value, default=plain), parse_constant=str)


def class_for(code_or_number: str | int) -> type[AgentError] | None:
    """The registered class with this code or number."""
    if isinstance(code_or_number, str):
        return _by_code.get(code_or_number)
    return _by_number.get(code_or_number)


def is_agent_error(value: object) -> TypeGuard[AgentError]:
    """Whether `value` is an `AgentError`, as a type guard."""
    return isinstance(value, AgentError)
