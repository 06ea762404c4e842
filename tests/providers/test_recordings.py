"""Every recorded response, through the public API, split at arbitrary bytes."""

import json

import pytest
from official_types import check_request
from recorded import FILES, factory_for, load, replay, values_of, walk

from support import ask, of_type
from surefoot import AgentError, Tool

CODES = {
    "invalid_request": "invalid_request",
    "authentication": "authentication_error",
    "model_not_found": "model_not_found",
    "context_length": "context_length_exceeded",
    "rate_limit": "rate_limit_error",
    "overloaded": "overloaded",
    "provider_error": "provider_error",
    "quota": "quota_exceeded",
    "content_filter": "content_filtered",
}
CUT = ("length", "max_output_tokens", "max_tokens", "MAX_TOKENS")


def expected_error(expect):
    if "error" in expect:
        return CODES[expect["error"]]
    if expect["finish"] in CUT:
        return "output_truncated"
    if expect["finish"] == "content_filter":
        return "content_filtered"
    return None if expect["text"].strip() or expect["tool_calls"] else "provider_error"


def last_count(name, case):
    """A counter that the labels leave out, read from the body's last mention of it."""
    lines = [line[5:] for line in case["body"].splitlines() if line.startswith("data: {")]
    payloads = [json.loads(text) for text in lines or [case["body"]]]
    blocks = [u for key, u in walk(payloads) if key in ("usage", "usageMetadata") and u]
    if case["dialect"] == "gemini":  # each of its reports replaces all earlier ones
        blocks = [block for block in blocks if "promptTokenCount" in block][-1:]
    return next((block[name] for block in reversed(blocks) if block.get(name) is not None), 0)


def expected_usage(case):
    read, written = case["expect"]["input_tokens"], case["expect"]["output_tokens"]
    if case["dialect"] == "anthropic":
        read += last_count("cache_read_input_tokens", case)
        read += last_count("cache_creation_input_tokens", case)
    if case["dialect"] == "gemini":
        if extra := last_count("toolUsePromptTokenCount", case):
            read += extra
        if thoughts := last_count("thoughtsTokenCount", case):
            written = (written or 0) + thoughts
    return read, written


def check_success(case, result, seen):
    expect, message = case["expect"], result.messages[1]
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    assert (message.text, calls) == (expect["text"], expect["tool_calls"])
    first = of_type("model.response", seen)[0]
    assert (first.usage.input_tokens, first.usage.output_tokens) == expected_usage(case)
    if case["stream"]:
        early = seen[: seen.index(first)]
        assert "".join(event.text for event in of_type("text.delta", early)) == message.text
        assert "".join(e.text for e in of_type("reasoning.delta", early)) == message.reasoning


def check_failure(case, error):
    expect = case["expect"]
    assert error.code == expected_error(expect)
    if "error" in expect:
        assert (error.retryable, error.retry_after) == (
            expect["retryable"],
            expect["retry_after_s"],
        )
        assert error.details["status"] == case["status"]
        assert error.hint


@pytest.mark.parametrize("name", FILES)
def test_every_recording_reads_right(client, serve, data, name):
    script = []
    server = serve(lambda request: script.pop(0), repeat=True)
    cases = load(data, name)
    agents = {
        factory: client.agent(model=server.model(factory), max_retries=0)
        for factory in set(map(factory_for, cases))
    }
    wrong = {}
    for case in cases:
        response, seen = replay(case, case["id"] + client.kind), []
        fails = expected_error(case["expect"])
        script[:] = [response, response if fails else "Done"]
        try:
            try:
                result = ask(agents[factory_for(case)], case["stream"], on_event=seen.append)
            except AgentError as error:
                check_failure(case, error)
            else:
                assert not fails
                check_success(case, result, seen)
        except AssertionError as mismatch:
            wrong[case["id"]] = str(mismatch)[:300]
    assert len(cases) > 100
    assert wrong == {}


def test_second_requests_carry_what_the_accepted_ones_echoed(client, serve, data):
    trips = load(data, "roundtrip")
    for trip in trips:
        first = trip["first_response"]
        server = serve(replay(first, trip["id"]), "Done")
        names = {call["name"] for call in first["expect"]["tool_calls"]}
        tools = [Tool.from_schema(n, "A tool.", {"type": "object"}, lambda _: "42") for n in names]
        model_id = trip["first_request"].get("model") or "gemini-3-flash"
        model = server.model(factory_for(trip), model_id=model_id)
        assert ask(client.agent(model=model, tools=tools), trip["stream"]).output == "Done"

        ours = server.requests[1].json
        for field in {*trip["echoes"], "phase"} - {"previous_response_id"}:
            # The accepted request may also echo turns from before the recorded reply.
            earlier = values_of(field, trip["first_request"])
            echoed = [v for v in values_of(field, trip["second_request"]) if v not in earlier]
            if field == "thoughtSignature":  # Google's SDK sends it back in URL-safe base64
                echoed = [text.replace("-", "+").replace("_", "/") for text in echoed]
                echoed = [text.replace("/REDACTED/", "_REDACTED_") for text in echoed]
            assert values_of(field, ours) == echoed, (trip["id"], field)
        assert "previous_response_id" not in ours  # we send the conversation itself
        assert json.dumps(ours).count('"42"') == len(first["expect"]["tool_calls"])
        check_request(server.requests[1], echoed_from=first["body"])
    assert len(trips) == 40
