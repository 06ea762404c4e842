"""A conversation goes on at another vendor, or later at the same one."""

import json
from itertools import permutations

import attrs
import pytest
from recorded import values_of
from strict_vendors import VENDORS, Anthropic, Chat, DeepSeek, Gemini, OpenRouter, Responses

from support import ask
from surefoot import Attachment, Message, Tool, ToolCall
from surefoot.testing import http_error, raw

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
LOOK = Tool.from_schema("look_up", "Weather.", SCHEMA, lambda _: "Rain")
OTHER = Tool.from_schema("other", "Something else.", SCHEMA, lambda _: "")
SIGNING = [DeepSeek, OpenRouter, Responses, Anthropic, Gemini]


def model_of(vendor, server, **options):
    return server.model(vendor.factory, **{"model_id": vendor.model_id, **options})


def stored(messages):
    return [Message.from_dict(json.loads(json.dumps(each.to_dict()))) for each in messages]


@pytest.mark.parametrize(("one", "other"), list(permutations(VENDORS, 2)))
def test_a_run_falls_back_to_each_other_vendor_and_returns(client, serve, streamed, one, other):
    home_vendor = one(calls=2)
    down = http_error(401)
    home = serve(home_vendor, down, home_vendor, down)
    away = serve(other(calls=1), repeat=True)
    agent = client.agent(
        model=model_of(one, home),
        fallbacks=[model_of(other, away)],
        tools=[LOOK],
        instructions="Be brief.",
    )
    result = ask(agent, streamed)

    assert result.output == "Done"
    assert [step.model_id for step in result.steps] == [one.model_id, other.model_id] * 2
    assert away.requests[1].body.count(b"Rain") == 3
    for vendor, request in ((one, home.requests[2]), (other, away.requests[1])):
        assert (b"SIGN" in request.body) == (vendor in SIGNING)


@pytest.mark.parametrize("vendor", SIGNING)
def test_reasoning_state_survives_storage(client, serve, streamed, vendor):
    server = serve(vendor(), repeat=True)
    agent = client.agent(model=model_of(vendor, server), tools=[LOOK])
    messages = ask(agent, streamed).messages
    history = stored(messages)

    ask(agent, streamed, "And tomorrow?", history=history)

    assert history == list(messages)
    for number in (0, 1):
        assert f"SIGN{vendor.__name__}{number}".encode() in server.requests[2].body


@pytest.mark.parametrize("vendor", VENDORS)
def test_awkward_history_is_adapted_and_left_unchanged(client, serve, vendor):
    picture = Attachment("image/png", b"png")
    history = [Message("user", "Go")]
    for call_id in ("call_0", "call_0", "a.b:c", "x" * 200):
        calls = (ToolCall(call_id, "7 météo.now"), ToolCall("bad", "look_up", malformed=True))
        history += [
            Message("assistant", " ", tool_calls=calls),
            Message("tool", "", (picture,), call_id=call_id, tool_name="7 météo.now"),
            Message("tool", "No", call_id="bad", tool_name="look_up", is_error=True),
        ]
    history += [Message("assistant", "")]
    before = stored(history)
    server = serve(vendor(calls=0))

    result = client.agent(model=model_of(vendor, server), tools=[LOOK]).run("On", history=history)

    assert result.output == "Done"
    assert history == before
    assert server.requests[0].body.count(picture.base64().encode()) == 4


CHANGES = {
    "trimmed": lambda history: ({}, history[4:]),
    "edited": lambda history: ({}, [Message("user", "Something else"), *history[1:]]),
    "tools": lambda history: ({"tools": [LOOK, OTHER]}, history),
    "instructions": lambda history: ({"instructions": "Be kind."}, history),
}


