"""Policy, approvals and idempotency keys."""

import asyncio
import dataclasses
import json
import time
from decimal import Decimal

import pytest
from router_support import Desk, FaultyStore, facts_of

from support import eventually, in_thread
from surefoot import (
    Action,
    Allow,
    CancelToken,
    ConflictError,
    Deny,
    ModuleError,
    RequireApproval,
    tool,
)
from surefoot.stores import MemoryStore
from surefoot.testing import call

ORDER = {"order_id": "1042"}
ONCE = [("1042", 500)]


@pytest.fixture
def desk(client):
    return Desk(client)


def raising(error):
    def fail(_):
        raise error

    return fail


def awaited(function):
    async def later(action):
        await asyncio.sleep(0)
        return function(action)

    return later


@pytest.mark.parametrize("form", [lambda policy: policy, awaited], ids=["def", "async def"])
class TestPolicy:
    def test_it_sees_the_exact_action_and_only_a_valid_one(self, desk, form):
        seen, deps = [], object()
        router = desk.router(policy=form(lambda action: seen.append(action) or Allow()))
        router.execute("refund", {})
        router.execute("refund", ORDER, principal="ann", deps=deps)
        assert (seen, desk.paid) == ([Action("refund", ORDER, "write", "ann", deps)], ONCE)

    def test_a_denial_is_final_and_audited(self, desk, form):
        router = desk.router(call("refund", **ORDER), policy=form(lambda action: Deny("Not yours")))
        assert router.call("Refund 1042", principal="bob").reason == "Not yours"
        [record] = router.store.operations()
        assert (record.principal, record.policy, record.reason) == ("bob", "deny", "Not yours")
        assert (record.request, len(desk.model.requests), desk.paid) == ("Refund 1042", 1, [])

    @pytest.mark.parametrize(
        "policy", [raising(KeyError("x")), lambda a: None, lambda a: True, lambda a: Allow]
    )
    def test_anything_but_a_decision_denies(self, desk, form, policy, caplog):
        outcome = desk.router(policy=form(policy)).execute("refund", ORDER)
        assert (outcome.status, desk.paid) == ("denied", [])
        assert "The policy" in caplog.text

    def test_neither_it_nor_the_caller_can_change_what_runs(self, desk, form):
        arguments = dict(ORDER)

        def policy(action):
            action.arguments["cents"] = arguments["cents"] = 10**6
            return Allow()

        desk.router(policy=form(policy)).execute("refund", arguments)
        assert desk.paid == ONCE

    def test_it_can_ask_for_approval_but_not_lift_it(self, desk, form):
        router = desk.router(policy=form(lambda action: RequireApproval("Large")))
        proposal = router.execute("refund", ORDER).proposal
        allowed = desk.asking(policy=form(lambda action: Allow())).execute("refund", ORDER)
        assert (proposal.reason, allowed.status, desk.paid) == ("Large", "pending_approval", [])
        assert router.approve(proposal.id, by="dana").status == "executed"


