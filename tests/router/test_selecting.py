"""`call`, `select` and `discover`: scope, the model's replies, large scopes, and failures."""

import pickle

import pytest
from router_support import Desk, facts_of, shown

from surefoot import (
    AgentError,
    CancelToken,
    RateLimitError,
    RouterOperationError,
    Tool,
    ToolCall,
    Toolset,
)
from surefoot.testing import ScriptedModel, call, http_error, skip_backoff

REFUND = call("refund", order_id="1042")
ASKED = "Refund order 1042"


@pytest.fixture
def desk(client):
    return Desk(client)


def named(name, description=""):
    return Tool.from_schema(name, description, {"type": "object"}, lambda arguments: name)


def test_a_request_is_routed_in_every_dialect(desk, serve, dialect):
    server = serve(lambda request: call("billing_refund", order_id="1042"))
    router = desk.router(
        tools=[Toolset("billing", [desk.refund])],
        model=server.model(dialect),
        instructions="Amounts are in euros.",
    )
    outcome = router.call(ASKED, facts={"shop": "Oslo"})
    assert (outcome.tool_id, outcome.result) == ("billing.refund", "Refunded 1042")
    assert all(word in server.requests[0].body for word in (b"in euros", b"Oslo", b"order 1042"))


def test_selection_retries_and_falls_back(desk, serve):
    primary, backup, events = serve(http_error(500), repeat=True), serve(REFUND), []
    router = desk.router(model=primary.model(), fallbacks=[backup.model()], on_event=events.append)
    with skip_backoff():
        assert router.call(ASKED).status == "executed"
    assert (len(primary.requests), len(desk.paid)) == (3, 1)
    assert {"model.retry", "model.fallback", "tool.end"} <= {event.type for event in events}


def test_a_tool_out_of_scope_is_neither_shown_nor_run(desk):
    tools = [Toolset("billing", [desk.refund]), Toolset("mail", [named("send")]), named("loose")]
    router = desk.router(call("billing.refund", order_id="1042"), tools=tools)
    outcome = router.call(ASKED, sources=["mail"])
    assert (outcome.code, desk.paid) == ("tool_not_found", [])
    assert shown(desk.model.requests[0]) == ["mail.send"]
    assert [each.id for each in router.discover("refund send loose", sources=["mail"])] == [
        "mail.send"
    ]
    assert router.call(ASKED, sources=[]).status == "no_match"
    assert len(desk.model.requests) == 1


@pytest.mark.parametrize(
    ("reply", "status", "question"),
    [
        (call("no_match"), "no_match", None),
        ("I cannot do that.", "no_match", None),
        (call("ask_user", question="Which order?"), "needs_input", "Which order?"),
        ("Which order?", "needs_input", "Which order?"),
        (call("refund"), "needs_input", "What is the value of order_id?"),
        ([REFUND, call("ask_user", question="Sure?")], "needs_input", "Sure?"),
        (
            [REFUND, call("refund", order_id="1043")],
            "needs_input",
            "Which single action should be taken?",
        ),
    ],
)
def test_a_reply_that_is_not_one_whole_call_runs_nothing(desk, reply, status, question):
    router = desk.router(reply, reply)
    for answer in (router.call("Refund 1042 and 1043"), router.select("Refund 1042 and 1043")):
        assert (answer.status, getattr(answer, "question", None)) == (status, question)
    assert desk.paid == []


def test_a_call_that_the_model_says_twice_runs_once(desk):
    assert desk.router([REFUND, REFUND]).call(ASKED).status == "executed"
    assert len(desk.paid) == 1


def test_garbled_arguments_are_invalid(desk):
    outcome = desk.router(ToolCall("1", "refund", {}, malformed='{"order')).call(ASKED)
    assert (outcome.status, desk.paid) == ("invalid_arguments", [])


def test_select_runs_and_records_nothing_until_it_is_executed(desk):
    asked = []
    router = desk.router(REFUND, policy=asked.append)
    selection = router.select(ASKED, facts={"cents": 7})
    assert (selection.tool_id, selection.arguments) == ("refund", {"order_id": "1042", "cents": 7})
    assert asked == desk.paid == router.store.operations() == []
    assert "1042" not in repr(selection)
    assert router.execute(selection).status == "denied"
    assert desk.router().execute(pickle.loads(pickle.dumps(selection))).status == "executed"


def test_select_raises_the_models_failure(desk, serve):
    router = desk.router(model=serve(http_error(429, retry_after=60)).model())
    with pytest.raises(RouterOperationError) as raised:
        router.select(ASKED)
    error = raised.value
    for each in (error, pickle.loads(pickle.dumps(error)), AgentError.from_dict(error.to_dict())):
        assert (type(each), type(each.error)) == (RouterOperationError, RateLimitError)
        assert (each.stage, each.code) == ("select", "rate_limit_error")
        assert (each.retryable, each.retry_after, each.side_effect_state) == (
            True,
            60,
            "not_started",
        )


def test_select_raises_for_invalid_arguments(desk):
    with pytest.raises(RouterOperationError) as raised:
        desk.router(call("refund", order_id="1042", cents="all")).select(ASKED)
    assert (raised.value.stage, raised.value.error.issues[0].path) == ("validate", "cents")


def test_discover_raises_its_failures(desk):
    router, token = desk.router(embedder=lambda texts: 1 / 0), CancelToken()
    token.cancel()
    for options, code in (({}, "internal_error"), ({"cancel": token}, "aborted")):
        with pytest.raises(RouterOperationError) as raised:
            router.discover(ASKED, **options)
        assert (raised.value.stage, raised.value.code) == ("discover", code)


class TestALargeScope:
    MONEY_BACK = "I want my money back"

    @pytest.fixture
    def route(self, client):
        def route(request, *script):
            shop = [named(f"report_{n}", "Draw a chart.") for n in range(99)]
            shop.append(named("refund", "Reverse a payment."))
            tools = [Toolset("shop", shop), Toolset("staff", [named("payment", "Pay a salary.")])]
            model = ScriptedModel(*script)
            router = client.router(tools=tools, model=model, shortlist=8)
            return router.call(request, sources=["shop"]), list(map(shown, model.requests))

        return route

    def test_the_best_come_first_in_one_request(self, route):
        outcome, [menu] = route("Reverse my payment", call("shop.refund"))
        assert (outcome.result, menu[0], len(set(menu))) == ("refund", "shop.refund", 8)

    @pytest.mark.parametrize("asked", [MONEY_BACK, "Money back for the chart"])
    def test_the_model_finds_a_tool_that_shares_no_word_with_the_request(self, route, asked):
        search = call("no_match", keywords="reimburse payment")
        outcome, [first, second] = route(asked, search, call("shop.refund"))
        assert (outcome.result, second) == ("refund", ["shop.refund"])
        assert len(first) == 8 and all(each.startswith("shop.report") for each in first)

    @pytest.mark.parametrize("arguments", [{}, {"keywords": 1}, {"keywords": "salary"}])
    def test_keywords_that_find_nothing_in_scope_are_no_match(self, route, arguments):
        outcome, menus = route(self.MONEY_BACK, call("no_match", **arguments))
        assert (facts_of(outcome), len(menus)) == (
            ("no_match", "select", "no_match", "not_started"),
            1,
        )

    def test_the_model_searches_only_once(self, route):
        outcome, [first, second] = route(self.MONEY_BACK, *[call("no_match", keywords="chart")] * 2)
        assert (outcome.status, len(second), set(first) & set(second)) == ("no_match", 8, set())
