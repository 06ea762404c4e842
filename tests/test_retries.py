import time
from email.utils import formatdate

import pytest

from support import ask, of_type
from surefoot import errors, tool
from surefoot.testing import ScriptedModel, call, hang, http_error, reply, skip_backoff


def failure_of(agent, **options):
    with pytest.raises(errors.AgentError) as caught:
        agent.run("Hello", **options)
    return caught.value


@pytest.fixture(autouse=True)
def no_waiting():
    with skip_backoff():
        yield


def test_two_retries_replay_the_request_then_the_last_error_is_raised(client, serve, dialect):
    server = serve(http_error(500), http_error(429), http_error(503), "Never")
    error = failure_of(client.agent(model=server.model(dialect)))
    assert type(error) is errors.OverloadedError
    codes = [attempt.error.code for attempt in error.attempts]
    assert codes == ["provider_error", "rate_limit_error", "overloaded"]
    assert [request.body for request in server.requests] == [server.requests[0].body] * 3


@pytest.mark.parametrize(("on_run", "requests"), [({}, 5), ({"max_retries": 0}, 1)])
def test_a_run_overrides_the_agents_max_retries(client, serve, on_run, requests):
    server = serve(http_error(500), repeat=True)
    failure_of(client.agent(model=server.model(), max_retries=4), **on_run)
    assert len(server.requests) == requests


def test_each_model_call_has_its_own_retries_and_tools_are_not_repeated(client, serve):
    sent = []

    def send() -> None:
        """Send the mail."""
        sent.append("mail")

    broken = [http_error(500)] * 2
    server = serve(*broken, call("send"), *broken, "Sent")
    assert client.agent(model=server.model(), tools=[send]).run("Send it").output == "Sent"
    assert sent == ["mail"]


def test_a_tool_that_raises_a_retryable_error_is_not_retried(client):
    tries = []

    @tool(effect="read")
    def fetch() -> None:
        """Fetch a page."""
        tries.append(1)
        raise errors.ModuleError.rate_limit_error(0)

    client.agent(model=ScriptedModel(call("fetch"), "Later"), tools=[fetch]).run("Fetch")
    assert tries == [1]


def test_waits_are_random_below_a_doubling_ceiling(client):
    model, events = ScriptedModel(lambda _: errors.OverloadedError(), repeat=True), []
    agent = client.agent(model=model, max_retries=4, retry_delay=1, max_retry_delay=5)
    for _ in range(50):
        failure_of(agent, on_event=events.append)
    for attempt, ceiling in enumerate([1, 2, 4, 5], start=1):
        waits = [each.delay for each in of_type("model.retry", events) if each.attempt == attempt]
        assert 0 <= min(waits) < ceiling / 2 < max(waits) < ceiling


def test_thousands_of_retries_do_not_overflow_the_wait(client):
    model = ScriptedModel(*(errors.OverloadedError() for _ in range(1100)), "Done")
    assert client.agent(model=model, max_retries=1100).run("Hello").output == "Done"


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        (lambda: {"retry-after": "2.5"}, 2.5, 3.5),
        (lambda: {"retry-after-ms": "4000"}, 4, 5),
        (lambda: {"retry-after": formatdate(time.time() + 8, usegmt=True)}, 3, 9),
        (lambda: {"retry-after": "soon"}, 0, 0.25),
        (lambda: {"retry-after": "-5"}, 0, 0.25),
        (lambda: {"retry-after": "nan"}, 0, 0.25),
    ],
    ids=["seconds", "milliseconds", "date", "words", "negative", "nan"],
)
def test_retry_after_is_a_floor(client, serve, headers, least, most):
    server, events = serve(http_error(429, headers=headers()), "Done"), []
    client.agent(model=server.model()).run("Hello", on_event=events.append)
    [retry] = of_type("model.retry", events)
    assert least <= retry.delay <= most


def test_a_wait_past_the_deadline_fails_that_model_at_once(client, serve):
    primary = serve(http_error(429, retry_after=9), repeat=True)
    agent = client.agent(model=primary.model(), timeout=8)
    error = failure_of(agent)
    assert (error.code, error.retry_after, len(primary.requests)) == ("rate_limit_error", 9, 1)
    assert agent.run("Hello", fallbacks=[serve("Backup").model()]).output == "Backup"


def test_retry_on_replaces_the_flag(client, serve):
    server = serve(http_error(400), http_error(503), "Never")
    agent = client.agent(model=server.model(), retry_on=lambda e: e.code == "invalid_request")
    assert failure_of(agent).code == "overloaded"
    assert len(server.requests) == 2