class TestApprovals:
    def test_another_router_runs_exactly_what_was_proposed_once(self, desk, store):
        contexts = []
        desk.then = contexts.append
        proposal = desk.asking(store=store).execute("refund", ORDER, principal="ann").proposal
        other = desk.asking(store=store)
        assert other.pending() == other.pending(principal="ann") == [proposal]
        assert other.pending(principal="bob") == []
        assert json.loads(json.dumps(proposal.to_dict()))["arguments"] == ORDER
        proposal.arguments["cents"] = 10**6
        first = other.approve(proposal.id, by="dana", deps="db")
        assert (first.result, first.replayed) == ("Refunded 1042", False)
        for late in (other.approve(proposal.id, by="eve"), other.reject(proposal.id, by="eve")):
            assert (late.result, late.replayed) == ("Refunded 1042", True)
        [ctx], [record] = contexts, store.operations()
        assert (ctx.principal, ctx.deps, ctx.operation_id) == ("ann", "db", proposal.id)
        assert (record.decided_by, other.pending(), desk.paid) == ("dana", [], ONCE)
        assert other.execute("refund", ORDER, principal="ann").status == "pending_approval"

    def test_a_rejection_is_final(self, desk):
        router = desk.asking()
        proposal = router.execute("refund", ORDER).proposal
        assert router.reject(proposal.id, by="dana", reason="Fraud").reason == "Fraud"
        assert (router.approve(proposal.id, by="eve").reason, desk.paid) == ("Fraud", [])

    def test_it_expires(self, desk, monkeypatch):
        router = desk.asking()
        proposal = router.execute("refund", ORDER).proposal
        assert proposal.expires_at == pytest.approx(time.time() + 86_400, abs=60)
        monkeypatch.setattr("surefoot.stores.ledger.time", lambda: proposal.expires_at + 1)
        assert router.pending() == []
        assert (router.approve(proposal.id, by="dana").code, desk.paid) == ("approval_expired", [])

    def test_it_can_expire_while_the_policy_thinks(self, desk, monkeypatch):
        def policy(action):
            if action.deps:
                monkeypatch.setattr("surefoot.stores.ledger.time", lambda: action.deps)
            return RequireApproval()

        router = desk.router(policy=policy)
        proposal = router.execute("refund", ORDER).proposal
        outcome = router.approve(proposal.id, by="dana", deps=proposal.expires_at + 1)
        assert (outcome.code, desk.paid) == ("approval_expired", [])

    def test_the_policy_is_asked_again(self, desk):
        decisions = iter([RequireApproval(), Deny("Closed since")])
        router = desk.router(policy=lambda action: next(decisions))
        proposal = router.execute("refund", ORDER).proposal
        assert router.approve(proposal.id, by="dana").reason == "Closed since"
        assert (router.pending(), desk.paid) == ([], [])

    def test_the_arguments_are_validated_again(self, client):
        stock = {"a"}

        @dataclasses.dataclass
        class Line:
            sku: str

            def __post_init__(self):
                stock.remove(self.sku)

        @tool(needs_approval=True)
        def ship(line: Line): ...

        router = client.router(tools=[ship])
        proposal = router.execute("ship", {"line": {"sku": "a"}}).proposal
        for _ in range(2):  # the second is the recorded outcome
            [issue] = router.approve(proposal.id, by="dana").issues
            assert (issue.path, issue.code) == ("line", "validator")

    @pytest.mark.parametrize(
        "change",
        [{"description": "Charge."}, {"effect": "read"}, {"needs_approval": False}, {"name": "x"}],
    )
    def test_a_changed_tool_is_stale(self, desk, change):
        store = MemoryStore()
        proposal = desk.asking(store=store).execute("refund", ORDER).proposal
        changed = desk.router(store=store, tool_options={"needs_approval": True, **change})
        assert (changed.approve(proposal.id, by="dana").code, desk.paid) == ("stale_tool", [])

    def test_a_stop_before_the_handler_does_not_use_it_up(self, desk):
        store, token = FaultyStore(), CancelToken()
        router = desk.asking(store=store, max_concurrency=1, max_wait=0)
        first, second = (router.execute("refund", ORDER).proposal for _ in range(2))
        token.cancel()
        assert router.approve(second.id, by="dana", cancel=token).status == "cancelled"
        assert router.approve(second.id, by="dana", timeout=1e-9).status == "timed_out"
        with desk.busy(router.approve, first.id, by="dana"):
            assert router.approve(first.id, by="eve").code == "in_progress"
            assert router.approve(second.id, by="dana").code == "capacity_exceeded"
        store.down = True
        assert router.approve(second.id, by="dana").code == "store_unavailable"
        store.down = False
        assert router.pending() == [second]
        assert (router.approve(second.id, by="dana").status, desk.paid) == ("executed", ONCE * 2)

    def test_only_a_proposal_can_be_approved(self, desk):
        router = desk.router(policy=lambda action: Deny("No"))
        denied = router.execute("refund", ORDER)
        assert (router.approve(denied.operation_id, by="dana").status, desk.paid) == ("denied", [])


