"""What a run was given, and what it has done, still count after it has stopped."""

import asyncio
import time
from dataclasses import dataclass
from decimal import Decimal

import pytest
from bank import Bank, outage, stops, told

from support import eventually, in_thread
from surefoot import Agent, AsyncAgent, Block, CancelToken, RequireApproval, Tool, tool
from surefoot.stores import MemoryStore
from surefoot.testing import ScriptedModel, call, hang


@dataclass
class Total:
    cents: int


def test_a_runs_own_options_hold_on_another_worker(client, store):
    bank, model = Bank(), ScriptedModel(outage(), call("pay", amount=1), call("pay", amount=2))
    first, second = (client.agent(model=model, tools=bank.tools, store=store) for _ in range(2))
    error = stops(
        "overloaded", first.run, "Go", instructions="Be careful", max_tool_calls=1, output_type=str
    )
    stops("budget_exceeded", second.resume, error.run_id)
    assert (bank.paid, model.requests[-1].instructions) == ([1], "Be careful")


def test_a_runs_own_guardrail_is_never_dropped(client, store):
    model, guarded = ScriptedModel("4111", repeat=True), [lambda text: Block("a card")]
    first, second = (client.agent(model=model, store=store) for _ in range(2))
    run_id = stops("guardrail_blocked", first.run, "Go", output_guardrails=guarded).run_id
    stops("guardrail_blocked", first.resume, run_id)

    refusal = stops("configuration_error", second.resume, run_id)
    assert (refusal.path, refusal.resumable) == ("output_guardrails", True)
    assert second.resume(run_id, output_guardrails=[]).output == "4111"


def test_a_runs_own_output_type_holds(client):
    agent = client.agent(model=ScriptedModel(outage(), '{"cents": 5}'))
    error = stops("overloaded", agent.run, "Go", output_type=Total)
    assert agent.resume(error.run_id).output == Total(5)


def test_a_taken_run_id_says_how_that_run_stands(client, store):
    model = ScriptedModel(call("pay", amount=1), outage(), "Done")
    agent = client.agent(model=model, tools=Bank().tools, store=store)

    def standing(**options):
        error = stops("conflict", agent.run, "Go", run_id="r", **options)
        return error.details["run_status"], error.resumable

    stops("overloaded", agent.run, "Go", run_id="r")
    assert (standing(), standing(principal="bob")) == (("stopped", True), ("taken", False))
    agent.resume("r")
    assert standing() == ("finished", False)


@pytest.mark.parametrize("raw", [False, True])
def test_an_unknown_write_is_known_in_another_spelling(client, raw):
    paid = []

    def pay(amount: Decimal, currency: str = "USD", tags: list[str] = ()) -> str:
        paid.append(currency)
        raise KeyError

    amounts = ("5.0", "5.00")
    if raw:
        schema = {"properties": {"currency": {"default": "USD"}, "tags": {"default": []}}}
        pay, amounts = Tool.from_schema("pay", "", schema, lambda a, f=pay: f(**a)), (5, 5.0)
    model = ScriptedModel(
        call("pay", amount=amounts[0]),
        call("pay", amount=amounts[1], currency="USD", tags=[]),
        call("pay", amount=amounts[0], currency="EUR"),
        "Sorry",
    )
    client.agent(model=model, tools=[pay]).run("Go")
    assert paid == ["USD", "EUR"]


def test_a_lapsed_approval_does_not_cover_a_second_try(client):
    token, tries = CancelToken(), []

    @tool(needs_approval=True)
    async def refund() -> None:
        tries.append(token.cancel())
        await asyncio.sleep(10)

    agent = client.agent(model=ScriptedModel(call("refund")), tools=[refund], approval_ttl=0.5)
    [proposal] = stops("approval_required", agent.run, "Go").proposals
    agent.approve(proposal.id, by="dana")
    stops("aborted", agent.resume, proposal.run_id, cancel=token)
    agent.reconcile(proposal.id, state="not_started")
    time.sleep(0.5)
    stops("approval_required", agent.resume, proposal.run_id)
    assert len(tries) == 1


