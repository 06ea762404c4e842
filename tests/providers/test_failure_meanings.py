"""One meaning for each failure, in every vendor's own words."""

import json
import time
from email.utils import formatdate

import pytest
from recorded import events

from support import ask, every_view
from surefoot import AgentError
from surefoot.testing import http_error, raw

KEY = "plain-key-with-no-known-prefix"


def nested(message="No", **fields):
    return {"error": {"message": message, **fields}}


def google(status, message="No", **detail):
    return nested(message, status=status, details=[detail])


def failure(client, serve, factory, step, streamed=False):
    model = serve(step).model(factory, api_key=KEY)
    with pytest.raises(AgentError) as caught:
        ask(client.agent(model=model, max_retries=0), streamed)
    return caught.value


UPSTREAM = {"raw": json.dumps(nested("This model's maximum context length is 8192 tokens"))}
SPEND_CAP = {"error_code": "enforced_spend_limit_reached"}
PER_DAY = [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]
MEANINGS = {
    ("authentication_error", False): [
        ("openai", 401, nested(code="invalid_api_key")),
        ("google", 400, google("INVALID_ARGUMENT", reason="API_KEY_INVALID")),
        ("google", 403, [google("PERMISSION_DENIED", "Your API key was reported as leaked.")]),
        ("azure", 401, ""),
    ],
    ("model_access_denied", False): [
        ("openai", 403, nested("The model `x` does not exist", code="model_not_found")),
        ("openai", 403, nested(code="unsupported_country_region_territory")),
        ("anthropic", 403, nested(type="permission_error")),
        ("google", 400, google("FAILED_PRECONDITION")),
        ("openrouter", 403, nested(code=403)),
    ],
    ("model_not_found", False): [
        ("openrouter", 400, nested("x/y is not a valid model ID", code=400)),
        ("openrouter", 404, nested("No endpoints found for x/y", code=404)),
        ("azure", 404, nested(code="DeploymentNotFound")),
        ("groq", 400, nested(code="model_decommissioned", type="invalid_request_error")),
        ("mistral", 400, {"object": "error", "message": "No", "code": "unknown_model"}),
        ("deepseek", 400, nested("Model Not Exist", type="invalid_request_error")),
        ("ollama", 404, {"error": 'model "x" not found, try pulling it first'}),
    ],
    ("context_length_exceeded", False): [
        ("openai", 400, nested(code="context_length_exceeded")),
        ("openrouter", 400, nested("Provider returned error", code=400, metadata=UPSTREAM)),
        ("groq", 400, nested("Please reduce the length of the messages or completion.")),
        ("mistral", 400, {"message": "No", "type": "invalid_request_prompt_too_long"}),
        ("anthropic", 200, {"content": [], "stop_reason": "model_context_window_exceeded"}),
    ],
    ("content_filtered", False): [
        ("openrouter", 403, nested(code=403, metadata={"reasons": ["x"], "flagged_input": "x"})),
        ("azure", 400, nested(code="content_filter", innererror={"code": "x"})),
        ("deepseek", 400, nested("Content Exists Risk", type="invalid_request_error")),
        ("openai_chat", 200, {"choices": [{"message": {"refusal": "I cannot"}}]}),
        ("anthropic", 200, {"content": [], "stop_reason": "refusal"}),
        ("google", 200, {"candidates": [{"finishReason": "RECITATION"}]}),
        (
            "openai",
            200,
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
        ),
        ("openai", 200, {"output": [{"type": "message", "content": [{"refusal": "No"}]}]}),
    ],
    ("rate_limit_error", True): [
        ("openai", 429, nested(code="slow_down")),
        ("openai_compatible", 429, nested("insufficient quota, wait a minute")),
        ("google", 429, google("RESOURCE_EXHAUSTED", "You exceeded your current quota")),
        ("openrouter", 402, nested(code=402), {"retry-after": "1"}),
        ("openrouter", 200, nested(code=429)),
        ("openai", 200, {"status": "failed", **nested(code="rate_limit_exceeded")}),
    ],
    ("rate_limit_error", False): [
        ("groq", 413, nested(code="rate_limit_exceeded")),
        ("openai", 429, nested("Request too large for gpt-5", code="rate_limit_exceeded")),
        (
            *("mistral", 429, {"message": "Rate limit exceeded", "code": "1300"}),
            {"x-ratelimit-limit-tokens-minute": "9", "x-ratelimit-remaining-tokens-minute": "9"},
        ),
    ],
    ("quota_exceeded", False): [
        ("openai", 429, nested(type="insufficient_quota"), {"x-should-retry": "true"}),
        ("openai", 429, nested(code="project_spend_limit_exceeded")),
        ("anthropic", 429, nested(type="rate_limit_error", details=SPEND_CAP)),
        ("anthropic", 400, nested("Your credit balance is too low", type="invalid_request_error")),
        ("google", 402, google("RESOURCE_EXHAUSTED")),
        ("google", 429, google("RESOURCE_EXHAUSTED", violations=PER_DAY, retryDelay="3s")),
        ("openrouter", 402, nested(code=402)),
        ("deepseek", 402, nested("Insufficient Balance", code="invalid_request_error")),
    ],
    ("overloaded", True): [
        ("openai", 503, nested(code="server_is_overloaded")),
        ("anthropic", 529, ""),
        ("google", 503, google("UNAVAILABLE")),
        ("openrouter", 502, nested(code=502)),
        ("openrouter", 200, nested(code=502)),
        ("groq", 498, nested(code="capacity_exceeded")),
        ("mistral", 429, {"message": "No", "code": "3505"}),
        ("deepseek", 200, {"choices": [{"finish_reason": "insufficient_system_resource"}]}),
    ],
    ("provider_error", True): [
        ("openai", 408, ""),
        ("openai", 409, nested()),
        ("openai", 500, nested("Error 429 or 401 upstream")),
        ("openai_compatible", 502, "<html><title>Bad gateway</title></html>"),
        ("openai_compatible", 200, "Bad gateway"),
        ("openai_compatible", 200, "[" * 100_000),
        ("openai_compatible", 500, '{"error":' * 100_000),
        ("openrouter", 200, {"choices": [{"message": {"content": "x"}, "finish_reason": "error"}]}),
        ("openai", 200, {"status": "in_progress", "output": []}),
        ("anthropic", 200, {"content": [], "stop_reason": "schema_enforcement_failed"}),
        ("google", 200, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}),
    ],
    ("provider_error", False): [("anthropic", 500, nested(), {"x-should-retry": "false"})],
    ("invalid_request", False): [
        ("anthropic", 413, nested(type="request_too_large")),
        ("mistral", 422, {"detail": [{"loc": ["body"], "msg": "Extra inputs"}]}),
        ("mistral", 422, {"object": "error", "message": {"detail": []}}),
        ("openai", 400, nested("max_tokens 429 is above 401")),
    ],
}


