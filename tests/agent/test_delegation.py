"""An agent as a tool shares its parent's limits, and its effects are the parent's."""

import pytest
from bank import Bank, outage, stops, told
from forked import Child, die

import surefoot
from support import Client, ask, eventually, in_thread, of_type
from surefoot import CancelToken, RequireApproval, tool
from surefoot.testing import ScriptedModel, call, hang

ASK = call("clerk", request="Do it")


@pytest.fixture(params=["Agent", "AsyncAgent"])
def delegate(request):
    """Makes an agent of each kind into a tool, so that kinds are mixed too."""

    def make(*script, name="clerk", **options):
        kind = getattr(surefoot, request.param)
        return kind(name=name, model=ScriptedModel(*script), **options).as_tool()

    return make


def test_the_parent_gets_the_answer_effects_usage_and_events(client, delegate, streamed):
    bank, events = Bank(), []
    clerk = delegate(call("pay", amount=1), "Paid", tools=bank.tools)
    agent = client.agent(model=ScriptedModel(ASK, "Done"), tools=[clerk], on_event=events.append)
    result = ask(agent, streamed, principal="ann", deps="db")

    assert (told(result.messages), result.side_effect_state) == (["Paid"], "completed")
    assert result.usage.total_tokens == 60
    assert (bank.contexts[0].principal, bank.contexts[0].deps) == ("ann", "db")
    assert [each.parent_run_id for each in of_type("run.start", events)] == [None, result.run_id]
    assert [each.tool_id for each in of_type("tool.end", events)] == ["pay", "clerk"]


def test_a_delegate_that_wrote_nothing_leaves_the_error_retryable(client, delegate):
    clerk = delegate(call("balance"), "100", tools=Bank().tools)
    agent = client.agent(model=ScriptedModel(ASK, outage()), tools=[clerk])
    error = stops("overloaded", agent.run, "Go")
    assert (error.side_effect_state, error.retryable) == ("not_started", True)


@pytest.mark.parametrize(
    ("script", "options", "code"),
    [
        ([outage()], {}, "overloaded"),
        ([hang()], {"timeout": 0.05}, "deadline_exceeded"),
        ([call("balance")], {"max_tool_calls": 0}, "budget_exceeded"),
    ],
)
def test_its_own_failure_before_any_write_is_told_to_the_model(
    client, delegate, script, options, code
):
    clerk = delegate(*script, tools=Bank().tools, **options)
    result = client.agent(model=ScriptedModel(ASK, "Sorry"), tools=[clerk]).run("Go")
    assert (result.steps[0].tool_results[0].code, result.side_effect_state) == (code, "not_started")


def test_a_failure_after_a_write_stops_the_parent_whose_resume_goes_on(client, store, delegate):
    bank = Bank()
    clerk = delegate(call("pay", amount=1), outage(), "Paid", tools=bank.tools)
    agent = client.agent(model=ScriptedModel(ASK, "Done"), tools=[clerk], store=store)
    error = stops("overloaded", agent.run, "Go")
    assert (error.side_effect_state, error.retryable, error.resumable) == ("completed", False, True)
    result = agent.resume(error.run_id)
    assert (told(result.messages), bank.paid, result.usage.total_tokens) == (["Paid"], [1], 60)


def test_cancelling_the_parent_cancels_the_delegate(client, store, delegate):
    bank, token = Bank(), CancelToken()
    wires = [call("wire", amount=1), call("wire", amount=2)]
    clerk = delegate(wires[0], "Unsure", tools=bank.tools)
    model = ScriptedModel(ASK, wires[1], "Done")
    agent = client.agent(model=model, tools=[clerk, *bank.tools], store=store)
    running = in_thread(stops, "aborted", agent.run, "Go", cancel=token)
    assert bank.wiring.wait(10)
    token.cancel()
    error = running.result(10)
    assert error.side_effect_state == "unknown"
    eventually(lambda: bank.contexts[0].cancel.cancelled)

    answer, refusal = told(agent.resume(error.run_id).messages)
    assert [each.tool_id for each in agent.unresolved()] == ["wire"]
    bank.release.set()
    assert (answer, refusal["code"], bank.paid) == ("Unsure", 6101, [1])


