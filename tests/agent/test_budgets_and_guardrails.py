"""Limits on what a run spends, and on what goes in and out of it."""

import pytest
from bank import Bank, stops, told

from support import ask, of_type
from surefoot import Allow, Block, Replace, Usage
from surefoot.testing import ScriptedModel, call, reply


def test_tokens_add_up_over_resumes_and_turns_do_not(client, store):
    model = ScriptedModel(lambda request: call("balance"), repeat=True)
    options = {"max_turns": 2, "max_total_tokens": 70}
    agent = client.agent(model=model, tools=Bank().tools, store=store, **options)
    run_id = stops("max_turns", agent.run, "Go").run_id
    stops("max_turns", agent.resume, run_id)
    for _ in range(2):
        error = stops("budget_exceeded", agent.resume, run_id)
        assert (error.used, error.resumable, len(model.requests)) == (75, True, 5)


def test_a_reply_whose_calls_do_not_all_fit_runs_none(client, store):
    bank = Bank()
    more = [call("pay", amount=2), call("refund", amount=3)]
    model = ScriptedModel(call("pay", amount=1), more, "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store, max_tool_calls=3)
    error = stops("budget_exceeded", agent.run, "Go", max_tool_calls=2)
    assert (error.option, error.used, bank.paid) == ("max_tool_calls", 1, [1])

    stops("budget_exceeded", agent.resume, error.run_id)
    [proposal] = stops("approval_required", agent.resume, error.run_id, max_tool_calls=3).proposals
    agent.approve(proposal.id, by="dana")
    agent.resume(error.run_id)  # the calls that waited are counted once
    assert bank.paid == [1, 2, 3]


def test_a_provider_that_reports_no_usage_is_not_free(client):
    model = ScriptedModel(reply("word " * 100, call("balance"), usage=Usage()), repeat=True)
    agent = client.agent(model=model, tools=Bank().tools, max_total_tokens=300)
    assert stops("budget_exceeded", agent.run, "Go").run.usage.total_tokens is None


def test_long_tool_output_is_cut_for_the_model_only(client):
    def dump() -> str:
        return "x" * 500

    agent = client.agent(model=ScriptedModel(call("dump"), "Done"), tools=[dump])
    result = agent.run("Go", max_tool_output=100)
    assert told(result.messages) == ["x" * 100 + "\n[cut here: 400 more characters were left out]"]
    assert result.steps[0].tool_results[0].result == "x" * 500


def hide_pin(text):
    return Replace(text.replace("1234", "****")) if "1234" in text else Allow()


async def no_stars(text):
    return Block("Too many stars") if "*" in text else Allow()


def test_input_is_replaced_before_anyone_sees_it(client, store, streamed):
    model, events = ScriptedModel("Noted"), []
    agent = client.agent(model=model, store=store, input_guardrails=[hide_pin])
    ask(agent, streamed, "PIN 1234", session_id="s", on_event=events.append)
    assert model.requests[0].messages[0].text == agent.read_session("s")[0].text == "PIN ****"
    assert "PIN 1234" not in repr(events)


def test_blocked_input_reaches_neither_model_nor_session(client, streamed):
    agent = client.agent(model=ScriptedModel(), input_guardrails=[hide_pin, no_stars])
    error = stops("guardrail_blocked", ask, agent, streamed, "PIN 1234", session_id="s")
    assert (error.side, error.reason, error.resumable) == ("input", "Too many stars", False)
    assert agent.read_session("s") == []


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize(
    "guardrail", [lambda text: 1 / 0, lambda text: None, lambda text: True, lambda _: Replace(" ")]
)
def test_a_guardrail_that_gives_no_verdict_blocks(client, side, guardrail):
    agent = client.agent(model=ScriptedModel("Hi"), **{f"{side}_guardrails": [guardrail]})
    assert stops("guardrail_blocked", agent.run, "Go").side == side


@pytest.mark.parametrize("restart", [False, True])
def test_a_reader_gets_only_text_that_has_passed(client, serve, dialect, restart):
    first = reply(["Try 12", "34. "], call("balance"), reasoning="It is PIN 1234")
    server = serve(first, reply(["It is 12", "34"]))
    agent = client.agent(
        model=server.model(dialect), tools=Bank().tools, output_guardrails=[hide_pin]
    )
    with agent.stream("PIN?", restart=restart) as stream:
        events = list(stream)
        assert stream.result.output == "It is ****"
    assert [each.text for each in of_type("text.delta", events)] == ["Try ****. ", "It is ****"]
    assert " 1234" not in repr(events) + server.requests[1].body.decode()


def test_blocked_output_is_dropped_with_its_calls(client, store):
    bank, events = Bank(), []
    model = ScriptedModel(call("pay", amount=1), reply("***", call("pay", amount=2)), "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store, output_guardrails=[no_stars])
    error = stops("guardrail_blocked", ask, agent, True, on_event=events.append)
    assert (error.side, error.side_effect_state) == ("output", "completed")
    assert "***" not in repr(events) + repr(error.run.messages)
    assert (agent.resume(error.run_id).output, bank.paid) == ("Done", [1])


def test_checked_text_is_given_once_across_a_stop(client):
    model, events = ScriptedModel(reply("Looking. ", call("balance")), "Done"), []
    options = {"output_guardrails": [hide_pin], "on_event": events.append, "max_turns": 1}
    agent = client.agent(model=model, tools=Bank().tools, **options)
    with agent.resume_stream(stops("max_turns", ask, agent, True).run_id) as stream:
        list(stream)
    assert [each.text for each in of_type("text.delta", events)] == ["Looking. ", "Done"]