@pytest.mark.parametrize(("code", "retryable"), MEANINGS)
def test_each_vendors_words_give_the_same_error(client, serve, streamed, code, retryable):
    for factory, status, body, *headers in MEANINGS[code, retryable]:
        text = body if isinstance(body, str) else json.dumps(body)
        step = raw(text, status=status, headers=dict(*headers))
        error = failure(client, serve, factory, step, streamed)
        assert (error.code, error.retryable) == (code, retryable), (factory, text[:200])
        assert (error.details["status"], error.details["provider"]) == (status, factory)
        assert error.side_effect_state == "not_started"
        assert error.hint


def test_a_request_that_can_never_fit_is_not_told_to_wait(client, serve):
    error = failure(client, serve, "groq", http_error(413, code="rate_limit_exceeded"))
    assert "Send less" in error.hint


def test_waits_are_read_from_headers_and_bodies(client, serve):
    now = time.time()
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now + 500))
    spent = {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "1m26.4s"}
    unspent = {"x-ratelimit-remaining-requests": "9", "x-ratelimit-reset-requests": "2h"}
    upstream = {"headers": {"X-RateLimit-Reset": str(int(now * 1000) + 500_000)}}
    soon = pytest.approx(470, abs=31)
    for headers, body, seconds in [
        ({"retry-after": "1.5"}, nested(), 1.5),
        ({"retry-after": "0"}, nested(), 0),
        ({"retry-after": "9", "retry-after-ms": "250"}, nested(), 0.25),
        ({"retry-after": "1", "retry-after-ms": "0"}, nested(), 1),
        ({"retry-after": formatdate(now + 500, usegmt=True)}, nested(), soon),
        ({}, google("RESOURCE_EXHAUSTED", retryDelay="0.5s"), 0.5),
        ({}, nested("Please try again in 547ms."), 0.547),
        (spent | unspent, nested(), 86.4),
        ({"anthropic-ratelimit-tokens-reset": stamp}, nested(), soon),
        ({}, nested(metadata=upstream), soon),
        *(({"retry-after": bad}, nested(), None) for bad in ("-1", "nan", "inf", "soon", "1e999")),
    ]:
        error = failure(client, serve, "openai", raw(body, status=429, headers=headers))
        assert error.retry_after == seconds, (headers, body)


