"""Twenty ways a run goes wrong, on both clients, over real sockets, under default settings."""

import asyncio
import copy
import logging
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ask, every_view, in_thread, of_type
from surefoot import Agent, AsyncAgent, CancelToken, errors, tool
from surefoot.errors import AgentError, ErrorCode
from surefoot.messages import ToolCall
from surefoot.testing import (
    call,
    cut,
    drop,
    hang,
    http_error,
    raw,
    reply,
    skip_backoff,
    stream_error,
)

PLAIN_KEY = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"


@tool(effect="read")
def double(number: int) -> int:
    """Twice the number."""
    return 2 * number


def echo(request):
    return request.json["messages"][-1]["content"]


def test_01_retry_after_is_waited_and_the_same_bytes_are_replayed(client, serve):
    server = serve(http_error(429, retry_after=1), "Done")
    assert client.agent(model=server.model()).run("Hello").output == "Done"
    first, second = server.requests
    assert second.time - first.time >= 1
    assert second.body == first.body


def test_02_a_long_retry_after_fails_at_once(client, serve, dialect):
    server = serve(http_error(429, retry_after=100), "Never")
    started = time.monotonic()
    with pytest.raises(errors.RateLimitError) as caught:
        client.agent(model=server.model(dialect)).run("Hello")
    assert time.monotonic() - started < 8
    assert (caught.value.retry_after, caught.value.retryable) == (100, True)
    assert len(server.requests) == 1


def test_03_a_spent_quota_is_not_retried_and_the_fallback_serves(client, serve):
    primary = serve(http_error(429, code="insufficient_quota"), repeat=True)
    with pytest.raises(errors.QuotaExceededError) as caught:
        client.agent(model=primary.model()).run("Hello")
    assert not caught.value.retryable
    assert len(primary.requests) == 1

    agent = client.agent(model=primary.model(), fallbacks=[serve("Backup").model()])
    assert agent.run("Hello").output == "Backup"
    assert len(primary.requests) == 2


@pytest.mark.parametrize("ending", ["", "\n"], ids=["plain", "newline"])
def test_04_an_echoed_key_shows_nowhere(client, serve, dialect, streamed, ending, caplog):
    caplog.set_level(logging.DEBUG, "surefoot")
    server, events = serve(http_error(401, f"Incorrect key {PLAIN_KEY} given")), []
    model = server.model(dialect, api_key=PLAIN_KEY + ending)
    with pytest.raises(errors.AuthenticationError) as caught:
        ask(client.agent(model=model), streamed, on_event=events.append)
    assert any(value.endswith(PLAIN_KEY) for value in server.requests[0].headers.values())
    assert "Incorrect key [redacted] given" in str(caught.value)
    assert PLAIN_KEY not in every_view(caught.value) + repr(events) + repr(model) + caplog.text


def test_05_a_dropped_connection_recovers(client, serve, dialect, streamed):
    server = serve(drop(), "Recovered")
    assert ask(client.agent(model=server.model(dialect)), streamed).output == "Recovered"
    assert [request.connection for request in server.requests] == [1, 2]


def test_06_a_stream_that_closes_before_its_closing_signal_is_an_error(client, serve, dialect):
    agent = client.agent(model=serve(cut("Half an ans"), "Never").model(dialect))
    with pytest.raises(errors.IncompleteStreamError):
        ask(agent, streamed=True)


def test_07_an_error_event_is_typed_and_text_is_never_doubled(client, serve, dialect):
    server, seen = serve(stream_error("One two"), "One two three"), []
    agent = client.agent(model=server.model(dialect))
    with pytest.raises(errors.OverloadedError), agent.stream("Count") as stream:
        for text in stream.text():
            seen.append(text)
    assert "".join(seen) == "One two"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("response", "code"),
    [
        (raw({"error": {"code": 402, "message": "Insufficient credits"}}), "quota_exceeded"),
        (raw({"error": {"code": 500, "message": "Upstream broke"}}), "provider_error"),
        (raw("<html>Sign in</html>", headers={"content-type": "text/html"}), "provider_error"),
        (raw({"id": "1", "choices": []}), "provider_error"),
        (raw(""), "provider_error"),
    ],
    ids=["08_refusal", "08_failure", "09_html", "10_no_choices", "10_nothing"],
)
def test_08_to_10_a_200_without_an_answer_is_a_typed_error(client, serve, streamed, response, code):
    agent = client.agent(model=serve(response, repeat=True).model())
    with skip_backoff(), pytest.raises(type(AgentError.from_dict({"code": code}))) as caught:
        ask(agent, streamed)
    assert caught.value.retryable == (code == "provider_error")
    assert caught.value.details["status"] == 200


