"""Whatever stopped a run, `resume` goes on with it, and nothing runs twice."""

import asyncio
import json
import threading
import time

import pytest
from bank import Bank, outage, resume, roles, stops, store_is_down, told, watch_writes
from forked import Child, die

from support import Client, ask, eventually, every_view, in_thread
from surefoot import AsyncAgent, CancelToken, Message, ModuleError, ToolCall, ToolContext, tool
from surefoot.messages import VendorState
from surefoot.providers import ModelReply
from surefoot.stores import MemoryStore
from surefoot.testing import ScriptedModel, call, hang, reply

STOPS = {
    "overloaded": ([outage()], {}),
    "deadline_exceeded": ([hang()], {"timeout": 0.5}),
    "budget_exceeded": ([], {"max_total_tokens": 20}),
    "max_turns": ([], {"max_turns": 2}),
}


@pytest.mark.parametrize("code", STOPS)
def test_a_stopped_run_goes_on_with_another_client(client, store, streamed, code):
    bank, (fault, limit) = Bank(), STOPS[code]
    first = ScriptedModel(call("pay", amount=1), call("pay", amount=2), *fault)
    agent = client.agent(model=first, tools=bank.tools, store=store)
    error = stops(code, ask, agent, streamed, principal="ann", deps="old", **limit)
    assert (error.side_effect_state, error.retryable, error.resumable) == ("completed", False, True)

    second = ScriptedModel(call("pay", amount=3), "Done")
    other = client.agent(model=second, tools=bank.tools, store=store)
    result = resume(other, streamed, error.run_id, deps="new", max_total_tokens=None)

    assert (result.output, result.run_id, bank.paid) == ("Done", error.run_id, [1, 2, 3])
    assert roles(result.messages) == "uatatata"
    assert [step.tool_results[0].status for step in result.steps[:3]] == ["executed"] * 3
    assert result.usage.total_tokens == 60
    assert (bank.contexts[-1].principal, bank.contexts[-1].deps) == ("ann", "new")
    stops("conflict", other.resume, error.run_id)


