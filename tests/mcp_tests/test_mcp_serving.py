"""Our server, called by the official client and by our own."""

import asyncio
import dataclasses
import datetime
import json
import runpy
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from mcp import Client, StdioServerParameters
from mcp_support import free_port, hosted, listening

from support import eventually, in_thread, unwrapped
from surefoot import (
    Allow,
    Attachment,
    CancelToken,
    Deny,
    ModuleError,
    RequireApproval,
    ToolContext,
    Toolset,
    tool,
)
from surefoot.errors import InternalError, RateLimitError
from surefoot.mcp import MCPServer, asgi_app
from surefoot.testing import ScriptedModel, call
from surefoot_codegen.cli import main as codegen

PICTURE = Attachment("image/png", b"\x89PNG")
DOCUMENT = Attachment("application/pdf", b"%PDF")
eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


@dataclasses.dataclass
class Order:
    order_id: str
    placed: datetime.datetime


@tool(effect="read")
def get_order(order_id: str) -> Order:
    """Look an order up."""
    if order_id != "1":
        raise ModuleError.not_found("Order", order_id)
    return Order(order_id, datetime.datetime(2026, 1, 2))


@tool(effect="idempotent")
async def total(amounts: list[int]) -> int:
    return sum(amounts)


def crash():
    raise ValueError("row 7 of customers.csv")


def leave():
    sys.exit("row 7")


def mistyped() -> int:
    return "three"


def pictures() -> list[str | Attachment]:
    return ["Both", PICTURE, DOCUMENT]


def same(value):
    return value


def whoami(ctx: ToolContext) -> str:
    return f"{ctx.principal} {ctx.deps}"


@pytest.fixture
def host():
    with ExitStack() as stack:
        yield lambda *served, **options: stack.enter_context(hosted(asgi_app(*served, **options)))


def officially(server, mode, *calls):
    """The tools by name, then each call's result, through the official client."""

    async def session():
        async with Client(server, mode=mode) as client:
            tools = {each.name: each for each in (await client.list_tools()).tools}
            return [tools, *[await client.call_tool(*each) for each in calls]]

    return asyncio.run(session())


@eras
def test_the_official_client_reads_definitions_and_results(host, mode):
    tools, order, added, shown = officially(
        host([Toolset("shop", [get_order]), total, pictures]),
        mode,
        ("shop.get_order", {"order_id": "1"}),
        ("total", {"amounts": [1, 2]}),
        ("pictures",),
    )
    hints = [each.annotations for each in tools.values()]
    assert [(h.read_only_hint, h.idempotent_hint, h.destructive_hint) for h in hints] == [
        (True, True, False),
        (False, True, True),
        (False, False, True),
    ]
    listed = tools["shop.get_order"]
    assert (listed.description, listed.input_schema) == ("Look an order up.", get_order.schema)
    assert listed.output_schema["required"] == ["order_id", "placed"]
    assert order.structured_content == {"order_id": "1", "placed": "2026-01-02T00:00:00"}
    assert (added.structured_content, added.content[0].text) == ({"result": 3}, "3")
    assert [block.type for block in shown.content] == ["text", "image", "resource"]


@eras
def test_failures_go_out_in_the_wire_shape(host, mode):
    _, *results = officially(
        host([get_order, total, crash, leave, mistyped]),
        mode,
        ("get_order", {"order_id": "42"}),
        ("total", {"amounts": [1, "two"]}),
        ("crash",),
        ("leave",),
        ("mistyped",),
        ("approve",),
    )
    assert all(each.is_error for each in results)
    shapes = [each.structured_content for each in results]
    assert [json.loads(each.content[0].text) for each in results] == shapes
    assert [shape["code"] for shape in shapes] == [3004, 1001, 5001, 5001, 3202, 1202]
    assert shapes[0] == ModuleError.not_found("Order", "42").to_result()
    assert shapes[1]["metadata"] == {"issues": [{"path": "amounts[1]", "code": "type"}]}
    assert "row 7" not in repr(results)
    assert results[4].content[1].text == "three"


def test_values_come_back_as_they_were_returned(host, client):
    router = client.router(tools=[MCPServer.http("s", host([same, pictures]), trusted=True)])
    for value in ("", "3", 3, None, False, [], [1], {}, {"result": 1}, {"success": False}):
        assert router.execute("s.same", {"value": value}).result == value
    assert router.execute("s.pictures").result == ["Both", PICTURE, DOCUMENT]


def test_errors_come_back_as_the_same_class(host, client, tmp_path):
    catalogue = Path(__file__).parents[1] / "codegen" / "payments.yaml"
    assert codegen([str(catalogue), "--python", str(tmp_path / "payments.py")]) == 0
    payments = runpy.run_path(str(tmp_path / "payments.py"))
    raised = [
        payments["insufficient_funds"]("4242", 1.5),
        payments["gateway_down"]("No answer"),
        ModuleError.rate_limit_error(30),
        ModuleError.api_error("Refused", {"status": 400}),
    ]
    raised[3].side_effect_state = "completed"

    @tool(effect="read")
    def fail(n: int):
        raise raised[n]

    router = client.router(tools=[MCPServer.http("s", host([fail, crash]), trusted=True)])
    errors = [router.execute("s.fail", {"n": n}).error for n in range(len(raised))]
    for sent, error in zip(raised, errors, strict=True):
        assert (type(error), error.to_result()) == (type(sent), sent.to_result())
        assert error.side_effect_state == sent.side_effect_state
    assert errors[0].short_by == 1.5
    assert (type(errors[2]), errors[2].retry_after, errors[2].retryable) == (
        RateLimitError,
        30,
        True,
    )
    crashed = router.execute("s.crash")
    assert (type(crashed.error), crashed.side_effect_state) == (InternalError, "unknown")