def test_11_a_tool_call_cut_by_the_token_cap_never_runs(client, serve, dialect, streamed):
    paid = []

    def pay(amount: int) -> None:
        """Send money."""
        paid.append(amount)

    server = serve(reply(calls=call("pay", amount=10), finish="length"), "Never")
    with pytest.raises(errors.OutputTruncatedError) as caught:
        ask(client.agent(model=server.model(dialect), tools=[pay]), streamed)
    assert (paid, caught.value.side_effect_state) == ([], "not_started")


def test_12_a_crash_does_not_end_the_run_and_its_text_stays_from_the_model(client, serve, dialect):
    def look_up() -> str:
        """Read the database."""
        raise LookupError("table payroll_2027 is locked")

    server = serve(call("look_up"), "I could not look it up")
    result = client.agent(model=server.model(dialect), tools=[look_up]).run("Hello")
    assert result.output == "I could not look it up"
    assert b"LookupError" in server.requests[1].body
    assert b"payroll_2027" not in server.requests[1].body


def test_13_the_deadline_fires_against_endless_keep_alives(client, serve, streamed):
    server = serve(hang(keep_alive=0.02))
    agent = client.agent(model=server.model())
    started = time.monotonic()
    with pytest.raises(errors.DeadlineExceededError):
        ask(agent, streamed, timeout=0.6)
    assert 0.6 <= time.monotonic() - started < 3
    assert server.wait_for_request().closed.wait(5)


@pytest.mark.parametrize("waiting_in", ["model.request", "model.retry"])
def test_14_cancelling_from_another_thread_never_falls_back(client, serve, waiting_in):
    primary = serve(hang() if waiting_in == "model.request" else http_error(503, retry_after=9))
    backup, token, reached = serve("Never"), CancelToken(), threading.Event()
    agent = client.agent(
        model=primary.model(),
        fallbacks=[backup.model()],
        on_event=lambda event: event.type == waiting_in and reached.set(),
    )
    run = in_thread(agent.run, "Hello", cancel=token)
    request = primary.wait_for_request()
    assert reached.wait(10)
    token.cancel()
    assert isinstance(run.exception(3), errors.AbortError)
    assert waiting_in == "model.retry" or request.closed.wait(5)
    assert (len(primary.requests), backup.requests) == (1, [])


def test_15_the_blocking_client_works_inside_a_running_loop(serve, streamed):
    async def triple(number: int) -> int:
        """Three times the number."""
        await asyncio.sleep(0)
        return 3 * number

    server = serve([call("double", number=2), call("triple", number=3)], echo)

    async def notebook_cell():
        with Agent(model=server.model(), tools=[double, triple]) as agent:
            return ask(agent, streamed)

    assert asyncio.run(notebook_cell()).output == "9"


def test_16_one_agent_serves_eight_threads(client, serve, streamed):
    everyone = threading.Barrier(8)

    def answer(request):
        last = request.json["messages"][-1]
        everyone.wait(30)  # so all eight really are in flight together
        return (
            echo(request) if last["role"] == "tool" else call("double", number=int(echo(request)))
        )

    agent = client.agent(model=serve(answer, repeat=True).model(), tools=[double])
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda number: ask(agent, streamed, str(number)), range(24))
        assert [result.output for result in results] == [str(2 * n) for n in range(24)]


def test_16_one_agent_serves_two_event_loops_in_turn(serve):
    server = serve(echo, repeat=True)
    agent = AsyncAgent(model=server.model())
    assert [asyncio.run(agent.run(word)).output for word in ("one", "two")] == ["one", "two"]
    assert all(request.closed.wait(5) for request in server.requests)


