"""A router's model cannot make up an identifier."""

import pytest

from surefoot import Email, tool
from surefoot.testing import ScriptedModel, call

UUID = "123e4567-e89b-12d3-a456-426614174000"


@tool(grounded=["cents", "shares"])
def act(
    order_id: str | int | None = None,
    order_ids: list[str] = (),
    customerId: str = "",
    to: Email | None = None,
    cents: int = 0,
    shares: dict[str, int] | None = None,
    lines: list[dict] = (),
    note: str = "",
    paid: str = "",
):
    return order_id


def route(client, request, arguments, facts=None):
    router = client.router(tools=[act], model=ScriptedModel(call("act", **arguments)))
    return router.call(request, facts=facts)


@pytest.mark.parametrize(
    ("asked", "arguments"),
    [
        ("Refund order 1042.", {"order_id": "1042"}),
        ("Refund (#1042), please", {"order_id": 1042.0}),
        ("Undo 'A-17'", {"order_id": "A-17"}),
        ("Undo c_7's order", {"customerId": "c_7"}),
        ("请给订单1042退款", {"order_id": "1042"}),
        ("Refund 10421 and 1042", {"order_ids": ["1042", "10421"]}),
        ("Refund 1042,1043", {"order_ids": ["1042", "1043"]}),
        ("Tell 'Ann@Example.com'.", {"to": "ann@example.com"}),
        ("Tell o'brien@example.com", {"to": "o'brien@example.com"}),
        (f"See {UUID.upper()}", {"note": f"About {UUID}"}),
        ("Give ann 60", {"shares": {"ann": 60}}),
        ("Anything", {"order_id": None, "note": "Free text 77", "paid": "yes"}),
    ],
)
def test_what_the_request_says_is_grounded(client, asked, arguments):
    assert route(client, asked, arguments).status == "executed"


@pytest.mark.parametrize(
    ("asked", "name", "value"),
    [
        *((asked, "order_id", "104") for asked in ("it", "1042", "A-104", "104.5", "x_104")),
        ("Refund A17", "order_id", "a17"),
        ("Refund it", "order_id", ""),
        ("Refund it", "customerId", "c_7"),
        ("Refund 1042", "order_ids", ["1042", "1043"]),
        ("Refund 1042", "lines", [{"item": {"id": 9}}]),
        ("Pay 1,500", "cents", 1),
        ("Pay 1,500", "cents", 500),
        ("Give ann 60", "shares", {"eve": 60}),
        ("Tell joann@example.com", "to", "ann@example.com"),
        ("Tell ann@example.com.au", "to", "ann@example.com"),
        ("Tell o'brien@example.com", "to", "brien@example.com"),
        ("Tell ann@example.com", "note", "Copy to eve@example.com"),
        ("Look it up", "note", f"About {UUID}"),
    ],
)
def test_anything_else_is_asked_for(client, asked, name, value):
    assert route(client, asked, {name: value}).question == f"What is the value of {name}?"


@pytest.mark.parametrize("arguments", [{}, {"order_id": "1042"}])
def test_a_fact_fixes_its_parameter(client, arguments):
    assert route(client, "Refund 1042", arguments, {"order_id": "7", "shop": "Oslo"}).result == "7"


def test_a_facts_value_grounds_but_its_name_does_not(client):
    facts = {"recent": [{"number": 1042}], "totals": {"A17": 5}}
    assert route(client, "Refund it", {"order_ids": ["1042", "A17"]}, facts).status == "executed"
    assert route(client, "Refund it", {"order_id": "recent"}, facts).status == "needs_input"


def test_a_fact_is_validated_too(client):
    assert route(client, "Pay", {}, {"cents": "5"}).status == "invalid_arguments"