def test_a_served_router_keeps_its_policy_and_approvals(host, client):
    paid = []

    def refund(amount: int):
        paid.append(amount)

    def policy(action):
        amount = action.arguments["amount"]
        if amount < 0:
            raise RuntimeError("rule 12")
        return Allow() if amount < 10 else (RequireApproval if amount < 99 else Deny)("rule 12")

    router = client.router(tools=[refund], policy=policy)
    url = host(unwrapped(router), principal="partner")
    calls = [("refund", {"amount": amount}) for amount in (1, 50, 500, -1)]
    tools, small, held, denied, undecided = officially(url, "auto", *calls)
    assert list(tools) == ["refund"]
    assert not small.is_error
    assert [r.structured_content["code"] for r in (held, denied, undecided)] == [6402, 6401, 6401]
    assert "rule 12" not in repr((held, denied, undecided))
    (proposal,) = router.pending(principal="partner")
    assert (held.structured_content["metadata"], paid) == ({"proposal_id": proposal.id}, [1])
    assert router.approve(proposal.id, by="dana").status == "executed"
    assert paid == [1, 50]


def test_the_host_names_the_principal(host, client):
    users = {"Bearer dana-token": "dana", "Bearer nobody-token": None}
    url = host([whoami], principal=lambda r: users[r.headers["authorization"]], deps="db")

    def ask(token):
        headers = {"Authorization": f"Bearer {token}"}
        source = MCPServer.http("s", url, headers=headers, trusted=True)
        return client.router(tools=[source]).execute("s.whoami")

    assert ask("dana-token").result == "dana db"
    for token in ("nobody-token", "unheard-of"):
        assert "HTTP 401" in str(ask(token).error)


def test_requests_from_other_sites_are_refused(host):
    url = host([same], allowed_hosts=["127.0.0.1", "tools.example"])
    who = {"protocolVersion": "2025-11-25", "capabilities": {}}
    who["clientInfo"] = {"name": "test", "version": "1"}
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": who}

    def status(url, **headers):
        headers["accept"] = "application/json, text/event-stream"
        return httpx.post(url, json=hello, headers=headers, trust_env=False).status_code

    assert status(url) == status(url, host="tools.example") == 200
    default = host([same])
    assert status(default, host="tools.example") == 421
    assert status(default, origin="https://tools.example") == 403


def test_cancelling_reaches_a_served_tool(host, client):
    started, told, token = threading.Event(), [], CancelToken()

    def wait(ctx: ToolContext):
        started.set()
        told.append(ctx.cancel.wait(20))

    router = client.router(tools=[MCPServer.http("s", host([wait]), trusted=True)])
    waiting = in_thread(router.execute, "s.wait", cancel=token)
    assert started.wait(20)
    token.cancel()
    assert waiting.result().side_effect_state == "unknown"
    assert eventually(lambda: told) == [True]


CHATTY = """
import os, sys
from surefoot.mcp import serve

def greet(name: str) -> str:
    print("from print", end="")
    os.write(1, b"from below")
    return f"Hello, {name}"

print("before serving")
serve([greet], port=int(sys.argv[1]) if sys.argv[1:] else None)
"""


def test_prints_stay_off_the_wire():
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    meta["io.modelcontextprotocol/clientCapabilities"] = {}
    params = {"name": "greet", "arguments": {"name": "Zoë"}, "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", CHATTY], env={}, **pipes) as server:
        server.stdin.write(json.dumps(request).encode() + b"\n")
        server.stdin.flush()
        answer = json.loads(server.stdout.readline())
        rest, said = server.communicate()
    assert answer["result"]["structuredContent"] == {"result": "Hello, Zoë"}
    assert (rest, server.returncode) == (b"", 0)
    assert all(words in said for words in (b"from print", b"from below", b"before serving"))


@pytest.mark.integration
@eras
def test_the_official_client_calls_serve_on_both_transports(mode):
    greeting, port = ("greet", {"name": "Dana"}), free_port()
    child = StdioServerParameters(command=sys.executable, args=["-c", CHATTY])
    assert officially(child, mode, greeting)[1].content[0].text == "Hello, Dana"
    with listening([sys.executable, "-c", CHATTY, str(port)], port):
        _, result = officially(f"http://127.0.0.1:{port}/mcp", mode, greeting)
    assert result.content[0].text == "Hello, Dana"


def test_lost_contact_behind_the_server_refuses_the_whole_tool(host, client):
    paid = []

    def pay(note: str):
        paid.append(note)
        raise httpx.ReadTimeout("the bank is silent")

    model = ScriptedModel(call("bank.pay", note="first"), call("bank.pay", note="retry"), "Unsure")
    bank = MCPServer.http("bank", host([pay]), trusted=True)
    result = client.agent(model=model, tools=[bank]).run("Pay")
    assert (paid, result.steps[1].tool_results[0].code) == (["first"], "outcome_unknown")