@pytest.mark.parametrize("code", ErrorCode, ids=str)
def test_17_every_error_class_pickles(code):
    error = errors.base.class_for(code)("It broke", hint="Mend it.", retry_after=2.5)
    for twin in (pickle.loads(pickle.dumps(error)), copy.deepcopy(error)):
        assert (type(twin), str(twin), twin.to_dict()) == (type(error), str(error), error.to_dict())


FAILURES = {
    "400": (http_error(400), "invalid_request", False),
    "401": (http_error(401), "authentication_error", False),
    "403": (http_error(403), "model_access_denied", False),
    "404": (http_error(404), "model_not_found", False),
    "408": (http_error(408), "provider_error", True),
    "409": (http_error(409), "provider_error", True),
    "429": (http_error(429), "rate_limit_error", True),
    "500": (http_error(500), "provider_error", True),
    "503": (http_error(503), "overloaded", True),
    "proxy page": (raw("<h1>Bad gateway</h1>", status=502), "provider_error", True),
    "dropped": (drop(), "network_error", True),
    "binary": (raw(b"\xff\xfe\x00\x80"), "provider_error", True),
    "wrong shape": (raw({"choices": [{"message": 7}]}), "provider_error", True),
    "null": (raw("null"), "provider_error", True),
    "deep": (raw("[" * 100_000), "provider_error", True),
    "not gzip": (raw("plain", headers={"content-encoding": "gzip"}), "network_error", True),
    "filtered": (reply("No", finish="filtered"), "content_filtered", False),
    "empty": (reply(""), "provider_error", True),
    "endless calls": (call("double", number=1), "max_turns", False),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_18_every_failure_has_a_code_and_a_retryable_flag(client, serve, failure):
    step, code, retryable = FAILURES[failure]
    agent = client.agent(model=serve(step, repeat=True).model(), tools=[double])
    with skip_backoff(), pytest.raises(AgentError) as caught:
        agent.run("Hello")
    error = caught.value
    assert (error.code, error.retryable, error.side_effect_state) == (
        code,
        retryable,
        "not_started",
    )
    assert pickle.loads(pickle.dumps(error)).to_dict() == error.to_dict()


def test_18_a_refused_connection_names_the_address(client, serve):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with skip_backoff(), pytest.raises(errors.NetworkError, match=url) as caught:
            client.agent(model=serve().model(base_url=url)).run("Hello")
    assert (caught.value.retryable, caught.value.side_effect_state) == (True, "not_started")


def test_19_duplicate_and_empty_call_ids_are_repaired(client, serve, streamed):
    ids = ["same", "same", "", ""]
    calls = [ToolCall(given, "double", {"number": n}) for n, given in enumerate(ids)]
    server = serve(calls, ToolCall("same", "double", {"number": 4}), "Done")
    ask(client.agent(model=server.model(), tools=[double]), streamed)
    sent = server.requests[2].json["messages"]
    asked = [each["id"] for message in sent for each in message.get("tool_calls", [])]
    answers = {m["tool_call_id"]: m["content"] for m in sent if m["role"] == "tool"}
    assert all(asked)
    assert [answers[each] for each in asked] == ["0", "2", "4", "6", "8"]


def test_20_a_write_that_timed_out_is_unknown_and_is_not_run_again(client, serve):
    started, release, events = [], threading.Event(), []

    @tool(timeout=0.3)
    def pay(amount: int) -> str:
        """Send money."""
        started.append(amount)
        release.wait(30)
        return "paid"

    server = serve(call("pay", amount=10), call("pay", amount=10), call("pay", amount=9), "Unsure")
    try:
        client.agent(model=server.model(), tools=[pay]).run("Pay", on_event=events.append)
    finally:
        release.set()
    first, *again = of_type("tool.end", events)
    assert started == [10]
    assert (first.status, first.side_effect_state) == ("timed_out", "unknown")
    assert [event.error.code for event in again] == ["outcome_unknown"] * 2
    assert "unknown" in server.requests[1].json["messages"][-1]["content"]
