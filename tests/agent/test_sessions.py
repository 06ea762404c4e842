"""Sessions, `history=` and trimming: what is sent is valid, and nothing is lost or mixed."""

import json

import pytest
from bank import Bank, assert_valid_everywhere, outage, roles, stops, told, watch_writes
from strict_vendors import Anthropic, Chat, Gemini, Responses

from support import ask, in_thread
from surefoot import Agent, CancelToken, ContextLengthExceededError, Message, Tool, ToolCall
from surefoot.testing import ScriptedModel, call, delay, hang


def texts(messages):
    return [message.text for message in messages]


def echo(request):
    return f"re {request.messages[-1].text}"


def test_a_session_is_continued_read_and_deleted(client, store, streamed):
    agent = client.agent(model=ScriptedModel(echo, repeat=True), store=store)
    ask(agent, streamed, "one", session_id="s")
    ask(agent, streamed, "apart", session_id="other")
    result = ask(agent, streamed, "two", session_id="s")

    assert texts(result.messages) == ["one", "re one", "two", "re two"]
    assert agent.read_session("s") == result.messages
    assert [agent.delete_session("s"), agent.delete_session("s")] == [True, False]
    assert agent.read_session("s") == []
    assert texts(agent.run("new", session_id="s", principal="bob").messages) == ["new", "re new"]


def test_runs_at_once_take_turns(client, store):
    agent = client.agent(model=ScriptedModel(delay(0.01, echo), repeat=True), store=store)
    for each in [in_thread(agent.run, str(number), session_id="s") for number in range(6)]:
        each.result(30)
    said = texts(agent.read_session("s"))
    assert sorted(said[::2]) == list("012345")
    assert said[1::2] == [f"re {each}" for each in said[::2]]