@pytest.mark.parametrize(
    ("factory", "body", "headers"),
    [
        ("openai", nested(), {"x-request-id": "req_1"}),
        ("azure", nested(), {"apim-request-id": "req_1"}),
        ("anthropic", {**nested(), "request_id": "req_1"}, {}),
        ("google", {"promptFeedback": {"blockReason": "SAFETY"}, "responseId": "req_1"}, {}),
    ],
)
def test_errors_name_the_request(client, serve, factory, body, headers):
    details = failure(client, serve, factory, raw(body, headers=headers)).details
    assert (details["request_id"], details["model_id"]) == ("req_1", "scripted")
    assert "[redacted]" in details["request_headers"].values()


@pytest.mark.parametrize(
    ("factory", "event", "code"),
    [
        ("openai_compatible", {"error": "Model is overloaded"}, "overloaded"),
        ("openai_compatible", {"object": "error", "message": "No", "code": 400}, "invalid_request"),
        ("openrouter", {"choices": [{"error": {"code": 429}}]}, "rate_limit_error"),
        ("openai", {"type": "error", "code": "rate_limit_exceeded"}, "rate_limit_error"),
        ("anthropic", {"type": "error", **nested(type="overloaded_error")}, "overloaded"),
        ("google", nested(code=429), "rate_limit_error"),
    ],
)
def test_errors_inside_a_stream(client, serve, factory, event, code):
    assert failure(client, serve, factory, raw(events(event)), streamed=True).code == code


@pytest.mark.parametrize("status", [200, 401, 429])
def test_the_providers_words_are_made_safe(client, serve, dialect, streamed, status):
    for words in (f"\x1b[2J\r\nbad\u202e {KEY}", "x" * 590 + KEY, " " * 3990 + KEY):
        error = failure(client, serve, dialect, raw(nested(words), status=status), streamed)
        assert KEY[:8] not in every_view(error)
        assert error.what_happened.isprintable()
        assert len(error.what_happened) < 700
        assert error.__context__ is None


def test_a_redirect_is_explained_and_not_followed(client, serve, dialect):
    elsewhere = serve("Done")
    step = raw("", status=307, headers={"location": f"{elsewhere.url}/v2?key=private"})
    error = failure(client, serve, dialect, step)
    assert not error.retryable
    assert f"{elsewhere.url}/v2." in error.message
    assert "private" not in every_view(error)
    assert elsewhere.requests == []