@pytest.mark.parametrize("change", CHANGES)
def test_bound_thinking_is_left_out_once_its_prefix_changes(client, serve, change):
    vendor = Anthropic()
    server = serve(vendor, repeat=True)
    options = {"model": model_of(vendor, server), "tools": [LOOK]}
    agent = client.agent(**options)
    history = agent.run("Again", history=agent.run("Oslo?").messages).messages
    changed, history = CHANGES[change](list(history))
    vendor.calls = 1

    client.agent(**options | changed).run("More", history=history)

    assert values_of("signature", server.requests[-2].json) == []
    assert len(values_of("signature", server.requests[-1].json)) == 1  # made after the change


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_run_that_trims_its_own_history_stays_valid(client, serve, vendor):
    server = serve(vendor(calls=5), repeat=True)
    agent = client.agent(model=model_of(vendor, server), tools=[LOOK], max_history_messages=5)
    assert agent.run("Oslo?").output == "Done"
    assert server.requests[-1].body.count(b"Rain") == 2


def test_older_claude_models_keep_their_thinking_whatever_changes(client, serve):
    server = serve(Anthropic(), "Done", "Done")
    model = server.model("anthropic", model_id="claude-sonnet-4-5-20250929")
    history = client.agent(model=model, tools=[LOOK]).run("Oslo?").messages

    client.agent(model=model, tools=[OTHER]).run("More", history=history)

    assert len(values_of("signature", server.requests[-1].json)) == 1


@pytest.mark.parametrize("vendor", [Responses, Anthropic, Gemini])
def test_an_edited_reply_is_sent_as_edited(client, serve, vendor):
    server = serve(vendor(calls=0), repeat=True)
    agent = client.agent(model=model_of(vendor, server))
    question, answer = agent.run("Hello").messages

    agent.run("More", history=[question, attrs.evolve(answer, text="Censored")])

    assert b"Censored" in server.requests[1].body
    assert b"Done" not in server.requests[1].body


def test_vendors_behind_one_dialect_do_not_get_each_others_state(client, serve):
    def second_request(first_vendor, factory, model_id, *, same_server):
        first = serve(first_vendor(calls=0), "Done")
        model = first.model(factory, model_id=first_vendor.model_id)
        history = client.agent(model=model).run("Hi").messages
        second = first if same_server else serve("Done")
        client.agent(model=second.model(factory, model_id=model_id)).run("On", history=history)
        return second.requests[-1].body

    assert b"SIGN" in second_request(OpenRouter, "openrouter", "google/other", same_server=True)
    assert b"SIGN" not in second_request(OpenRouter, "openrouter", "openai/gpt", same_server=True)
    same_model = ("openai_compatible", DeepSeek.model_id)
    assert b"SIGN" in second_request(DeepSeek, *same_model, same_server=True)
    assert b"SIGN" not in second_request(DeepSeek, *same_model, same_server=False)


def test_reasoning_that_needs_storage_is_not_sent_back(client, serve):
    call = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "look_up"}
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, {**call, "arguments": "{}"}]
    server = serve(raw({"status": "completed", "output": output}), Responses(calls=0))

    assert client.agent(model=server.model("openai"), tools=[LOOK]).run("Hi").output == "Done"
    assert values_of("id", server.requests[1].json) == []


def test_a_repaired_call_id_is_used_for_call_and_result(client, serve):
    call = {"type": "tool_use", "id": "same", "name": "look_up", "input": {}}
    blocks = [{"type": "thinking", "thinking": "", "signature": "s"}, call, call]
    server = serve(raw({"content": blocks, "stop_reason": "tool_use"}), "Done")

    client.agent(model=server.model("anthropic"), tools=[LOOK]).run("Hi")

    sent = server.requests[1].json["messages"]
    assert values_of("signature", sent) == ["s"]
    assert values_of("id", sent) == values_of("tool_use_id", sent)
    assert len(set(values_of("id", sent))) == 2


def test_a_signature_on_a_chat_call_goes_back_with_that_call(client, serve):
    extra = {"google": {"thought_signature": "s"}}
    call = {"id": "a", "function": {"name": "look_up", "arguments": "{}"}}
    message = {"tool_calls": [call, {**call, "id": "b", "extra_content": extra}]}
    server = serve(raw({"choices": [{"message": message}]}), "Done")

    client.agent(model=model_of(Chat, server), tools=[LOOK]).run("Hi")

    calls = server.requests[1].json["messages"][1]["tool_calls"]
    assert [each.get("extra_content") for each in calls] == [None, extra]