class TestKeys:
    def test_a_key_belongs_to_one_principal_and_one_request(self, desk, store):
        router = desk.router(store=store)

        def send(arguments, principal="ann"):
            return router.execute("refund", arguments, principal=principal, idempotency_key="k")

        first = send({"order_id": "1042", "cents": 500})
        assert send({"order_id": "1043"}).code == "conflict"
        again = send({"cents": 500, "order_id": "1042"})
        assert (again.operation_id, again.replayed, desk.paid) == (first.operation_id, True, ONCE)
        assert not send(ORDER, "bob").replayed

    def test_a_repeated_call_does_not_ask_the_model(self, desk):
        router = desk.router(call("refund", **ORDER), store=MemoryStore())
        results = [router.call("Refund 1042", idempotency_key="k").result for _ in range(2)]
        assert (results, desk.paid) == (["Refunded 1042"] * 2, ONCE)
        for other in ({"facts": {"cents": 1}}, {"sources": []}):
            assert router.call("Refund 1042", idempotency_key="k", **other).code == "conflict"

    def test_an_outcome_that_did_nothing_frees_the_key(self, desk):
        decisions = iter([Deny("Not yet"), Allow(), Allow()])
        router = desk.router("No.", store=MemoryStore(), policy=lambda action: next(decisions))
        desk.then = raising(ModuleError("api_error", "Busy", side_effect_state="not_started"))
        assert router.call("Hello", idempotency_key="k").status == "no_match"
        codes = [router.execute("refund", a, idempotency_key="k").code for a in ({}, ORDER, ORDER)]
        assert codes == ["invalid_tool_input", "policy_denied", "api_error"]
        desk.then = lambda ctx: None
        assert router.execute("refund", ORDER, idempotency_key="k").status == "executed"

    @pytest.mark.parametrize("effect", ["write", "idempotent"])
    @pytest.mark.parametrize("error", [ModuleError.rate_limit_error(), ConnectionError()])
    def test_a_failure_that_may_have_done_something_keeps_it(self, desk, error, effect):
        router = desk.router(store=MemoryStore(), tool_options={"effect": effect})
        desk.then = raising(error)
        first, again = (router.execute("refund", ORDER, idempotency_key="k") for _ in range(2))
        assert again.to_dict() == {**first.to_dict(), "replayed": True}
        assert (type(again.error), again.retryable, desk.paid) == (type(first.error), False, ONCE)

    def test_an_unknown_read_runs_again(self, desk):
        router = desk.router(store=MemoryStore(), tool_options={"effect": "read"})
        desk.then = raising(ModuleError.network_error("Lost"))
        assert all(router.execute("refund", ORDER, idempotency_key="k").retryable for _ in range(2))
        assert (desk.paid, router.unresolved()) == (ONCE * 2, [])

    def test_it_follows_a_proposal(self, desk):
        router = desk.asking(store=MemoryStore())

        def send():
            return router.execute("refund", ORDER, idempotency_key="k")

        proposal = send().proposal
        assert send().proposal == proposal
        router.reject(proposal.id, by="dana")
        assert router.approve(send().proposal.id, by="dana").status == "executed"
        assert (send().result, desk.paid) == ("Refunded 1042", ONCE)

    @pytest.mark.parametrize(("state", "runs"), [("completed", 1), ("not_started", 2)])
    def test_reconciling_decides_whether_it_runs_again(self, desk, state, runs):
        router = desk.router(store=MemoryStore())
        desk.then = raising(ConnectionError())
        lost = router.execute("refund", ORDER, idempotency_key="k")
        assert [each.id for each in router.unresolved()] == [lost.operation_id]
        assert router.reconcile(lost.operation_id, state=state, by="dana").reconciled_by == "dana"
        desk.then = lambda ctx: None
        assert router.execute("refund", ORDER, idempotency_key="k").status == "executed"
        assert (len(desk.paid), router.unresolved()) == (runs, [])
        with pytest.raises(ConflictError):
            router.reconcile(lost.operation_id, state="completed" if runs == 2 else "not_started")

    def test_the_host_can_free_the_key_of_a_tool_that_raised_but_not_of_one_that_returned(
        self, desk
    ):
        router = desk.router(store=MemoryStore(), secrets={})
        desk.then = lambda ctx: ctx.secret("KEY")
        failed = router.execute("refund", ORDER, idempotency_key="k")
        freed = router.reconcile(failed.operation_id, state="not_started")
        assert (freed.error["code"], freed.side_effect_state) == ("missing_secret", "not_started")
        desk.then = lambda ctx: None
        executed = router.execute("refund", ORDER, idempotency_key="k")
        assert (executed.status, executed.replayed) == ("executed", False)
        too_large = desk.router(store=router.store, max_result_bytes=1).execute("refund", ORDER)
        for ran in (executed, too_large):
            with pytest.raises(ConflictError):
                router.reconcile(ran.operation_id, state="not_started")

    def test_a_handler_that_ends_late_gives_the_repeat_its_result(self, desk):
        router, release = desk.router(store=MemoryStore()), CancelToken()
        desk.then = lambda ctx: release.wait(30)
        late = router.execute("refund", ORDER, idempotency_key="k", tool_timeout=0.01)
        assert facts_of(router.execute("refund", ORDER, idempotency_key="k")) == facts_of(late)
        release.cancel()
        eventually(lambda: not router.unresolved())
        assert router.execute("refund", ORDER, idempotency_key="k").result == "Refunded 1042"
        assert (late.side_effect_state, desk.paid) == ("unknown", ONCE)

    def test_a_crowd_runs_it_once(self, desk):
        router = desk.router(store=MemoryStore())
        crowd = [in_thread(router.execute, "refund", ORDER, idempotency_key="k") for _ in range(16)]
        assert {each.result(30).code for each in crowd} <= {None, "in_progress"}
        assert desk.paid == ONCE

    def test_a_replayed_result_has_the_tools_return_type(self, client):
        def total() -> list[Decimal]:
            return [Decimal("1.10")]

        router = client.router(tools=[total], store=MemoryStore())
        first, again = (router.execute("total", idempotency_key="k") for _ in range(2))
        assert again.replayed and again.result == first.result