def test_the_deadline_is_shared_and_the_tool_timeout_is_not(client, store, delegate):
    clerk = delegate(hang(), "At last", tools=Bank().tools)
    model = ScriptedModel(ASK, "Done")
    agent = client.agent(model=model, tools=[clerk], store=store, tool_timeout=0.01)
    error = stops("deadline_exceeded", agent.run, "Go", timeout=0.5)
    assert (error.side_effect_state, error.retryable) == ("not_started", True)
    assert told(agent.resume(error.run_id).messages) == ["At last"]


@pytest.mark.parametrize("limit", [{"max_total_tokens": 40}, {"max_tool_calls": 2}])
def test_the_budget_is_shared(client, store, delegate, limit):
    bank = Bank()
    clerk = delegate(call("balance"), call("balance"), "100", tools=[bank.balance])
    agent = client.agent(model=ScriptedModel(ASK, "Done"), tools=[clerk], store=store)
    error = stops("budget_exceeded", agent.run, "Go", **limit)
    assert bank.looks == 1
    result = agent.resume(error.run_id, max_tool_calls=3, max_total_tokens=None)
    assert (result.output, bank.looks) == ("Done", 2)


def test_a_nested_approval_surfaces_in_the_outermost_run(client, store, delegate):
    bank = Bank()
    inner = delegate(call("refund", amount=1), "Refunded", name="teller", tools=bank.tools)
    clerk = delegate(call("teller", request="Refund"), "Relayed", tools=[inner])
    agent = client.agent(model=ScriptedModel(ASK, "Done"), tools=[clerk], store=store)
    error = stops("approval_required", agent.run, "Go", session_id="s")
    [proposal] = agent.pending()
    assert (error.proposals, proposal.run_id) == ([proposal], error.run_id)
    stops("approval_required", agent.run, "Well?", session_id="s")
    stops("approval_required", agent.resume, error.run_id)

    agent.approve(proposal.id, by="dana")
    result = agent.resume(error.run_id)
    assert (result.output, result.side_effect_state, bank.paid) == ("Done", "completed", [1])


def test_delegating_itself_can_need_approval(client, store, delegate):
    bank = Bank()
    agent = client.agent(
        model=ScriptedModel(ASK, "Done"),
        tools=[delegate(call("pay", amount=1), "Paid", tools=bank.tools)],
        store=store,
        policy=lambda action: RequireApproval("Always"),
    )
    error = stops("approval_required", agent.run, "Go")
    agent.approve(error.proposals[0].id, by="dana")
    assert (told(agent.resume(error.run_id).messages), bank.paid) == (["Paid"], [1])


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_delegate_goes_on_after_its_process_was_killed(client, location, delegate, effect):
    ran = []

    @tool(effect=effect)
    def work() -> None:
        ran.append(True)

    def killed():
        clerk = delegate(call("work"), lambda request: die(), tools=[work])
        agent = Client(client.kind).agent(
            model=ScriptedModel(ASK), tools=[clerk], store=location.open()
        )
        agent.run("Go", run_id="r1")

    Child(killed).wait_for_death()
    store = location.open()
    agent = client.agent(
        model=ScriptedModel("Done"), tools=[delegate("Worked", tools=[work])], store=store
    )
    result = eventually(lambda: resumed(agent, "r1"))
    assert (told(result.messages), ran) == (["Worked"], [])
    assert result.side_effect_state == ("completed" if effect == "write" else "not_started")


def resumed(agent, run_id):
    """PostgreSQL takes a moment to notice a death."""
    try:
        return agent.resume(run_id)
    except surefoot.ConflictError as error:
        if error.subject != f'Run "{run_id}"':
            raise