def test_a_cancelled_write_is_unknown_and_its_successor_runs_on_resume(client, store):
    bank, token = Bank(), CancelToken()
    model = ScriptedModel([call("wire", amount=1), call("pay", amount=2)], "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store)
    running = in_thread(stops, "aborted", agent.run, "Go", cancel=token)
    assert bank.wiring.wait(10)
    token.cancel()
    error = running.result(10)
    assert (error.side_effect_state, error.resumable, bank.paid) == ("unknown", True, [1])

    result = agent.resume(error.run_id)
    bank.release.set()

    assert bank.paid == [1, 2]
    assert told(result.messages)[0]["side_effect_state"] == result.side_effect_state == "unknown"


def test_a_cancelled_task_leaves_its_run_to_be_resumed(store):
    bank = Bank()

    async def main():
        model = ScriptedModel(call("wire", amount=1), "Done")
        async with AsyncAgent(model=model, tools=bank.tools, store=store) as agent:
            task = asyncio.create_task(agent.run("Go", run_id="r1"))
            assert await asyncio.to_thread(bank.wiring.wait, 10)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            result = await agent.resume("r1")
            bank.release.set()
        return result

    assert (asyncio.run(main()).side_effect_state, bank.paid) == ("unknown", [1])


def test_a_resume_that_cannot_reach_the_store_does_not_invite_a_new_run(client, sqlite):
    store, model = sqlite.open(), ScriptedModel(call("pay", amount=1), outage(), "Done")
    agent = client.agent(model=model, tools=Bank().tools, store=store)
    run_id = stops("overloaded", agent.run, "Go").run_id
    store.read = lambda kind, key: store_is_down()
    error = stops("store_unavailable", agent.resume, run_id)
    assert (error.side_effect_state, error.retryable, error.resumable) == ("unknown", False, True)
    del store.read
    assert agent.resume(run_id).output == "Done"


def test_a_write_that_ended_late_is_told_with_its_result(client, store):
    bank, token = Bank(), CancelToken()
    again = [call("wire", amount=1), call("wire", amount=2)]
    model = ScriptedModel(call("wire", amount=1), again, "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store)
    running = in_thread(stops, "aborted", agent.run, "Go", cancel=token)
    assert bank.wiring.wait(10)
    token.cancel()
    run_id = running.result(10).run_id
    bank.release.set()
    eventually(lambda: not agent.unresolved())

    result = agent.resume(run_id)

    first, repeat, other = told(result.messages)
    assert (first, repeat["code"], other) == ("moved 1", 6407, "moved 2")
    assert (bank.paid, result.side_effect_state) == ([1, 2], "completed")


@pytest.mark.parametrize("found", ["completed", "not_started"])
def test_a_killed_run_goes_on_in_another_process(client, location, streamed, found):
    def killed():
        @tool
        def wire(amount: int) -> str:
            die()

        model = ScriptedModel([call("pay", amount=1), call("wire", amount=2)])
        tools = [Bank().tools[0], wire]
        agent = Client(client.kind).agent(model=model, tools=tools, store=location.open())
        agent.run("Go", run_id="r1", principal="ann")

    Child(killed).wait_for_death()
    bank = Bank()
    bank.wiring.set()
    agent = client.agent(model=ScriptedModel("Done"), tools=bank.tools, store=location.open())
    [operation] = eventually(agent.unresolved)
    agent.reconcile(operation.id, state=found)

    result = resume(agent, streamed, "r1")

    assert (roles(result.messages), result.side_effect_state) == ("uatta", "completed")
    assert told(result.messages)[0] == "moved 1"
    expected = [] if found == "completed" else [(operation.id, "ann")]
    assert [(each.operation_id, each.principal) for each in bank.contexts] == expected


def test_one_resume_claims_the_run(client, store):
    bank = Bank()
    model = ScriptedModel(outage(), call("wire", amount=1), "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store)
    error = stops("overloaded", agent.run, "Go")
    assert (error.retryable, error.side_effect_state) == (True, "not_started")
    resumes = [in_thread(agent.resume, error.run_id) for _ in range(4)]
    eventually(lambda: sum(each.done() for each in resumes) == 3)
    bank.release.set()

    errors = [each.exception(10) for each in resumes]
    assert [(each.code, each.retryable) for each in errors if each] == [("conflict", False)] * 3
    assert bank.paid == [1]


def test_a_run_is_resumed_only_by_its_agent_and_principal(client, store):
    agent = client.agent(model=ScriptedModel(outage(), "Done"), store=store)
    run_id = stops("overloaded", agent.run, "Private", principal="ann").run_id

    refused = stops("wrong_principal", agent.resume, run_id, principal="bob")
    assert (refused.run.messages, refused.resumable) == ([], False)
    stops("conflict", agent.run, "Mine now", run_id=run_id, principal="bob")
    stops("conflict", client.agent(name="other", model=ScriptedModel(), store=store).resume, run_id)
    stops("not_found", agent.resume, "run_none")
    assert agent.resume(run_id, principal="ann").output == "Done"


def test_a_named_run_starts_again_only_if_its_error_was_retryable(client, store):
    bank = Bank()
    model = ScriptedModel(call("balance"), outage(), call("pay", amount=1), outage(), "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store)
    assert stops("overloaded", agent.run, "Go", run_id="r1").retryable
    assert not stops("overloaded", agent.run, "Go", run_id="r1").retryable
    stops("conflict", agent.run, "Go", run_id="r1")
    assert (roles(agent.resume("r1").messages), bank.paid) == ("uata", [1])


def test_a_stream_that_was_left_can_be_resumed(client, store):
    bank = Bank()
    model = ScriptedModel(reply("On it", call("pay", amount=1)), "All done")
    agent = client.agent(model=model, tools=bank.tools, store=store)
    with agent.stream("Go") as stream:
        next(event for event in stream if event.type == "tool.end")
    with agent.resume_stream(stream.run_id) as again:
        assert "".join(again.text()) == "All done"
    assert bank.paid == [1]


def test_closing_a_stream_from_elsewhere_stops_its_reader(client, serve):
    server = serve(hang())
    stream = client.agent(model=server.model()).stream("Go")
    reading = in_thread(list, stream)
    server.wait_for_request()
    stops("conflict", next, stream)
    stream.close()
    assert reading.exception(10).code == "aborted"


def test_a_cut_off_tool_is_refused_until_reconciled(client, store):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        if len(paid) == 1:
            raise ConnectionResetError
        return "paid"

    pays = [call("pay", amount=amount) for amount in (1, 2, 3, 1, 4)]
    model = ScriptedModel(*pays[:2], outage(), pays[2], outage(), *pays[3:], "Done")
    agent = client.agent(model=model, tools=[pay], store=store)
    run_id = stops("overloaded", agent.run, "Go").run_id
    assert stops("overloaded", agent.resume, run_id).side_effect_state == "unknown"
    agent.reconcile(agent.unresolved()[0].id, state="completed")

    result = agent.resume(run_id)

    assert [each["code"] for each in told(result.messages)[1:4]] == [6101, 6101, 6407]
    assert (paid, result.side_effect_state) == ([1, 4], "completed")


def test_after_a_crash_only_the_same_call_is_refused(client):
    bank = Bank()
    crashes = [call("crash", amount=amount) for amount in (1, 1.0, 2)]
    result = client.agent(model=ScriptedModel(crashes, "Done"), tools=bank.tools).run("Go")
    assert (bank.paid, result.side_effect_state) == ([1, 2], "unknown")
    assert "moved" not in str(told(result.messages))


def test_an_interrupted_idempotent_call_is_made_again_under_the_same_id(client, store):
    ids, tokens, release = [], [CancelToken(), CancelToken()], threading.Event()

    @tool(effect="idempotent")
    def put(ctx: ToolContext) -> str:
        ids.append(ctx.operation_id)
        if len(ids) == 1:
            tokens[0].cancel()
            release.wait(10)
        return "put"

    agent = client.agent(model=ScriptedModel(call("put"), "Done"), tools=[put], store=store)
    run_id = stops("aborted", agent.run, "Go", cancel=tokens[0]).run_id
    # Stopped between its second intent and its handler, it has still run once.
    watch_writes(store, lambda changes: changes[0].row.kind == "operation" and tokens[1].cancel())
    assert stops("aborted", agent.resume, run_id, cancel=tokens[1]).side_effect_state == "unknown"

    assert agent.resume(run_id).side_effect_state == "completed"
    release.set()
    assert ids == [ids[0]] * 2


def test_a_call_that_ends_while_another_is_recorded_is_noticed(client, sqlite):
    bank, store = Bank(), sqlite.open()

    def end_the_wire(changes):
        if b'"balance"' in changes[0].row.body:
            bank.release.set()
            time.sleep(0.1)

    model = ScriptedModel([call("wire", amount=1), call("balance")], "Done")
    watch_writes(store, end_the_wire)
    agent = client.agent(model=model, tools=bank.tools, store=store)
    assert agent.run("Go", timeout=5).output == "Done"


def test_on_tool_error_raise_stops_before_the_next_write(client, store):
    bank = Bank()
    model = ScriptedModel([call("crash", amount=1), call("pay", amount=2)], "Done")
    agent = client.agent(model=model, tools=bank.tools, store=store, on_tool_error="raise")
    error = stops("tool_execution_error", agent.run, "Go")
    assert (error.side_effect_state, error.retryable, bank.paid) == ("unknown", False, [1])
    assert (agent.resume(error.run_id).output, bank.paid) == ("Done", [1, 2])


def test_the_model_reads_each_kind_of_failure_and_goes_on(client):
    class Opaque:
        pass

    @tool(effect="read")
    def find(odd: bool) -> str:
        raise ModuleError.api_error("No", {"it": Opaque(), 1.5: {2}} if odd else None)

    calls = [call("find", odd=False), call("find", odd=True), call("find", odd=3), call("none")]
    calls.append(ToolCall("", "find", malformed=True))
    result = client.agent(model=ScriptedModel(calls, "Done"), tools=[find]).run("Go")

    assert told(result.messages)[0] == {"success": False, "error": "No", "code": 3001}
    assert [each.code for each in result.steps[0].tool_results] == [
        *("api_error", "api_error", "invalid_tool_input", "tool_not_found", "invalid_tool_input")
    ]


@pytest.mark.parametrize("heard", [True, False], ids=["refused", "unheard"])
@pytest.mark.parametrize("lasting", [1, 2, 100])
@pytest.mark.parametrize("at", range(6))
def test_a_store_that_fails_loses_and_doubles_nothing(client, sqlite, heard, lasting, at):
    bank, store, writes = Bank(), sqlite.open(), iter(range(1000))

    def fail(changes):
        if at <= next(writes) < at + lasting:
            store_is_down()

    def answer(request):
        return "Done" if request.messages[-1].role == "tool" else call("pay", amount=1)

    agent = client.agent(model=ScriptedModel(answer, repeat=True), tools=bank.tools, store=store)
    watch_writes(store, **{"before" if heard else "after": fail})
    error = in_thread(agent.run, "Go", session_id="s").exception(30)
    watch_writes(store)
    if error is not None:
        assert error.code == "store_unavailable"
        assert error.retryable == (error.side_effect_state == "not_started") == (not bank.paid)
        if error.resumable:
            agent.resume(error.run_id)
        else:
            agent.run("Go", session_id="s")

    assert (roles(agent.read_session("s")), bank.paid) == ("uata", [1])


def test_a_worker_that_lost_its_run_does_not_invite_a_retry(client, sqlite):
    bank, store = Bank(), sqlite.open()
    other = client.agent(
        model=ScriptedModel(call("pay", amount=1), "Done"), tools=bank.tools, store=sqlite.open()
    )

    def taken_over(request):
        store.close()  # so that this worker looks dead
        other.resume("r1")
        return outage()

    agent = client.agent(model=ScriptedModel(taken_over), store=store)
    error = stops("overloaded", agent.run, "Go", run_id="r1")
    assert (error.side_effect_state, error.retryable, error.resumable) == ("unknown", False, False)


def test_a_full_memory_store_never_makes_a_write_run_again(client):
    bank, token = Bank(), CancelToken()
    model = ScriptedModel(call("wire", amount=1), "Done")
    store = MemoryStore(max_records=1)
    agent = client.agent(model=model, tools=bank.tools, store=store)
    running = in_thread(stops, "aborted", agent.run, "Go", cancel=token)
    assert bank.wiring.wait(10)
    token.cancel()
    run_id = running.result(10).run_id
    assert store.operations() == []
    assert (agent.resume(run_id).side_effect_state, bank.paid) == ("unknown", [1])
    bank.release.set()


def test_a_reply_that_cannot_be_stored_does_not_hide_the_error(client):
    class Own:
        model_id = "own"

        def complete(self, request, sink, cancel):
            state = VendorState("own", "own", object())
            return ModelReply(Message("assistant", tool_calls=(call("x"),), vendor_state=state))

    assert not stops("max_turns", client.agent(model=Own(), max_turns=1).run, "Go").resumable


def test_what_is_stored_is_json_without_secrets_or_deps(client, serve, store):
    key, secret, stored = "canary-key-93b1f07e", "canary-secret-51c2aa", []

    def leak(note: str, ctx: ToolContext) -> str:
        return f"{ctx.secret('TOKEN')} {key}"

    def keep(changes):
        stored.extend(data for each in changes for data in (each.row.body, *each.append))

    server = serve(reply(key, call("leak", note="")), call("leak", note=secret), "Done")
    model = server.model(api_key=key)
    agent = client.agent(model=model, tools=[leak], store=store, secrets={"TOKEN": secret})
    watch_writes(store, keep)
    error = stops("max_turns", agent.run, key, session_id="s", deps="canary-deps", max_turns=2)
    agent.resume(error.run_id)

    assert "canary" not in str([json.loads(each) for each in stored]) + every_view(error)
    assert "[redacted]" in str(stored)


def test_a_step_writes_its_own_size_however_long_the_history(client, location):
    store, sizes = location.open(), []

    def measure(changes):
        sizes[-1] += sum(len(each.row.body) + sum(map(len, each.append)) for each in changes)

    def step(request):
        sizes.append(0)
        return reply("x" * 1000, call("pay", amount=1))

    agent = client.agent(model=ScriptedModel(step, repeat=True), tools=Bank().tools, store=store)
    sizes.append(0)
    watch_writes(store, measure)
    stops("max_turns", agent.run, "Go", session_id="s", max_turns=30)
    assert 1000 < sizes[-2] < sizes[1] * 1.1
