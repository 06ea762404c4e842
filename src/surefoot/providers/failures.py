"""What a provider's failure means, whichever provider it is. No I/O.

An error body's own codes decide first, then the status, and the wording last.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from surefoot.errors import (
    AgentError,
    AuthenticationError,
    ContentFilteredError,
    ContextLengthExceededError,
    InvalidRequestError,
    ModelAccessDeniedError,
    ModelNotFoundError,
    OverloadedError,
    ProviderError,
    QuotaExceededError,
    RateLimitError,
)
from surefoot.providers.limits import check_value_count
from surefoot.providers.presets import Preset
from surefoot.providers.waits import stated_wait, wait_for_limit
from surefoot.redaction import printable

_LONGEST_SEARCH = 4000
_NEVER_FITS = (
    "This request alone is over the per-minute token limit, so waiting cannot help. "
    "Send less, lower max_output_tokens=, or raise the limit."
)

# Codes that settle the matter whatever the status. The first that is present wins.
_BY_CODE: dict[type[AgentError], str] = {
    QuotaExceededError: """insufficient_quota credit_balance_exhausted billing_error
        organization_spend_limit_exceeded project_spend_limit_exceeded billing_not_active
        organization_usage_limit_exceeded billing_hard_limit_reached
        enforced_spend_limit_reached contract_spend_limit_reached""",
    AuthenticationError: "invalid_api_key authentication_error api_key_invalid unauthenticated",
    ContentFilteredError: """content_filter content_policy_violation responsibleaipolicyviolation
        image_content_policy_violation""",
    ContextLengthExceededError: """context_length_exceeded exceed_context_size_error
        invalid_request_prompt_too_long too_many_prompt_tokens""",
    OverloadedError: """overloaded_error server_is_overloaded capacity_exceeded 3505
        service_tier_capacity_exceeded engine_overloaded_error unavailable_error unavailable""",
    RateLimitError: "rate_limit_exceeded rate_limit_error rate_limited slow_down too_many_requests",
}
# Codes that stand for a status. They matter inside a 200, where there is none.
_STATUS_OF_CODE = {
    "resource_exhausted": 429,
    "permission_error": 403,
    "permission_denied": 403,
    "failed_precondition": 403,
    "model_not_found": 404,
    "model_decommissioned": 404,
    "deploymentnotfound": 404,
    "invalid_model": 404,
    "unknown_model": 404,
    "not_found_error": 404,
    "not_found": 404,
    "invalid_request_error": 400,
    "invalid_argument": 400,
    "invalid_prompt": 400,
    "request_too_large": 400,
}
_BY_WORDING: dict[type[AgentError], str] = {
    AuthenticationError: r"api key (?:not valid|expired)|(?:incorrect|invalid) api key|as leaked",
    QuotaExceededError: (
        r"credit balance is too low|api usage limits|insufficient (?:balance|credits)"
        r"|all available credits|have any credits|monthly spending limit"
    ),
    ContentFilteredError: r"content exists risk|violating our usage polic|content management polic",
    ContextLengthExceededError: (
        r"(?:prompt|input) (?:is )?too long|maximum (?:context|prompt) length|input token count"
        r"|number of tokens allowed|reduce the length of the messages"
        r"|exceed\w* (?:\S+ ){0,3}context (?:window|length|size|limit)"
    ),
    ModelNotFoundError: (
        r"not a valid model|model not (?:exist|found)|supported api model names|try pulling it"
        r"|\bmodel \S+ (?:does not exist|not found)|(?:unknown|invalid) model\b"
    ),
}
_BUSY = r"overloaded|at capacity|high demand"


class Failure(Exception):
    """A failure in the provider's raw words. It never leaves this package: see `to_error`."""

    def __init__(
        self,
        kind: type[AgentError],
        detail: str | None,
        *,
        retryable: bool | None = None,
        cause: BaseException | None = None,
    ) -> None:
        self.kind = kind
        self.detail = detail
        self.retryable = retryable
        self.cause = cause
        self.wait: float | None = None
        self.request_id: str | None = None

    def to_error(self, preset: Preset, headers: Mapping[str, str]) -> AgentError:
        """The error that users see."""
        kind: Any = self.kind
        detail = printable(self.detail or "") or None
        fields: dict[str, Any] = {"provider": preset.name, "detail": detail}
        if kind is AuthenticationError:
            fields |= {"variable": next(iter(preset.variables), None), "key_page": preset.key_page}
        elif kind in (RateLimitError, QuotaExceededError):  # shared with tools: no such fields
            message = f"{kind().what_happened} at {preset.name}: {detail}" if detail else None
            fields = {"message": message, "metadata": fields}
        retryable = self.retryable
        if retryable is None and kind is not QuotaExceededError:
            retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
        never_fits = kind is RateLimitError and retryable is False
        error: AgentError = kind(
            **fields,
            hint=_NEVER_FITS if never_fits else None,
            retryable=retryable,
            retry_after=None if kind is QuotaExceededError else self.wait,
            side_effect_state="not_started",
        )
        error.__cause__ = self.cause
        return error


