"""What every error can do. The classes themselves are generated from `spec/errors.yaml`.

AgentError                 all that the SDK raises
├── ModuleError            what a tool raises for its caller to read
└── ...                    see docs/error-reference.md
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum
from string import Formatter
from typing import Any, ClassVar, Literal, Self, TypeGuard, cast, get_args

import attrs

from surefoot.redaction import describe, loggable, mask, mask_text, redact, redact_text

SideEffectState = Literal["not_started", "unknown", "completed"]
Texts = tuple[str, ...]

_STATES = get_args(SideEffectState)
# By code, by number, and by both: two users' catalogues may share a code or a number.
_classes: dict[object, type[AgentError]] = {}
_RUN_FACTS = {
    "retryable": bool,
    "retry_after": int | float | None,
    "side_effect_state": str,
    "resumable": bool,
    "run_id": str | None,
}
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, RecursionError)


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


def _render(templates: Texts, fields: Mapping[str, Any]) -> str:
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
    _field_names: Texts = ()
    _message_templates: Texts = ()
    _hint_templates: Texts = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "code" not in vars(cls) or "number" not in vars(cls):
            return
        for key in (cls.code, cls.number, (cls.code, cls.number)):
            if key not in _classes or _classes[key].__module__ != "surefoot.errors.generated":
                _classes[key] = cls
        # A parent's templates speak of the parent's fields, so they go with its `__init__`.
        if "__init__" in vars(cls):
            for name in ("_field_names", "_message_templates", "_hint_templates"):
                setattr(cls, name, vars(cls).get(name, ()))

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
        if not isinstance(metadata, Mapping | None):
            raise _misuse("metadata", "a mapping")
        if not isinstance(retryable, bool | None):
            raise _misuse("retryable", "True or False")
        if side_effect_state is not None and side_effect_state not in _STATES:
            raise _misuse("side_effect_state", f"one of {', '.join(_STATES)}")
        fields = mask(fields) if fields else {}
        vars(self).update(fields)
        if retryable is not None:
            self.retryable = retryable
        if side_effect_state is not None:
            self.side_effect_state = side_effect_state
        given = {name: value for name, value in fields.items() if value is not None}
        if retry_after is not None:
            given["retry_after"] = mask(retry_after)
        self.metadata = {**given, **mask(metadata)} if metadata else given
        # Callers do sums with it, so a header's raw text stays in the metadata only.
        wait = self.metadata.get("retry_after") if retry_after is None else retry_after
        self.retry_after = wait if isinstance(wait, int | float) and wait < math.inf else None
        self.details = {}
        if message is None:
            message = _render(self._message_templates, given) or self.summary
        self.what_happened = mask_text(describe(message, str))
        if hint is None:
            hint = _render(self._hint_templates, given)
        self.hint = loggable(hint) or None
        self.args = (self.message,)

    @property
    def message(self) -> str:
        """What happened, a blank line, then the hint."""
        text = loggable(self.what_happened)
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
        facts = {
            "code": str(self.code),
            "number": self.number,
            "message": self.what_happened,
            "hint": self.hint,
            **{name: getattr(self, name) for name in _RUN_FACTS},
            "metadata": self.metadata,
            "details": self.details,
        }
        data: dict[str, Any] = _as_json(redact(facts))
        data["attempts"] = [
            {"model_id": each.model_id, "error": each.error.to_dict()} for each in self.attempts
        ]
        # A wrapper, such as RouterOperationError, shows its cause's code instead of its own.
        if isinstance(cause := vars(self).get("error"), AgentError):
            data["wraps"] = {"as": type(self).code, "error": cause.to_dict()}
        return data

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> AgentError:
        """The error that `to_dict` described. Imports nothing, and keeps an unknown code."""
        with suppress(AgentError, *_MALFORMED):
            return _from_dict(data)
        raise _malformed("AgentError.to_dict()")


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
        is_subclassed = ModuleErrorBase not in type(self).__bases__
        if kind is None and is_subclassed and isinstance(code, str) and message is None:
            kind, message = type(self), code
        if kind is None or not issubclass(kind, ModuleErrorBase):
            spelled = 'ModuleError(ErrorCode.NOT_FOUND, "No such order")'
            raise _misuse("code", f"a ModuleError's code, before the message: {spelled}")
        if is_subclassed:
            for name in ("code", "number", "retryable", "side_effect_state"):
                setattr(self, name, getattr(kind, name))
        else:
            # Were `__new__` to choose the class, Python would hand it these same arguments.
            self.__class__ = kind
        fields = _fields_in(metadata, kind)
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
        with suppress(AgentError, *_MALFORMED):
            number = _checked(result["code"], int)
            kind = _classes.get(number, cls)
            kind = kind if issubclass(kind, cls) else cls
            error = _restore(kind, result.get("error"), result.get("metadata"))
            error.number = number
            return cast("Self", error)
        raise _malformed("ModuleError.to_result()")


def _misuse(path: str, expected: str) -> AgentError:
    # This replaces the error that a tool meant to raise, so what the tool did is not known.
    kind: Callable[..., AgentError] = _classes["configuration_error"]
    return kind(path=path, expected=expected, side_effect_state="unknown")


def _malformed(source: str) -> AgentError:
    message = f"This is not the output of {source}"
    return _classes["invalid_format"](message, side_effect_state="not_started")


def _blank(kind: type[AgentError], args: tuple[Any, ...]) -> AgentError:
    return Exception.__new__(kind, *args)


def _checked(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value


def _fields_in(metadata: object, kind: type[AgentError]) -> dict[str, Any]:
    values = metadata if isinstance(metadata, Mapping) else {}
    return {name: values.get(name) for name in kind._field_names}


def _restore(kind: type[AgentError], message: Any, metadata: Any, hint: Any = None) -> AgentError:
    error = _blank(kind, ())
    error._fill(message, metadata, hint, None, None, None, **_fields_in(metadata, kind))
    return error


def _from_dict(data: Mapping[str, Any]) -> AgentError:
    code, number = _checked(data["code"], str), _checked(data.get("number"), int | None)
    wraps = data.get("wraps")
    key = wraps["as"] if wraps else code
    kind = _classes.get((key, number)) or _classes.get(key, AgentError)
    error = _restore(kind, data.get("message"), data.get("metadata"), data.get("hint") or "")
    error.code, error.number = code, number or kind.number
    for name, kind_of_value in _RUN_FACTS.items():
        if name in data:
            setattr(error, name, _checked(data[name], kind_of_value))
    if error.side_effect_state not in _STATES:
        raise ValueError
    error.details = redact(dict(data.get("details") or {}))
    error.attempts = tuple(
        Attempt(each["model_id"], _from_dict(each["error"])) for each in data.get("attempts", ())
    )
    if wraps:
        vars(error)["error"] = _from_dict(wraps["error"])
    return error


def _as_json(value: Any) -> Any:
    def plain(other: Any) -> Any:
        return list(other) if isinstance(other, set | frozenset) else describe(other, str)

    return json.loads(json.dumps(value, default=plain), parse_constant=str)


def class_for(code_or_number: object) -> type[AgentError] | None:
    """The registered class with this enum member, code or number."""
    if isinstance(code_or_number, NumberedCode):
        return _classes.get((code_or_number, code_or_number.number))
    return _classes.get(code_or_number) if isinstance(code_or_number, str | int) else None


def is_agent_error(value: object) -> TypeGuard[AgentError]:
    """Whether `value` is an `AgentError`, as a type guard."""
    return isinstance(value, AgentError)
