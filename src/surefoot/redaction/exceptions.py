"""Copies of other libraries' exceptions, without their secrets."""

from __future__ import annotations

import builtins
import traceback
from contextlib import suppress
from functools import lru_cache

from surefoot.redaction.text import describe, loggable, redact_text

_MOST_LINKED = 32  # causes and group members copied with one exception


@lru_cache(maxsize=128)
def _stand_in(module: str, name: str) -> type[Exception]:
    return type(name, (Exception,), {"__module__": module})


def earlier_error(error: BaseException) -> BaseException | None:
    """The exception that a traceback would show before this one."""
    if error.__cause__ is not None or error.__suppress_context__:
        return error.__cause__
    return error.__context__


def redacted_notes(error: BaseException) -> list[str]:
    """What `add_note` put on `error`, made safe to log."""
    notes = vars(error).get("__notes__")
    return list(map(loggable, notes)) if type(notes) is list else []


def redacted_copy(error: BaseException) -> BaseException:
    """A stand-in for a foreign exception: its name, redacted text and traceback, and no locals."""
    return _copy_error(error, set())


def _copy_error(error: BaseException, seen: set[int]) -> BaseException:
    def is_wanted(linked: BaseException) -> bool:
        return id(linked) not in seen and len(seen) < _MOST_LINKED

    seen.add(id(error))
    kind, module = type(error), describe(type(error).__module__, str)
    copy: BaseException
    if isinstance(error, BaseExceptionGroup) and (
        members := [_copy_error(each, seen) for each in error.exceptions if is_wanted(each)]
    ):
        copy = BaseExceptionGroup(loggable(error.message), members)
    else:
        text = loggable(error)
        copy = _stand_in(module, kind.__name__)(text)
        if getattr(builtins, kind.__name__, None) is kind:
            with suppress(TypeError):  # a few builtins need more than a message
                copy = kind(text)
    for note in redacted_notes(error):
        copy.add_note(note)
    if error.__traceback__:
        copy.add_note(redact_text("".join(traceback.format_tb(error.__traceback__, -20)).rstrip()))
    if (earlier := earlier_error(error)) is not None and is_wanted(earlier):
        copy.__cause__ = _copy_error(earlier, seen)
    return copy
