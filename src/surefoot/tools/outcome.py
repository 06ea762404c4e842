"""What a handler's return or exception means: its result, and whether anything took effect."""

from __future__ import annotations

import asyncio
import errno
import re
from collections import deque
from collections.abc import MappingView
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec

from surefoot.errors import LimitExceededError, ModuleError, ToolExecutionError
from surefoot.errors.foreign import adopt, caused_by
from surefoot.messages import Attachment
from surefoot.redaction import describe, mask, mask_text, redact_text
from surefoot.runtime import Job
from surefoot.runtime.reporter import log
from surefoot.stores.records import encode
from surefoot.tools.call import Call
from surefoot.tools.tool import Remarked, Reported
from surefoot.tools.validation import plain

# Libraries share no base class for these, but they do agree on names.
_LOST_CONTACT = re.compile(
    "Time[dD]?[oO]ut|Deadline|Connect|Disconnect|Network|Transport|Protocol(Error|Violation)"
    "|OperationalError|InterfaceError|IncompleteRead|ChunkedEncoding|PayloadError|SSL|URLError"
    "|gaierror|RpcError|ClientOSError|BrokenResource|EndOfStream|EOFError|Cancelled|AbortError"
)
_UNREACHABLE = (
    errno.EHOSTUNREACH,
    errno.EHOSTDOWN,
    errno.ENETUNREACH,
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENOTCONN,
)
_STATUS_PLACES = tuple(
    map(attrgetter, ("response.status_code", "status_code", "http_status", "status", "code"))
)
_HEADROOM = 300


def _lenient(value: Any) -> Any:
    # The tool has run, so an odd value must not cost the caller the rest of its result.
    try:
        return plain(value)
    except NotImplementedError:
        if isinstance(value, MappingView | deque):
            return list(value)  # type: ignore[arg-type]
        is_row = hasattr(type(value), "keys") and hasattr(type(value), "__getitem__")
        return dict(value) if is_row else describe(value, str)


_encode = msgspec.json.Encoder(enc_hook=_lenient).encode


def conclude(call: Call, job: Job, max_result_bytes: int) -> None:
    """Settle `call` with what its finished job came to."""
    if job.error is None:
        _returned(call, job.result, max_result_bytes)
    else:
        _raised(call, job.error)


def _returned(call: Call, result: Any, limit: int) -> None:
    operation = call.operation
    result, remark = result if isinstance(result, Remarked) else (result, "")
    data, attachments = _split_attachments(result)
    encoded = encode_result(data)
    if len(encoded) + sum(len(each.data or b"") for each in attachments) > limit:
        operation.stage = "record"
        return call.fail(
            LimitExceededError(
                subject="The tool ran, but its result",
                limit=limit,
                unit="bytes",
                option="max_result_bytes",
                side_effect_state="completed",
            )
        )
    text, encoded = _masked(data, encoded)
    if remark:
        text = f"{text}\n{mask_text(remark[:limit])}"
    operation.status, operation.side_effect_state = "executed", "completed"
    operation.result, operation.attachments = msgspec.Raw(encoded), attachments
    operation.error = call.error = None
    call.result, call.text, call.attachments, call.settled = result, text, attachments, True
    return None


def _masked(data: Any, encoded: bytes) -> tuple[str, bytes]:
    """A result as a model reads it and as it is stored, after one search for secrets."""
    unmasked = data if isinstance(data, str) else encoded.decode()
    if (text := mask_text(unmasked)) != unmasked:
        encoded = encode(text if unmasked is data else mask(msgspec.json.decode(encoded)))
    return text, encoded


def encode_result(data: Any) -> bytes:
    """`data` as JSON, whatever it is."""
    try:
        encoded = _encode(data)
        may_be_deep = len(encoded) > _HEADROOM and not isinstance(data, str)
        if may_be_deep and (
            encoded.count(b"{") > _HEADROOM / 2 or encoded.count(b"[") > _HEADROOM / 2
        ):
            # What only just fits on the stack here could not be read back from the store.
            msgspec.json.decode(b"[" * _HEADROOM + encoded + b"]" * _HEADROOM, type=msgspec.Raw)
        return encoded
    except Exception:  # a cycle, great depth, a lone surrogate, or keys that JSON cannot hold
        return encode(describe(data, str))


def as_data(result: Any) -> tuple[bytes, tuple[Attachment, ...]]:
    """A result as masked JSON, and its attachments."""
    data, attachments = _split_attachments(result)
    return _masked(data, encode_result(data))[1], attachments


def _split_attachments(result: Any) -> tuple[Any, tuple[Attachment, ...]]:
    if isinstance(result, Attachment):
        return "", (result,)
    if isinstance(result, (list, tuple)) and Attachment in map(type, result):
        rest = [each for each in result if not isinstance(each, Attachment)]
        attachments = tuple(each for each in result if isinstance(each, Attachment))
        return ("\n".join(rest) if all(type(each) is str for each in rest) else rest), attachments
    return result, ()


def _raised(call: Call, raised: BaseException) -> None:
    operation = call.operation
    if isinstance(raised, Reported):
        operation.cut_off, call.halts = raised.cut_off, raised.halts
        return call.fail(raised.error, "failed" if raised.halts else raised.status)
    # An error that escaped from a nested run or call speaks of that one, not of this handler.
    if isinstance(raised, ModuleError) and not (raised.run_id or "operation_id" in raised.details):
        error = adopt(raised, operation.tool_id)
    else:
        error = ToolExecutionError(
            tool_id=operation.tool_id,
            error_type=type(raised).__name__,
            detail=redact_text(describe(raised, str))[:1000] or None,
        )
        caused_by(error, raised)
        log.error("Tool %r crashed", operation.tool_id, exc_info=error.__cause__)
    if error.side_effect_state == "unknown":
        operation.cut_off = operation.cut_off or _lost_contact(raised)
    return call.fail(error, "failed")


def _lost_contact(raised: BaseException) -> bool:
    waiting = [raised]
    seen: set[int] = set()
    while waiting and len(seen) < 100:
        if id(error := waiting.pop()) in seen:
            continue
        seen.add(id(error))
        named = any(_LOST_CONTACT.search(kind.__name__) for kind in type(error).__mro__)
        if named or _says_unanswered(error):
            return True
        waiting.extend(filter(None, (error.__cause__, error.__context__)))
        if isinstance(error, BaseExceptionGroup):
            waiting.extend(error.exceptions)
    return False


def _says_unanswered(error: BaseException) -> bool:
    """Whether it holds a network's error number, or an HTTP status that leaves the effect open."""
    if isinstance(error, OSError) and error.errno in _UNREACHABLE:
        return True
    for place in _STATUS_PLACES:
        with suppress(Exception):  # they are another library's properties
            if (status := place(error)) == 408 or 500 <= status < 600:
                return True
    return False


def passes_through(raised: BaseException | None) -> bool:
    """Whether a handler raised something that is its caller's to see, such as `SystemExit`."""
    return raised is not None and not isinstance(raised, Exception | asyncio.CancelledError)
