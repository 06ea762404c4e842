"""Capacity, sizes, closing, bad options, and what is safe to log."""

import json
import pickle

import pytest
from router_support import Desk, facts_of

from support import eventually, every_view, in_thread
from surefoot import (
    CancelToken,
    CleanupFailedError,
    ConfigurationError,
    Deny,
    RouterConfigError,
    Selection,
    ToolContext,
    Toolset,
    tool,
)
from surefoot.stores import MemoryStore
from surefoot.testing import call

ORDER = {"order_id": "1042"}
VALUE = "private-value"


@pytest.fixture
def desk(client):
    return Desk(client)


def test_a_queued_call_runs_once_there_is_room(desk):
    events = []
    router = desk.router(max_concurrency=1, max_wait=30)
    with desk.busy(router.execute, "refund", ORDER):
        queued = in_thread(router.execute, "refund", ORDER, on_event=events.append)
        eventually(lambda: events)
        assert (queued.done(), len(desk.paid)) == (False, 1)
    assert queued.result(30).status == "executed"


def test_a_handler_that_timed_out_holds_its_place_until_it_ends(desk):
    router, release = desk.router(max_concurrency=1, max_wait=0), CancelToken()
    desk.then = lambda ctx: release.wait(30)
    assert router.execute("refund", ORDER, tool_timeout=0.01).status == "timed_out"
    assert router.execute("refund", ORDER).code == "capacity_exceeded"
    release.cancel()
    eventually(lambda: router.execute("refund", ORDER).status == "executed")


def test_a_crash_gives_its_place_back(desk):
    router = desk.router(max_concurrency=1, max_wait=0)
    desk.then = lambda ctx: 1 / 0
    assert [router.execute("refund", ORDER).code for _ in range(2)] == ["tool_execution_error"] * 2


def test_size_limits_are_exact_and_in_bytes(desk):
    arguments, result = len('{"order_id":"éé"}'.encode()), len('"Refunded éé"'.encode())

    def send(**limit):
        return facts_of(desk.router(**limit).execute("refund", {"order_id": "éé"}))[1:]

    assert send(max_argument_bytes=arguments, max_result_bytes=result) == ("run", None, "completed")
    assert send(max_argument_bytes=arguments - 1) == ("validate", "limit_exceeded", "not_started")
    assert send(max_result_bytes=result - 1) == ("record", "limit_exceeded", "completed")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    "make",
    [
        object,
        lambda: "\ud800",
        lambda: {(1,): 2},
        lambda: nested(900),
        lambda: nested(10**5),
        lambda: 10**5000,
    ],
)
def test_a_result_that_json_cannot_hold_is_still_a_result(client, make):
    value = make()
    router = client.router(tools=[tool(lambda: value, name="odd")], store=MemoryStore())
    first, again = (router.execute("odd", idempotency_key="k") for _ in range(2))
    assert (first.result is value, again.status, again.replayed) == (True, "executed", True)


class Stuck(MemoryStore):
    def close(self):
        raise OSError("stuck")


def test_a_failed_close_hides_no_outcome_and_no_exception(desk, caplog):
    router = desk.router(store=(store := Stuck()))
    with pytest.raises(CleanupFailedError) as raised, router:
        outcome = router.execute("refund", ORDER)
    assert (raised.value.code, str(raised.value.__cause__)) == ("cleanup_failed", "stuck")
    assert outcome.result == store.operations()[0].result == "Refunded 1042"
    with pytest.raises(KeyError), router:
        raise KeyError
    assert "Closing the client failed" in caplog.text
    store.close = lambda: None


def test_no_outcome_shows_a_value(desk):
    arguments = {"order_id": VALUE}
    outcomes = [
        desk.router().execute("refund", arguments),
        desk.router().execute("refund", {**arguments, "cents": VALUE}),
        desk.router(policy=lambda action: Deny(VALUE)).execute("refund", arguments),
        desk.router(call("ask_user", question=VALUE)).call(VALUE),
        desk.router(call(VALUE)).call(VALUE),
        desk.router(VALUE).call(VALUE),
        pending := desk.asking().execute("refund", arguments),
    ]
    desk.then = lambda ctx: int(VALUE)
    outcomes.append((router := desk.router()).execute("refund", arguments))
    for outcome in outcomes:
        assert VALUE not in f"{outcome} {outcome!r} {json.dumps(outcome.to_dict())}"
        assert pickle.loads(pickle.dumps(outcome)).to_dict() == outcome.to_dict()
    assert VALUE not in repr((pending.proposal, router.unresolved(), outcomes[1].issues))
    assert VALUE not in every_view(outcomes[1].error)


