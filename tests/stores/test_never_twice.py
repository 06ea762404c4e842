"""No write runs twice, and none that ran is reported `not_started`, whatever happens."""

import os
import resource
import signal
import time
from itertools import product

import pytest
from forked import Child, die, race
from refund_desk import MOMENTS, Desk, refund, sabotaged

from support import Blocked, Client, eventually
from surefoot.errors import StoreUnavailableError

KILLS = 14  # for each moment, store and client


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def settled(call):
    """The outcome, once a killed process no longer counts as working on it."""
    return eventually(lambda: (outcome := call()).code != "in_progress" and [outcome])[0]


def unresolved(router):
    return {operation.id for operation in router.unresolved()}


def prepare(router, order):
    """The call that makes this refund: an approval if it is large."""
    if not order.startswith("large"):
        return lambda router: refund(router, order)
    proposal = refund(router, order).proposal
    return lambda router: router.approve(proposal.id, by="dana")


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_killed_process(client, location, desk, moment):
    ran = moment in MOMENTS[2:]
    survivor = desk.router(client, location.open())
    in_doubt = set()
    for number in range(KILLS):
        order = f"{'large' if number % 2 else 'small'}-{number}"
        call = prepare(survivor, order)

        def victim(call=call):
            call(desk.router(Client(client.kind), sabotaged(location, desk, moment, die)))

        Child(victim).wait_for_death()
        assert desk.paid(order) == ran

        outcome = settled(lambda call=call: call(survivor))
        # Before the intent a proposal is still pending, whereas a key is already claimed.
        goes_on = moment == "before_intent" and "large" in order
        for told in (outcome, refund(survivor, order)):
            if goes_on or moment == "after_outcome":
                assert (told.status, told.result) == ("executed", f"refunded {order}")
            else:
                assert (told.code, told.side_effect_state) == ("outcome_unknown", "unknown")
                assert not told.retryable
                in_doubt.add(told.operation_id)
        assert desk.paid(order) == (ran or goes_on)
    assert unresolved(survivor) == in_doubt


@pytest.mark.parametrize("moment", ["after_intent", "in_tool"])
def test_a_killed_call_is_found_and_reconciled(client, location, desk, moment):
    def victim():
        refund(desk.router(Client(client.kind), sabotaged(location, desk, moment, die)), "1")

    Child(victim).wait_for_death()
    router = desk.router(client, location.open())
    (operation_id,) = eventually(lambda: unresolved(router))
    router.reconcile(operation_id, state="completed" if desk.paid("1") else "not_started")
    assert refund(router, "1").side_effect_state == "completed"
    assert desk.paid("1") == 1
    assert not unresolved(router)


def test_a_slow_process_is_not_given_up_on(client, location, desk):
    def stall():
        os.kill(os.getpid(), signal.SIGSTOP)

    def slow():
        store = sabotaged(location, desk, "in_tool", stall)
        return refund(desk.router(Client(client.kind), store), "1").status

    child = Child(slow)
    os.waitpid(child.process.pid, os.WUNTRACED)
    try:
        router = desk.router(client, location.open())
        meanwhile = refund(router, "1")
        assert meanwhile.code == "in_progress"
        assert meanwhile.side_effect_state != "not_started"
        assert not unresolved(router)
    finally:
        os.kill(child.process.pid, signal.SIGCONT)
    assert child.result() == refund(router, "1").status == "executed"
    assert desk.paid("1") == 1


@pytest.mark.parametrize("size", ["small", "large"], ids=["one_key", "one_approval"])
def test_eight_processes_race(client, location, desk, size):
    host = desk.router(client, location.open())
    calls = {order: prepare(host, order) for order in (f"{size}-{n}" for n in range(10))}

    def racer(number, start):
        router = desk.router(Client(client.kind), location.open())
        outcomes = []
        for call in calls.values():
            start()
            outcomes.append(call(router).to_dict())
        return outcomes

    for order, outcomes in zip(calls, zip(*race(racer), strict=True), strict=True):
        assert desk.paid(order) == 1
        assert {outcome["code"] for outcome in outcomes} - {"in_progress"} == {None}
        assert len({outcome["operation_id"] for outcome in outcomes}) == 1


