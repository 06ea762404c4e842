"""A call that needs approval stops the run, and runs once after it has been approved."""

import time

from bank import Bank, outage, resume, stops, told
from forked import Child

from support import Client, ask, in_thread
from surefoot import Allow, CancelToken, Deny, RequireApproval, tool
from surefoot.testing import ScriptedModel, call


def paused(client, store, bank, *calls, **options):
    agent = client.agent(
        model=ScriptedModel(list(calls), "Done"), tools=bank.tools, store=store, **options
    )
    return agent, stops("approval_required", agent.run, "Go", principal="ann")


def test_no_write_of_the_reply_runs_until_all_are_decided(client, store, streamed):
    bank = Bank()
    calls = [call("pay", amount=1), *(call("refund", amount=each) for each in (2, 2, 3))]
    agent = client.agent(model=ScriptedModel(calls, "Done"), tools=bank.tools, store=store)
    error = stops("approval_required", ask, agent, streamed)
    first, twin, last = (each.id for each in error.proposals)
    assert (error.side_effect_state, error.resumable, error.retryable) == (
        *("not_started", True, False),
    )
    assert [each.id for each in agent.pending()] == [first, twin, last]

    agent.approve(first, by="dana")
    agent.reject(twin, by="dana", reason="A duplicate")
    rest = stops("approval_required", resume, agent, streamed, error.run_id)
    assert [each.id for each in rest.proposals] == [each.id for each in agent.pending()] == [last]
    assert bank.paid == []

    agent.approve(last, by="dana")
    result = resume(agent, streamed, error.run_id)
    assert bank.paid == [1, 2, 3]
    assert "A duplicate" in told(result.messages)[2]["error"]
    assert bank.contexts[1].operation_id == first


def test_a_repeated_decision_changes_nothing(client, store):
    bank = Bank()
    agent, error = paused(client, store, bank, call("refund", amount=1), call("refund", amount=2))
    yes, no = (each.id for each in error.proposals)
    agent.approve(yes, by="dana")
    agent.reject(no, by="dana")
    assert (
        agent.reject(yes, by="eve").decided_by == agent.approve(no, by="eve").decided_by == "dana"
    )
    agent.resume(error.run_id)
    assert agent.approve(yes, by="eve").status == "executed"
    assert bank.paid == [1]


def test_an_approval_is_for_one_call_only(client, store):
    bank = Bank()
    model = ScriptedModel(call("refund", amount=1), outage(), call("refund", amount=1))
    agent = client.agent(model=model, tools=bank.tools, store=store)
    error = stops("approval_required", agent.run, "Go")
    agent.approve(error.proposals[0].id, by="dana")
    stops("overloaded", agent.resume, error.run_id)
    again = stops("approval_required", agent.resume, error.run_id)
    assert again.proposals[0].id != error.proposals[0].id
    assert (bank.paid, again.side_effect_state) == ([1], "completed")


def test_a_cancelled_resume_keeps_the_approval(client, store):
    bank, token = Bank(), CancelToken()
    agent, error = paused(client, store, bank, call("refund", amount=1))
    agent.approve(error.proposals[0].id, by="dana")

    def cancel(event):
        if event.type == "tool.start":
            token.cancel()

    stopped = stops("aborted", agent.resume, error.run_id, cancel=token, on_event=cancel)
    assert (stopped.side_effect_state, bank.paid) == ("not_started", [])
    agent.resume(error.run_id)
    assert bank.paid == [1]


def test_racing_resumes_run_an_approved_call_once(client, store):
    bank = Bank()
    agent, error = paused(client, store, bank, call("refund", amount=1))
    agent.approve(error.proposals[0].id, by="dana")
    errors = [each.exception(30) for each in [in_thread(agent.resume, error.run_id) for _ in "123"]]
    assert ([each.code for each in errors if each], bank.paid) == (["conflict"] * 2, [1])


def test_a_tool_that_changed_is_stale(client, store):
    bank = Bank()
    agent, error = paused(client, store, bank, call("refund", amount=1))
    agent.approve(error.proposals[0].id, by="dana")

    @tool(needs_approval=True)
    def refund(amount: int, currency: str = "BTC") -> None:
        bank.paid.append(amount)

    newer = client.agent(model=ScriptedModel("Sorry"), tools=[refund], store=store)
    assert newer.resume(error.run_id).steps[0].tool_results[0].code == "stale_tool"
    assert bank.paid == []


def test_the_policy_is_asked_again(client, store):
    bank, asked = Bank(), []

    def policy(action):
        asked.append((action.principal, action.deps))
        return Deny("Frozen") if action.deps == "frozen" else RequireApproval("Large")

    agent, error = paused(client, store, bank, call("pay", amount=1), policy=policy)
    agent.approve(error.proposals[0].id, by="dana")
    result = agent.resume(error.run_id, deps="frozen")
    assert (result.steps[0].tool_results[0].status, bank.paid) == ("denied", [])
    assert asked == [("ann", None), ("ann", "frozen")]


def test_an_approval_expires(client, store):
    bank = Bank()
    options = {"approval_ttl": 0.2, "policy": lambda action: Allow()}
    agent, error = paused(client, store, bank, call("refund", amount=1), **options)
    agent.approve(error.proposals[0].id, by="dana")
    time.sleep(0.25)
    assert agent.resume(error.run_id).steps[0].tool_results[0].code == "approval_expired"
    assert bank.paid == []


def test_another_process_approves_and_finishes(client, location):
    _, error = paused(client, location.open(), Bank(), call("refund", amount=1))

    def worker():
        bank, kind = Bank(), "blocking" if client.is_async else "async"
        model = ScriptedModel("Done")
        agent = Client(kind).agent(model=model, tools=bank.tools, store=location.open())
        [proposal] = agent.pending(principal="ann")
        agent.approve(proposal.id, by="dana")
        return agent.resume(proposal.run_id).run_id, bank.paid, bank.contexts[0].principal

    assert Child(worker).result() == (error.run_id, [1], "ann")