def classify_body(status: int, body: bytes, headers: Mapping[str, str], preset: Preset) -> Failure:
    """The meaning of a response that is not a reply: JSON of any shape, text, HTML or nothing."""
    if 300 <= status < 400:
        target = headers.get("location", "").partition("?")[0] or "another address"
        detail = f"HTTP {status} redirects to {target}. Redirects are not followed: set base_url="
        return Failure(ProviderError, detail, retryable=False)
    check_value_count(body)
    text = body.decode("utf-8-sig", "replace").strip()
    if text.startswith(("event:", "data:")):
        text = text.partition("data:")[2].partition("\n")[0]
    elif text.startswith("<") and (title := re.search(r"(?i)<title>([^<]+)<", text)):
        text = f'an HTML page, "{title[1]}"'
    return classify(_parsed(text), status, headers, preset)


def classify(body: Any, status: int, headers: Mapping[str, str], preset: Preset) -> Failure:
    """The meaning of an error body, or of an error inside a 200."""
    report = _Report(body, status)
    wait = stated_wait(headers, report.details)
    kind = _kind(report, wait is not None, preset)
    failure = Failure(kind, report.words or (f"HTTP {status}" if status >= 300 else None))
    if kind is RateLimitError:
        if _never_fits(report, headers):
            failure.retryable = False
        elif wait is None:
            upstream = _mapping(report.metadata.get("headers"))
            wait = wait_for_limit(report.wording, {**headers, **upstream})
    failure.wait = wait
    failure.request_id = report.request_id
    return failure


class _Report:
    """The facts in an error body, in whichever vendor's shape."""

    def __init__(self, body: Any, status: int) -> None:
        if isinstance(body, list) and body:
            body = body[0]
        outer = _mapping(body)
        error = _mapping(outer.get("error")) or outer
        self.is_json = bool(outer)
        self.metadata = _mapping(error.get("metadata"))
        details = error.get("details")
        self.details = [_mapping(d) for d in (details if isinstance(details, list) else [details])]
        self.request_id = outer["request_id"] if type(outer.get("request_id")) is str else None

        said = error.get("message") or outer.get("error") or error.get("detail") or body
        raw = self.metadata.get("raw")  # OpenRouter's copy of the upstream error
        upstream = _mapping(_parsed(raw))
        upstream = _mapping(upstream.get("error")) or upstream
        self.words = ": ".join(_text(part) for part in (said, upstream.get("message", raw)) if part)
        self.wording = self.words[:_LONGEST_SEARCH].lower()

        places = [error, upstream, _mapping(error.get("innererror")), self.metadata, *self.details]
        names = ("code", "type", "status", "error_code", "error_type", "reason")
        values = [place.get(name) for place in places for name in names]
        self.codes = {str(value).lower() for value in values if isinstance(value, str | int)}

        by_code = next((s for code, s in _STATUS_OF_CODE.items() if code in self.codes), None)
        if status < 300:
            stated = (error.get(name) for name in ("code", "status_code", "status"))
            numbers = (int(n) for n in map(_text, stated) if re.fullmatch(r"[45][0-9][0-9]", n))
            status = next(numbers, by_code or status)
        self.status = by_code if status == 400 and by_code else status


def _kind(report: _Report, states_wait: bool, preset: Preset) -> type[AgentError]:
    status = report.status
    for kind, codes in _BY_CODE.items():
        if not report.codes.isdisjoint(codes.split()):
            return kind
    if status == 401:
        return AuthenticationError
    if status == 402:
        in_flight = report.metadata.get("limit_source") == "openrouter_in_flight_budget"
        return RateLimitError if in_flight or states_wait else QuotaExceededError
    if status == 403 and report.metadata.keys() & {"reasons", "flagged_input"}:
        return ContentFilteredError
    if status == 429:
        if any("PerDay" in _text(detail.get("violations")) for detail in report.details):
            return QuotaExceededError
        return OverloadedError if re.search(_BUSY, report.wording) else RateLimitError
    # A 503 that is not JSON comes from a gateway, which knows nothing of the model's load.
    if status in (498, 529, *preset.overloaded_statuses) or (status == 503 and report.is_json):
        return OverloadedError
    if status < 500:
        for kind, pattern in _BY_WORDING.items():
            # A 403 may pretend that a barred model does not exist.
            if re.search(pattern, report.wording) and (kind, status) != (ModelNotFoundError, 403):
                return kind
    if status < 400 or status >= 500 or status in (408, 409):
        return OverloadedError if re.search(_BUSY, report.wording) else ProviderError
    return {403: ModelAccessDeniedError, 404: ModelNotFoundError}.get(status, InvalidRequestError)


def _never_fits(report: _Report, headers: Mapping[str, str]) -> bool:
    """Whether the request alone is larger than a whole minute's token budget."""
    budget = headers.get("x-ratelimit-limit-tokens-minute")
    untouched = budget is not None and budget == headers.get("x-ratelimit-remaining-tokens-minute")
    too_many_requests = headers.get("x-ratelimit-remaining-req-minute") == "0"
    return (
        report.status == 413
        or "request too large" in report.wording
        or (untouched and not too_many_requests)
    )


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    with suppress(RecursionError):
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return ""
