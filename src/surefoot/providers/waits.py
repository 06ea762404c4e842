"""How long a provider asks us to wait, from any of the places where one may say it."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

_DURATION = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?(?:ms|s|m|h)){1,4}"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def stated_wait(headers: Mapping[str, str], details: Iterable[Mapping[str, Any]]) -> float | None:
    """The wait in `retry-after-ms`, `Retry-After`, or Google's `RetryInfo`."""
    readings = (
        _read(headers.get("retry-after-ms"), lambda text: float(text) / 1000),
        _read(headers.get("retry-after"), float),
        _read(headers.get("retry-after"), _until_http_date),
        *(_read(detail.get("retryDelay"), _duration) for detail in details),
    )
    waits = [wait for wait in readings if wait is not None]
    # Azure sends `retry-after-ms: 0` beside `retry-after: 1`.
    return next(filter(None, waits), 0.0) if waits else None


def wait_for_limit(wording: str, headers: Mapping[str, Any]) -> float | None:
    """For a rate limit with no stated wait: the message's advice, or when spent limits refill."""
    if advice := re.search(rf"(?:try again|retry) in ({_DURATION})\b", wording):
        return _duration(advice[1])
    headers = {name.lower(): str(value) for name, value in headers.items()}
    readings = (
        _read(value, parse)
        for name, value in headers.items()
        if "ratelimit" in name and "reset" in name
        if headers.get(name.replace("reset", "remaining"), "0") == "0"
        for parse in (_duration, _until_timestamp)
    )
    return max(filter(None, readings), default=None)


def _read(text: Any, parse: Callable[[str], float]) -> float | None:
    try:
        seconds = parse(text.strip()) if isinstance(text, str) else math.nan
    except (ValueError, OverflowError):
        return None
    return round(seconds, 3) if 0 <= seconds < math.inf else None


def _duration(text: str) -> float:
    if not re.fullmatch(_DURATION, text):
        raise ValueError(text)
    return sum(float(n) * _UNITS[unit] for n, unit in re.findall(r"([0-9.]+)([a-z]+)", text))


def _until(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()


def _until_http_date(text: str) -> float:
    return _until(parsedate_to_datetime(text))


def _until_timestamp(text: str) -> float:
    """Epoch milliseconds from OpenRouter, or RFC 3339 from Anthropic."""
    if text.isdigit():
        return int(text) / 1000 - time.time()
    return _until(datetime.fromisoformat(text))