def test_eight_processes_asking_for_one_approval_make_one_proposal(client, location, desk):
    def racer(number, start):
        router = desk.router(Client(client.kind), location.open())
        start()
        return settled(lambda: refund(router, "large-1")).proposal.id

    assert set(race(racer)) == {each.id for each in desk.router(client, location.open()).pending()}
    assert len(desk.router(client, location.open()).pending()) == 1


def test_approving_and_rejecting_at_once_agree(client, location, desk):
    host = desk.router(client, location.open())
    proposals = {f"large-{n}": refund(host, f"large-{n}").proposal.id for n in range(10)}

    def racer(number, start):
        router = desk.router(Client(client.kind), location.open())
        decide = router.approve if number % 2 else router.reject
        states = []
        for proposal_id in proposals.values():
            start()
            states.append(decide(proposal_id, by="dana").side_effect_state)
        return states

    for order, states in zip(proposals, zip(*race(racer), strict=True), strict=True):
        assert desk.paid(order) <= 1
        assert {state != "not_started" for state in states} == {bool(desk.paid(order))}


def fail():
    raise StoreUnavailableError(detail="the connection was lost")


@pytest.mark.parametrize(
    ("order", "moment"),
    [
        *product(["small"], ["before_claim", "after_claim"]),
        *product(["small", "large"], MOMENTS[:2]),
    ],
)
def test_nothing_runs_unless_the_intent_is_known_to_be_recorded(
    client, location, desk, moment, order
):
    call = prepare(desk.router(client, location.open()), order)
    router = desk.router(client, sabotaged(location, desk, moment, fail))
    outcome = call(router)
    assert (outcome.status, outcome.code) == ("failed", "store_unavailable")
    assert (outcome.side_effect_state, outcome.retryable) == ("not_started", True)
    assert desk.paid(order) == 0
    assert call(router).status == "executed"
    assert desk.paid(order) == 1


@pytest.mark.parametrize("moment", ["before_outcome", "after_outcome"])
def test_the_caller_learns_that_it_ran_though_recording_failed(client, location, desk, moment):
    router = desk.router(client, sabotaged(location, desk, moment, fail))
    outcome = refund(router, "1")
    assert (outcome.status, outcome.result, outcome.stage) == ("executed", "refunded 1", "record")
    assert (outcome.side_effect_state, outcome.retryable) == ("completed", False)
    other = desk.router(client, location.open())  # the first retries by itself
    assert settled(lambda: refund(other, "1")).result == "refunded 1"
    assert desk.paid("1") == 1


