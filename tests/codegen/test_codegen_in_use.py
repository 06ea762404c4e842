"""A user's errors, wherever the SDK's own go."""

import json
import pickle
import subprocess
import sys

import pytest

from surefoot import Toolset
from surefoot.errors import AgentError, ErrorCode, RouterOperationError
from surefoot.testing import call

PROGRAM = """
import sys
from payment_errors import CardDeclinedError, card_declined
from surefoot import Agent
from surefoot.errors import ToolExecutionError
from surefoot.testing import ScriptedModel, call

def charge(last4: str) -> str:
    "Charge a card."
    raise card_declined(last4, "expired")

model = ScriptedModel(call("charge", last4="4242"))
try:
    Agent(name="shop", model=model, tools=[charge], on_tool_error="raise").run("Pay")
except ToolExecutionError as error:
    assert isinstance(error.__cause__, CardDeclinedError)
    print(error.__cause__.what_happened)
assert not {"yaml", "jinja2"} & set(sys.modules)
"""


@pytest.fixture
def charge(payments):
    def charge(last4: str) -> str:
        """Charge a card."""
        raise payments.card_declined(last4) if last4 else payments.gateway_down("No answer")

    return charge


def test_the_model_reads_it(client, serve, payments, charge):
    server = serve(call("charge", last4="4242"), "Try another card.")
    agent = client.agent(name="shop", model=server.model("openai_compatible"), tools=[charge])
    assert agent.run("Pay").output == "Try another card."
    read = json.loads(server.requests[-1].json["messages"][-1]["content"])
    assert read == payments.card_declined("4242").to_result()


def test_a_router_outcome_holds_it(client, payments, charge):
    router = client.router(tools=[Toolset("billing", [charge])])
    declined = router.execute("billing.charge", {"last4": "4242"})
    assert (declined.status, declined.code) == ("failed", payments.PaymentCode.CARD_DECLINED)
    assert isinstance(declined.error, payments.CardDeclinedError)
    assert declined.side_effect_state == "completed"
    lost = router.execute("billing.charge", {"last4": ""})
    assert (lost.code, lost.side_effect_state, lost.retryable) == ("gateway_down", "unknown", False)


def test_a_wrapper_keeps_its_class_and_its_cause(payments):
    error = RouterOperationError(stage="select")
    error.error = cause = payments.card_declined("4242")
    error.code, error.number = cause.code, cause.number
    for back in (pickle.loads(pickle.dumps(error)), AgentError.from_dict(error.to_dict())):
        assert (type(back), back.stage) == (RouterOperationError, "select")
        assert (type(back.error), back.code, back.number) == (type(cause), "card_declined", 7001)


@pytest.mark.integration
@pytest.mark.timeout(600)
def test_an_installed_wheel_generates_errors_that_an_agent_raises(root, tmp_path, payments_text):
    def run(*command, status=0):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    run("uv", "build", root, "--out-dir", "dist")  # the wheel is built from the sdist
    run("uv", "venv", "--python", sys.executable, "venv")
    run("uv", "pip", "install", "--python", "venv", *tmp_path.glob("dist/*.whl"))
    programs = tmp_path / "venv/bin"
    catalogue = tmp_path / "errors.yaml"
    command = programs / "surefoot-codegen", catalogue, "--python", "payment_errors.py"

    catalogue.write_text(f"{payments_text}    code: {ErrorCode.NOT_FOUND}\n", "utf-8")
    assert "clashes with the SDK's NotFoundError" in run(*command, status=1)
    catalogue.write_text(payments_text, "utf-8")
    run(*command)
    assert run(programs / "python", "-c", PROGRAM) == "Card 4242 was declined: expired\n"