@pytest.mark.parametrize("option", ["retry_on", "fallback_on"])
def test_a_predicate_that_raises_still_ends_in_an_agent_error(client, serve, option):
    model = serve(http_error(500), repeat=True).model()
    agent = client.agent(model=model, fallbacks=[model], **{option: lambda error: 1 / 0})
    assert failure_of(agent).side_effect_state == "not_started"


def test_after_a_write_the_error_is_not_retryable_but_attempts_still_are(client, serve):
    def pay() -> str:
        """Send money."""
        return "paid"

    flags, server = [], serve(call("pay"), *[http_error(503)] * 3)
    agent = client.agent(
        model=server.model(), tools=[pay], retry_on=lambda e: flags.append(e.retryable) or True
    )
    error = failure_of(agent)
    assert (error.retryable, error.side_effect_state, error.resumable) == (False, "completed", True)
    assert set(flags) == {True}
    assert [attempt.error.retryable for attempt in error.attempts] == [True] * 3


def test_an_attempt_past_model_timeout_is_retried(client, serve, streamed):
    server = serve(hang(keep_alive=0.02), "Done")
    assert ask(client.agent(model=server.model(), model_timeout=1), streamed).output == "Done"
    assert server.requests[0].closed.wait(5)


def test_model_timeout_is_not_the_runs_deadline(client):
    agent = client.agent(model=ScriptedModel(hang()), model_timeout=0.05, max_retries=0)
    error = failure_of(agent)
    assert (error.code, error.side_effect_state) == ("timeout_error", "not_started")


def test_an_empty_reply_is_asked_for_once_more(client, serve, dialect, streamed):
    assert ask(client.agent(model=serve("", "Done").model(dialect)), streamed).output == "Done"
    server = serve("", repeat=True)
    with pytest.raises(errors.ProviderError):
        ask(client.agent(model=server.model(dialect)), streamed)
    assert len(server.requests) == 2


def test_fallbacks_are_tried_in_order_once_each_model_is_spent(client, serve):
    first, second = serve(http_error(503), repeat=True), serve(http_error(401))
    third, fourth = serve(http_error(500), "Third"), serve("Never")
    fallbacks = [second.model("anthropic"), third.model("google", model_id="c"), fourth.model()]
    result = client.agent(model=first.model(), fallbacks=fallbacks).run("Hello")
    assert (result.output, result.steps[0].model_id) == ("Third", "c")
    assert [len(each.requests) for each in (first, second, third, fourth)] == [3, 1, 2, 0]


def test_the_last_providers_own_error_is_raised_with_every_attempt(client, serve):
    primary = serve(http_error(503), repeat=True).model(model_id="a")
    backup = serve(http_error(401, headers={"x-request-id": "req_7"})).model(model_id="b")
    error = failure_of(client.agent(model=primary, fallbacks=[backup]))
    assert type(error) is errors.AuthenticationError
    assert (error.details["status"], error.details["request_id"]) == (401, "req_7")
    assert [attempt.model_id for attempt in error.attempts] == ["a", "a", "a", "b"]


def test_each_turn_starts_at_the_primary(client):
    def ping() -> str:
        """Check the line."""
        return "pong"

    primary = ScriptedModel(errors.QuotaExceededError(), "Back", model_id="primary")
    backup = ScriptedModel(call("ping"), model_id="backup")
    result = client.agent(model=primary, fallbacks=[backup], tools=[ping]).run("Hello")
    assert [step.model_id for step in result.steps] == ["backup", "primary"]


def test_fallback_on_can_keep_a_failure_from_the_next_vendor(client):
    primary = ScriptedModel(reply(finish="filtered"), errors.QuotaExceededError())
    agent = client.agent(
        model=primary,
        fallbacks=[ScriptedModel("Backup")],
        fallback_on=lambda error: error.code != "content_filtered",
    )
    assert failure_of(agent).code == "content_filtered"
    assert agent.run("Hello").output == "Backup"


def test_the_deadline_neither_retries_nor_falls_back(client):
    primary, backup = ScriptedModel(hang(), "Never"), ScriptedModel("Never")
    agent = client.agent(model=primary, fallbacks=[backup], retry_on=lambda error: True)
    assert failure_of(agent, timeout=0.2).code == "deadline_exceeded"
    assert len(primary.requests) <= 1
    assert backup.requests == []


@pytest.mark.parametrize(
    "option",
    [
        {"max_retries": -1},
        {"max_retries": 1.5},
        {"retry_delay": float("nan")},
        {"max_retry_delay": "10"},
        {"retry_on": ["overloaded"]},
        {"fallback_on": True},
        {"fallbacks": [42]},
        {"timeout": -1},
        {"model_timeout": 0},
    ],
    ids=str,
)
def test_a_bad_option_is_named_at_construction(client, option):
    with pytest.raises(errors.ConfigurationError, match=next(iter(option))):
        client.agent(model=ScriptedModel(), **option)
