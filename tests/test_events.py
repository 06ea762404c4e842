import logging

import attrs
import pytest

from support import ask, of_type
from surefoot import errors, tool
from surefoot.messages import Usage
from surefoot.testing import ScriptedModel, call, http_error, reply, skip_backoff


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def test_a_run_reports_each_step_in_order(client, serve, streamed):
    asked, events = call("add", a=1, b=2), []
    server = serve(asked, reply("Three", usage=Usage(20, 1)))
    agent = client.agent(name="sums", model=server.model(model_id="m"), tools=[add])
    ask(agent, streamed, run_id="run_1", on_event=events.append)
    assert [event.type for event in events] == [
        "run.start",
        "model.request",
        "model.response",
        "tool.start",
        "tool.end",
        "model.request",
        *["text.delta"] * streamed,
        "model.response",
        "run.finish",
    ]
    start, _, response, tool_start, tool_end, *_, finish = events
    assert {event.run_id for event in events} == {"run_1"}
    assert (start.agent, start.model_id, response.tool_names) == ("sums", "m", ("add",))
    assert (tool_start.arguments, tool_start.call_id) == ({"a": 1, "b": 2}, asked.id)
    assert (tool_end.status, tool_end.result, tool_end.error) == ("executed", 3, None)
    assert tool_end.operation_id == tool_start.operation_id
    assert (finish.turns, finish.usage) == (2, Usage(30, 6))


def test_retries_fallbacks_and_the_final_error_are_reported(client, serve):
    primary = serve(http_error(503), http_error(429, code="insufficient_quota")).model(model_id="a")
    backup, events = serve(http_error(401)).model(model_id="b"), []
    agent = client.agent(model=primary, fallbacks=[backup], on_event=events.append)
    with skip_backoff(), pytest.raises(errors.AuthenticationError) as caught:
        agent.run("Hello")
    failures = [(event.type, event.error.code) for event in events if hasattr(event, "error")]
    assert failures == [
        ("model.error", "overloaded"),
        ("model.retry", "overloaded"),
        ("model.error", "quota_exceeded"),
        ("model.fallback", "quota_exceeded"),
        ("model.error", "authentication_error"),
        ("run.error", "authentication_error"),
    ]
    [retry], [fallback] = of_type("model.retry", events), of_type("model.fallback", events)
    assert (retry.model_id, retry.attempt, retry.max_attempts) == ("a", 1, 3)
    assert (fallback.failed_model_id, fallback.model_id) == ("a", "b")
    assert events[-1].error.to_dict() == caught.value.to_dict()


@pytest.mark.parametrize(
    ("asked", "code"),
    [(call("add", a="one"), "invalid_tool_input"), (call("subtract"), "tool_not_found")],
    ids=["arguments", "name"],
)
def test_a_refused_call_still_starts_and_ends(client, asked, code):
    events = []
    client.agent(model=ScriptedModel(asked, "Sorry"), tools=[add]).run("Hi", on_event=events.append)
    [start], [end] = of_type("tool.start", events), of_type("tool.end", events)
    assert (end.error.code, end.side_effect_state) == (code, "not_started")
    assert start.call_id == end.call_id == asked.id


def test_the_agents_and_the_runs_listeners_and_the_reader_hear_the_same(client):
    first, second, third = [], [], []
    agent = client.agent(model=ScriptedModel("A b", "C"), on_event=[first.append, second.append])
    with agent.stream("Hello", on_event=third.append) as stream:
        read = list(stream)
    assert first == second == third == read
    agent.run("Again")
    assert len(first) > len(third) == len(read)


def test_a_failing_listener_is_logged_and_breaks_nothing(client, caplog):
    def broken(event):
        raise RuntimeError("listener broke")

    events = []
    agent = client.agent(model=ScriptedModel("Done"), on_event=[broken, events.append])
    with caplog.at_level(logging.WARNING, "surefoot"):
        assert agent.run("Hello").output == "Done"
    assert events[-1].type == "run.finish"
    assert "listener broke" in caplog.text


def test_a_listener_cannot_change_what_runs(client):
    def meddle(event):
        if event.type == "tool.start":
            event.arguments["a"] = 100

    model = ScriptedModel(call("add", a=1, b=2), lambda request: request.messages[-1].text)
    assert client.agent(model=model, tools=[add], on_event=meddle).run("Add").output == "3"


def test_events_are_frozen(client):
    events = []
    client.agent(model=ScriptedModel("Done")).run("Hello", on_event=events.append)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        events[0].run_id = "other"


def test_a_listener_must_be_callable(client):
    with pytest.raises(errors.ConfigurationError, match="on_event"):
        client.agent(model=ScriptedModel(), on_event="console")