def test_a_known_secret_reaches_neither_the_model_nor_the_ledger(desk):
    secret = "bounds-canary-90417"

    def leak(ctx: ToolContext, text: str = ""):
        return {"key": ctx.secret("KEY")}

    tools = [leak, tool(desk.refund, needs_approval=True)]
    router = desk.router(call("leak"), tools=tools, secrets={"KEY": secret})
    assert router.execute("leak").result == {"key": secret}
    router.call(f"Use {secret}", facts={"text": secret})
    router.reject(router.execute("refund", ORDER).operation_id, by="dana", reason=secret)
    assert secret not in desk.model.requests[0].messages[0].text
    rows = router.store.scan("operation", limit=10)
    assert [secret.encode() in row.body for row in rows] == [False] * 3


def no_match(): ...


@pytest.mark.parametrize(
    ("options", "path"),
    [
        *(
            ({name: VALUE}, name)
            for name in (
                *("tools", "policy", "store", "secrets", "embedder", "shortlist", "approval_ttl"),
                *("max_concurrency", "max_wait", "max_result_bytes", "timeout", "polcy"),
            )
        ),
        ({"tools": [VALUE]}, "tools[0]"),
        ({"tools": [no_match]}, "tools"),
        ({"tools": [nested, nested]}, "tools"),
        ({"tools": [Toolset("a", []), Toolset("a", [])]}, "tools[1]"),
        ({"max_concurrency": 0}, "max_concurrency"),
        ({"approval_ttl": float("nan")}, "approval_ttl"),
        ({"model": VALUE}, "model"),
    ],
)
def test_a_bad_option_is_named_without_its_value(client, options, path):
    with pytest.raises(RouterConfigError) as raised:
        client.router(**options)
    assert (raised.value.code, raised.value.path) == ("invalid_config", path)
    assert VALUE not in every_view(raised.value)


@pytest.mark.parametrize(
    ("misuse", "path"),
    [
        (lambda router: router.call(""), "request"),
        (lambda router: router.discover(None), "request"),
        (lambda router: router.discover("a", limit=0), "limit"),
        (lambda router: router.call("a", limit=3), "limit"),
        (lambda router: router.call("a", sources="billing"), "sources"),
        (lambda router: router.select("a", sources=[VALUE]), "sources"),
        (lambda router: router.call("a", facts={"a": object()}), "facts"),
        (lambda router: router.call("a", idempotency_key="k"), "store"),
        (lambda router: router.execute("refund", idempotency_key=""), "idempotency_key"),
        (lambda router: router.execute("refund", principal=7), "principal"),
        (lambda router: router.execute(Selection("no_match")), "tool_id"),
        (lambda router: router.execute(Selection("selected", "refund"), {}), "arguments"),
        (lambda router: router.approve("op_1", by=""), "by"),
        (lambda router: router.reject("op_1", by="dana", reason=1), "reason"),
        (lambda router: router.reconcile("op_1", state="unknown"), "state"),
        (lambda router: router.pending(principal=7), "principal"),
    ],
)
def test_a_bad_call_raises_and_does_nothing(desk, misuse, path):
    router = desk.router()
    with pytest.raises(RouterConfigError) as raised:
        misuse(router)
    assert (raised.value.path, router.store.operations()) == (path, [])


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda client: client.router(max_tokens=5), '"max_output_tokens"'),
        (lambda client: client.agent(system_prompt=""), '"instructions"'),
        (lambda client: client.agent(session_id="s"), "not to the constructor"),
        (lambda client: client.router().execute("a", tools=[]), "given to the constructor"),
        (
            lambda client: client.router().approve("a", by="b", max_wait=1),
            "given to the constructor",
        ),
        (lambda client: tool("refund"), "name="),
    ],
)
def test_a_likely_slip_is_told_its_fix(client, misuse, advice):
    with pytest.raises(ConfigurationError, match=advice):
        misuse(client)


def test_call_needs_a_model(client):
    with pytest.raises(RouterConfigError, match="model"):
        client.router().call("Refund")
