"""examples/support_service.py as two uvicorn processes over one PostgreSQL, driven by HTTP."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from support import eventually
from surefoot.testing import call, hang, http_error, raw

pytestmark = pytest.mark.integration

EXAMPLES = Path(__file__).parents[2] / "examples"
ANA, STAFF = {"X-Customer": "ana"}, {"X-Staff": "dana"}
REFUND = call("refund", order_id="1042", cents=500)


@contextmanager
def worker(environment, log):
    """An HTTP client for a new uvicorn process, which must end without a complaint."""
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        options = f"--fd {listener.fileno()} --log-level warning support_service:app".split()
        process = subprocess.Popen(
            [sys.executable, "-X", "dev", "-m", "uvicorn", "--app-dir", EXAMPLES, *options],
            env=environment,
            pass_fds=[listener.fileno()],
            stderr=output,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
            yield http
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    finally:
        process.kill()
        process.wait()
    # On a busy machine, asyncio's debug mode remarks on slow steps.
    assert [line for line in log.read_text().splitlines() if "Executing <" not in line] == []


@pytest.fixture
def shop(serve, postgres, tmp_path):
    """`shop(*script)` starts a model, a payment service and the workers `one` and `two`."""
    may_answer = threading.Event()
    may_answer.set()

    def pay(request):
        assert may_answer.wait(60)
        return raw({"paid": True})

    def start(*script):
        model, payments = serve(*script), serve(pay, repeat=True)
        environment = os.environ | {
            "DATABASE_URL": postgres.address,
            "PAYMENTS_URL": f"{payments.url}/chat/completions",  # a path that it answers
            "SUREFOOT_MODEL": "openai_compatible:scripted",
            "SUREFOOT_BASE_URL": model.url,
            "no_proxy": "127.0.0.1",
        }
        one, two = (stack.enter_context(worker(environment, tmp_path / log)) for log in "12")
        stack.callback(may_answer.set)
        return SimpleNamespace(
            one=one, two=two, model=model, payments=payments, may_answer=may_answer
        )

    with ExitStack() as stack:
        yield start


def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    blocks = (block.split("\n") for block in response.text.removesuffix("\n\n").split("\n\n"))
    return [
        (name.removeprefix("event: "), json.loads(data.removeprefix("data: ")))
        for name, data in blocks
    ]


def say(http, message, customer=ANA):
    return events_of(http.post("/sessions/s1", json={"message": message}, headers=customer))


def resume(http, run_id, customer=ANA):
    return events_of(http.post(f"/runs/{run_id}/resume", headers=customer))


def text_of(events):
    return "".join(data["text"] for name, data in events if name == "text")


def decided_refund(shop, approve=True):
    name, pause = say(shop.one, "Refund order 1042")[-1]
    assert name == "paused"
    [proposal] = shop.two.get("/proposals", headers=STAFF).json()
    arguments = {"order_id": "1042", "cents": 500}
    assert proposal == {"id": pause["proposals"][0], "customer": "ana", "arguments": arguments}
    decision = shop.two.post(
        f"/proposals/{proposal['id']}", json={"approve": approve}, headers=STAFF
    )
    assert decision.json()["decided_by"] == "dana"
    assert shop.payments.requests == []
    return pause["run_id"], proposal["id"]


def test_a_refund_pauses_on_one_worker_and_finishes_on_the_other(shop):
    answer = 'Refunded.\r\n\r\nevent: done\ndata: {"forged": true}\n\n\u2028Bye'
    shop = shop(REFUND, answer, "You are welcome.")
    run_id, proposal_id = decided_refund(shop)

    eve = {"X-Customer": "eve"}
    assert resume(shop.two, run_id, eve)[-1][1]["code"] == "wrong_principal"
    assert say(shop.two, "What did Ana say?", eve)[-1][1]["code"] == "wrong_principal"

    events = resume(shop.two, run_id)
    assert text_of(events) == answer
    assert [each for each in events if each[0] == "done"] == [
        ("done", {"side_effect_state": "completed"})
    ]
    assert resume(shop.one, run_id)[-1][0] == "error"
    [payment] = shop.payments.requests
    assert payment.json == {"customer": "ana", "order_id": "1042", "cents": 500}
    assert payment.headers["idempotency-key"] == proposal_id

    assert text_of(say(shop.one, "Thanks")) == "You are welcome."
    assert "Refunded 500 cents." in shop.model.requests[-1].body.decode()


def test_a_rejected_refund_is_not_paid_and_failures_are_told(shop):
    shop = shop(REFUND, "I may not refund that.", http_error(401, "Key of account 77 is void"))
    run_id, _ = decided_refund(shop, approve=False)
    assert resume(shop.one, run_id)[-1] == ("done", {"side_effect_state": "not_started"})
    assert shop.payments.requests == []

    events = say(shop.two, "Why?")
    assert events[-1][1]["code"] == "authentication_error"
    assert "account 77" not in str(events)
    assert (
        shop.one.post("/proposals/op_x", json={"approve": True}, headers=STAFF).status_code == 404
    )
    assert shop.one.get("/proposals", headers=ANA).status_code == 422


@pytest.mark.parametrize("comes_back_to", ["the run", "the session"])
def test_a_customer_leaves_in_mid_refund(shop, postgres, comes_back_to):
    shop = shop(REFUND, "It went through.", "You are welcome.")
    run_id, proposal_id = decided_refund(shop)

    shop.may_answer.clear()
    with shop.two.stream("POST", f"/runs/{run_id}/resume", headers=ANA):
        shop.payments.wait_for_request(timeout=60)
    store = postgres.open()
    eventually(lambda: store.operations()[0].status == "cancelled")
    assert shop.one.get("/unresolved", headers=STAFF).json() == [proposal_id]

    shop.may_answer.set()
    eventually(lambda: shop.one.get("/unresolved", headers=STAFF).json() == [])
    assert [(op.status, op.side_effect_state) for op in store.operations()] == [
        ("executed", "completed")
    ]

    if comes_back_to == "the run":
        events = resume(shop.one, run_id)
        assert events[-1] == ("done", {"side_effect_state": "completed"})
    else:
        events = say(shop.one, "Did it work?")
    assert text_of(events) == "It went through."
    assert "Refunded 500 cents." in shop.model.requests[-1].body.decode()
    assert text_of(say(shop.two, "Thanks")) == "You are welcome."
    assert len(shop.payments.requests) == 1


def test_a_refund_that_is_still_unknown_is_told_as_such_and_not_sent_again(shop):
    shop = shop(REFUND, REFUND, "I cannot tell yet.")
    run_id, _ = decided_refund(shop)
    shop.may_answer.clear()
    with shop.two.stream("POST", f"/runs/{run_id}/resume", headers=ANA):
        shop.payments.wait_for_request(timeout=60)

    def resumed():
        name, data = resume(shop.one, run_id)[-1]
        return data.get("code") != "conflict" and (name, data)  # until `two` has let go of it

    assert eventually(resumed) == ("done", {"side_effect_state": "unknown"})
    assert len(shop.payments.requests) == 1


def test_a_customer_who_leaves_in_mid_answer_stops_the_model(shop):
    shop = shop(hang("Let me "), "Hello again.")
    with shop.one.stream("POST", "/sessions/s1", json={"message": "Hi"}, headers=ANA) as response:
        assert "event: text" in response.iter_lines()
    assert shop.model.requests[0].closed.wait(10)
    assert text_of(say(shop.two, "Hello?")) == "Hello again."