def test_a_stopped_delegates_writes_are_told_and_not_repeated(client, store):
    bank, token = Bank(), CancelToken()

    def stop(request):
        token.cancel()
        return hang()

    pay, ask = call("pay", amount=1), call("clerk", request="Pay")
    clerk = Agent(name="clerk", model=ScriptedModel(pay, stop, pay, "Paid"), tools=bank.tools)
    agent = client.agent(
        model=ScriptedModel(ask, ask, "Done"), tools=[clerk.as_tool()], store=store
    )
    stops("aborted", agent.run, "Go", session_id="s", cancel=token)
    result = agent.run("Well?", session_id="s")
    assert (told(result.messages)[0]["hint"], bank.paid) == ("It had already run: pay", [1])


@pytest.mark.parametrize("name", ["crash", "refund"])
def test_a_router_holds_the_key_of_a_delegate_that_left_something_open(client, store, name):
    model = ScriptedModel(call(name, amount=1), "Hm")
    router = client.router(tools=[Agent(model=model, tools=Bank().tools).as_tool()], store=store)
    first, again = (router.execute("agent", {"request": "Pay"}, idempotency_key="k") for _ in "12")
    assert (first.status, first.side_effect_state, again.replayed) == ("failed", "unknown", True)
    assert [each.id for each in router.unresolved()] == [first.operation_id]


def test_a_router_does_not_approve_past_a_runs_unknown_write(client, store):
    bank, model = Bank(), ScriptedModel([call("crash", amount=1), call("crash", amount=1)])
    shared = {"tools": bank.tools, "store": store, "policy": lambda _: RequireApproval()}
    proposals = stops("approval_required", client.agent(model=model, **shared).run, "Go").proposals
    router = client.router(**shared)
    codes = [router.approve(each.id, by="dana").code for each in proposals]
    assert (codes, bank.paid) == (["tool_execution_error", "outcome_unknown"], [1])
    assert router.pending() == proposals[1:]


def test_a_late_write_that_the_model_has_read_may_be_made_anew(client, store):
    bank, token, wire = Bank(), CancelToken(), call("wire", amount=1)
    agent = client.agent(model=ScriptedModel(wire, wire, "Done"), tools=bank.tools, store=store)
    running = in_thread(stops, "aborted", agent.run, "Go", session_id="s", cancel=token)
    assert bank.wiring.wait(10)
    token.cancel()
    running.result(10)
    bank.release.set()
    eventually(lambda: not agent.unresolved())
    assert told(agent.run("Once more", session_id="s").messages) == ["moved 1", "moved 1"]


def test_an_awaitable_that_a_tool_returns_is_part_of_it(client):
    async def fail():
        raise ConnectionError

    async def pay():
        return asyncio.gather(fail())

    assert client.router(tools=[pay]).execute("pay").side_effect_state == "unknown"


def test_an_outage_does_not_push_a_proposal_out_of_memory(client):
    model = ScriptedModel(call("refund", amount=1), *[outage()] * 20, "Done")
    agent = client.agent(model=model, tools=Bank().tools, store=MemoryStore(max_records=10))
    [proposal] = stops("approval_required", agent.run, "Refund").proposals
    for _ in range(20):
        stops("overloaded", agent.run, "Hello")
    agent.approve(proposal.id, by="dana")
    assert agent.resume(proposal.run_id).side_effect_state == "completed"


def test_a_resumed_stream_that_is_never_read_does_not_deny_its_writes(client):
    agent = client.agent(model=ScriptedModel(call("pay", amount=1), outage()), tools=Bank().tools)
    with agent.resume_stream(stops("overloaded", agent.run, "Go").run_id) as stream:
        pass
    error = stops("aborted", lambda: stream.result)
    assert (error.side_effect_state, error.retryable, error.resumable) == ("unknown", False, True)


def test_an_async_streams_result_is_awaited_or_read_at_its_end():
    async def main():
        model = ScriptedModel("Hi", call("pay", amount=1), hang())
        async with AsyncAgent(model=model, tools=Bank().tools) as agent:
            async with agent.stream("Go") as stream:
                stops("conflict", lambda: stream.result.output)
                assert [text async for text in stream.text()] == [stream.result.output] == ["Hi"]
                assert (await stream.result).output == "Hi"
            async with agent.stream("Go") as stream:
                reading = asyncio.ensure_future(stream.result)
                while len(model.requests) < 3:
                    await asyncio.sleep(0.01)
                reading.cancel()
                await asyncio.wait([reading])
                assert stops("aborted", lambda: stream.result).side_effect_state == "completed"

    in_thread(asyncio.run, main()).result(20)