@pytest.mark.parametrize("moment", ["before_intent", "before_outcome"])
def test_a_full_disk(client, sqlite, desk, moment):
    def work():
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)

        def fill():  # no file may grow past 100 bytes, which leaves room for the desk's
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))

        router = desk.router(Client(client.kind), sabotaged(sqlite, desk, moment, fill))
        outcome, paid = refund(router, "1"), desk.paid("1")
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        later = settled(lambda: refund(router, "1")).side_effect_state
        return outcome.side_effect_state, paid, later, refund(router, "2").status

    state, paid, later, other = Child(work).result()
    assert (state, paid) == (("not_started", 0) if moment == "before_intent" else ("completed", 1))
    assert later != "not_started"
    assert (desk.paid("1"), other) == (1, "executed")
    assert sqlite.sql("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.integration
@pytest.mark.parametrize("moment", MOMENTS[:4])
def test_postgres_crashes_and_returns_in_mid_call(client, postgres, postgres_server, desk, moment):
    store = sabotaged(postgres, desk, moment, lambda: postgres_server.restart(crash=True))
    assert refund(desk.router(client, store), "1").status == "executed"
    other = desk.router(client, postgres.open())
    assert refund(other, "1").result == "refunded 1"
    assert desk.paid("1") == 1
    assert not unresolved(other)


@pytest.mark.integration
def test_a_call_given_up_on_after_a_restart_still_records_its_outcome(
    client, postgres, postgres_server, desk
):
    other, told = desk.router(client, postgres.open()), []

    def restart_and_ask():
        postgres_server.restart()
        told.append(refund(other, "1").code)

    store = sabotaged(postgres, desk, "in_tool", restart_and_ask)
    assert refund(desk.router(client, store), "1").status == "executed"
    assert told == ["outcome_unknown"]
    assert refund(other, "1").result == "refunded 1"
    assert desk.paid("1") == 1


@pytest.mark.integration
def test_postgres_is_still_down_when_the_tool_ends(client, postgres, postgres_server, desk):
    router = desk.router(client, sabotaged(postgres, desk, "in_tool", postgres_server.stop))
    outcome = refund(router, "1")
    assert (outcome.side_effect_state, outcome.retryable) == ("completed", False)
    assert refund(router, "2").code == "store_unavailable"
    postgres_server.start()
    assert refund(router, "2").status == "executed"
    other = desk.router(client, postgres.open())
    eventually(lambda: refund(other, "1").status == "executed")
    assert (desk.paid("1"), desk.paid("2")) == (1, 1)


def test_pruning_while_a_key_changes_hands(client, location, desk):
    host, told = desk.router(client, location.open()), []
    failing = desk.router(client, sabotaged(location, desk, "before_intent", fail))
    assert refund(failing, "1").side_effect_state == "not_started"
    failing.close()

    def overtake():
        assert location.open().prune(older_than=0) == 1
        told.append(refund(host, "1").status)

    slow = desk.router(client, sabotaged(location, desk, "before_claim", overtake))
    assert [refund(slow, "1").status] == told == ["executed"]
    assert desk.paid("1") == 1


def test_a_proposal_lapses_while_it_is_being_approved(client, location, desk, monkeypatch):
    host = desk.router(client, location.open())
    proposal = refund(host, "large").proposal

    def ask_again_two_days_on():
        with monkeypatch.context() as patch:
            patch.setattr("surefoot.stores.ledger.time", lambda: time.time() + 2 * 86_400)
            assert refund(host, "large").proposal.id != proposal.id

    slow = desk.router(client, sabotaged(location, desk, "before_intent", ask_again_two_days_on))
    slow.approve(proposal.id, by="dana")
    (renewed,) = host.pending()
    assert host.approve(renewed.id, by="dana").status == "executed"
    assert desk.paid("large") == 1


def test_ctrl_c_just_after_the_tool_does_not_free_its_key(location, desk):
    class Receipt:
        def __str__(self):  # called while the result is turned into JSON
            signal.raise_signal(signal.SIGINT)

    def interrupted():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        desk.receipt = lambda order: Receipt()
        with pytest.raises(KeyboardInterrupt):
            refund(desk.router(Client("blocking"), location.open()), "1")

    Child(interrupted).result()
    with desk.router(Client("blocking"), location.open()) as router:
        assert settled(lambda: refund(router, "1")).side_effect_state != "not_started"
    assert desk.paid("1") == 1


def test_a_used_router_works_on_both_sides_of_a_fork(client, location, desk):
    router = desk.router(client, location.open())
    assert refund(router, "1").status == "executed"

    def child():
        inherited = Blocked(router.wrapped, Client("async").loop) if client.is_async else router
        assert [refund(inherited, order).status for order in "12"] == ["executed"] * 2
        desk.after_paying = die
        refund(inherited, "3")

    Child(child).wait_for_death()
    assert settled(lambda: refund(router, "3")).code == "outcome_unknown"
    assert [refund(router, order).status for order in "24"] == ["executed"] * 2
    assert [desk.paid(order) for order in "1234"] == [1] * 4