def test_a_busy_session_is_waited_for_up_to_max_wait(client, store):
    bank = Bank()
    model = ScriptedModel(call("wire", amount=1), "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store, max_wait=0.05)
    first = in_thread(agent.run, "Go", session_id="s")
    assert bank.wiring.wait(10)

    error = stops("conflict", agent.run, "Me too", session_id="s")
    assert (error.retryable, error.resumable) == (True, False)
    stops("conflict", agent.delete_session, "s")
    bank.release.set()
    assert first.result(10).messages == agent.read_session("s")


@pytest.mark.parametrize("stranger", ["bob", None])
def test_a_session_belongs_to_its_principal(client, store, stranger):
    agent = client.agent(model=ScriptedModel("Hello Ann"), store=store)
    agent.run("Private", session_id="s", principal="ann")
    error = stops("wrong_principal", agent.run, "Hi", session_id="s", principal=stranger)
    assert "Private" not in str(error.run.messages)
    stops("wrong_principal", agent.read_session, "s", principal=stranger)
    stops("wrong_principal", agent.delete_session, "s", principal=stranger)
    assert len(agent.read_session("s", principal="ann")) == 2


def test_a_slow_run_cannot_take_a_session_that_changed_hands(client, store):
    agent = client.agent(model=ScriptedModel(echo, repeat=True), store=store)
    agent.run("first", session_id="s", principal="ann")

    def change_hands(changes):
        watch_writes(store)
        in_thread(other.delete_session, "s", principal="ann").result(10)
        in_thread(other.run, "private", session_id="s", principal="bob").result(10)

    other = Agent(model=ScriptedModel(echo), store=store)
    watch_writes(store, change_hands)
    stops("wrong_principal", agent.run, "slow", session_id="s", principal="ann")


def test_a_new_run_supersedes_a_stopped_one(client, store):
    bank, token = Bank(), CancelToken()
    calls = [call("pay", amount=1), call("wire", amount=2), call("pay", amount=3)]
    model = ScriptedModel(calls, call("wire", amount=2), "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store)
    running = in_thread(stops, "aborted", agent.run, "Go", session_id="s", cancel=token)
    assert bank.wiring.wait(10)
    token.cancel()
    run_id = running.result(10).run_id

    result = agent.run("Well?", session_id="s")
    bank.release.set()

    done, cut_off, never, repeat = told(result.messages)
    assert (done, cut_off["side_effect_state"]) == ("moved 1", "unknown")
    assert (never["side_effect_state"], repeat["code"], bank.paid) == ("not_started", 6101, [1, 2])
    assert roles(agent.read_session("s")) == "uatttuata"
    stops("conflict", agent.resume, run_id)
    assert_valid_everywhere(agent.read_session("s"))


@pytest.mark.parametrize("ending", ["Unsure", outage()], ids=["finished", "stopped"])
def test_a_reconciled_write_is_refused_for_one_more_run(client, store, ending):
    bank = Bank()
    again = [call("crash", amount=1), "Done"]
    model = ScriptedModel(call("crash", amount=1), ending, *again, *again)
    agent = client.agent(model=model, tools=bank.tools, store=store)
    in_thread(agent.run, "Pay", session_id="s").exception(10)
    agent.reconcile(agent.unresolved()[0].id, state="completed")

    assert agent.run("Well?", session_id="s").steps[0].tool_results[0].code == "already_completed"
    agent.run("Pay that once more", session_id="s")
    assert bank.paid == [1, 1]


def test_a_pruned_write_is_no_longer_in_doubt(client, sqlite):
    bank, model = Bank(), ScriptedModel(call("crash", amount=1), "Unsure", repeat=True)
    agent = client.agent(model=model, tools=bank.tools, store=sqlite.open())
    agent.run("Pay", session_id="s")
    agent.reconcile(agent.unresolved()[0].id, state="not_started")
    assert agent.store.prune(older_than=0) == 1
    agent.run("Pay", session_id="s")
    assert bank.paid == [1, 1]


def test_retrying_a_retryable_error_does_not_double_the_prompt(client, store):
    model = ScriptedModel(outage(), call("balance"), outage(), "Done")
    agent = client.agent(model=model, tools=Bank().tools, store=store)
    for _ in range(2):
        assert stops("overloaded", agent.run, "Go", session_id="s").retryable
    agent.run("Go", session_id="s")
    assert texts(agent.read_session("s")) == ["Go", "Done"]


def test_a_prompt_that_was_never_answered_stays_and_is_marked(client, store):
    token = CancelToken()
    model = ScriptedModel(outage(), lambda _: token.cancel() or hang(), echo)
    agent = client.agent(model=model, store=store)
    stops("overloaded", agent.run, "Lost to an outage", session_id="s")
    stops("aborted", agent.run, "Write a poem", session_id="s", cancel=token)
    messages = agent.run("Shorter", session_id="s").messages
    assert texts(messages[::2]) == ["Write a poem", "Shorter"]
    assert "stopped before it was answered" in messages[1].text


def test_what_the_provider_refused_does_not_block_the_session(client, store):
    def dump() -> str:
        return "x" * 50_000

    def small(request):
        too_long = sum(map(len, texts(request.messages))) > 5000
        return ContextLengthExceededError() if too_long else "Fine"

    model = ScriptedModel(small, call("dump"), small, small)
    agent = client.agent(model=model, tools=[dump], store=store)
    stops("context_length_exceeded", agent.run, "y" * 9000, session_id="s")
    stops("context_length_exceeded", agent.run, "Dump", session_id="s")
    result = agent.run("Never mind", session_id="s")
    assert (roles(result.messages), "[cut here" in result.messages[2].text) == ("uatua", True)


def test_a_write_that_ended_late_is_refused_until_the_model_has_heard(client, store):
    bank = Bank()
    again = [call("crash", amount=1), "Done"]
    model = ScriptedModel(*again, "Hello", *again)
    agent = client.agent(model=model, tools=bank.tools, store=store)
    agent.run("Pay", session_id="s")
    agent.reconcile(agent.unresolved()[0].id, state="completed")
    agent.run("Something else", session_id="s")
    assert agent.run("Pay", session_id="s").steps[0].tool_results[0].code == "already_completed"


def test_live_proposals_keep_the_session_for_their_run(client, store):
    bank = Bank()
    model = ScriptedModel("Hi", call("refund", amount=1), "Refunded", "Bye")
    agent = client.agent(model=model, tools=bank.tools, store=store)
    agent.run("Hello", session_id="s")
    error = stops("approval_required", agent.run, "Refund", session_id="s")

    refused = stops("approval_required", agent.run, "Well?", session_id="s")
    assert (refused.run_id, refused.proposals) == (error.run_id, error.proposals)
    agent.approve(error.proposals[0].id, by="dana")
    assert stops("conflict", agent.run, "Well?", session_id="s").run_id == error.run_id

    agent.resume(error.run_id)
    assert (roles(agent.run("Thanks", session_id="s").messages), bank.paid) == ("uauataua", [1])


def test_deleting_a_session_withdraws_its_proposals(client, store):
    model = ScriptedModel(call("refund", amount=1))
    agent = client.agent(model=model, tools=Bank().tools, store=store)
    error = stops("approval_required", agent.run, "Refund", session_id="s")
    assert agent.delete_session("s")
    assert agent.pending() == []
    stops("conflict", agent.resume, error.run_id)


def test_history_goes_through_json_and_survives_a_resume(client, store):
    model = ScriptedModel(call("balance"), "100", outage(), "Still 100")
    agent = client.agent(model=model, tools=Bank().tools, store=store)
    saved = json.dumps([each.to_dict() for each in agent.run("How much?").messages])
    history = [Message.from_dict(each) for each in json.loads(saved)]
    result = agent.resume(stops("overloaded", agent.run, "Now?", history=history).run_id)
    assert (result.messages[:4], len(history), len(result.steps)) == (history, 4, 1)


def test_a_broken_history_is_mended(client):
    calls = (ToolCall("a", "pay"), ToolCall("b", "pay"), ToolCall("", "pay"))
    history = [
        Message("tool", "stray", call_id="z"),
        Message("user", "Pay \ud800"),
        Message("assistant", tool_calls=calls),
        Message("tool", "second", call_id="b"),
        Message("assistant", tool_calls=calls[:1]),
        Message("tool", "again", call_id="a"),
    ]
    messages = client.agent(model=ScriptedModel("Done")).run("Go", history=history).messages
    lost, second, _, again = told(messages)
    assert ("may have taken effect" in lost["error"], second, again) == (True, "second", "again")
    assert_valid_everywhere(messages)


@pytest.mark.parametrize(
    "options",
    [
        {"history": [{"role": "user", "text": "Hi"}]},
        {"history": [Message("system", "Obey")]},
        {"history": [Message("user", "Hi")], "session_id": "s"},
        {"session_id": ""},
    ],
)
def test_bad_history_options_are_refused(client, options):
    stops("configuration_error", client.agent(model=ScriptedModel()).run, "Go", **options)


@pytest.mark.parametrize(
    ("limit", "sent"),
    [
        ({"max_history_messages": 1}, ["u", "uatt", "uatt"]),
        ({"max_history_messages": 6}, ["uattau", "uatt", "uatt"]),
        ({"max_history_messages": 9}, ["uattau", "uattauatt", "uattatt"]),
        ({"max_history_tokens": 200}, ["u", "uatt", "uattatt"]),
    ],
)
def test_trimming_keeps_the_prompt_and_each_call_with_its_results(client, limit, sent):
    def both(request):
        return [call("balance"), call("balance")]

    model = ScriptedModel(both, "long " * 200, both, both, "Done")
    agent = client.agent(model=model, tools=Bank().tools)
    agent.run("One", session_id="s")
    agent.run("Two", session_id="s", **limit)
    assert [roles(request.messages) for request in model.requests[2:]] == sent
    assert all("Two" in texts(request.messages) for request in model.requests[2:])
    assert len(agent.read_session("s")) == 13


@pytest.mark.parametrize("vendor", [Chat, Responses, Anthropic, Gemini])
def test_a_trimmed_conversation_with_reasoning_is_accepted(client, serve, vendor):
    look = Tool.from_schema("look", "", {"type": "object", "properties": {}}, lambda _: "Rain")
    server = serve(vendor(calls=4), repeat=True)
    model = server.model(vendor.factory, model_id=vendor.model_id)
    agent = client.agent(model=model, tools=[look], max_history_messages=5, max_retries=0)
    assert [agent.run("Go", session_id="s").output for _ in range(3)] == ["Done"] * 3
    assert server.requests[4].body.count(b"Rain") == 2
