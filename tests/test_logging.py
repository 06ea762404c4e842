"""What the `surefoot` logger says, and what it never says."""

import logging
import subprocess
import sys

import pytest

from surefoot import AgentError, Allow, ModuleError, ToolContext, tool
from surefoot.testing import ScriptedModel, call, http_error, skip_backoff

SECRET = "canary-3f9a1c77e2"
HOSTILE = "\x1b[2J\x9b\r\x07\u202e"


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "surefoot")

    class Log:
        def records(self):
            return [record for record in caplog.records if record.name.startswith("surefoot")]

        def lines(self):
            return [f"{record.levelname} {record.getMessage()}" for record in self.records()]

        def text(self):
            return "\n".join(map(logging.Formatter().format, self.records()))

    return Log()


def controls_in(text):
    return [each for each in text if not each.isprintable() and each != "\n"]


def test_a_run_that_goes_well_logs_nothing(client, log):
    @tool
    def find(order_id: str) -> str:
        raise ModuleError.not_found("Order", order_id)

    script = ScriptedModel(call("find", order_id="7"), call("find"), call("other"), "None.")
    assert client.agent(model=script, tools=[find]).run("Hi").output == "None."
    assert log.lines() == []


def test_retries_fallbacks_and_stops(client, serve, log):
    echo = f"private-prompt {SECRET} {HOSTILE}"
    first, second = serve(http_error(503, echo), repeat=True), serve(http_error(401, echo))
    agent = client.agent(
        model=first.model(model_id="a", api_key=SECRET),
        fallbacks=[second.model(model_id="b")],
        max_retries=1,
    )
    with skip_backoff(), pytest.raises(AgentError) as stopped:
        agent.run("private-prompt")

    code = stopped.value.attempts[0].error.code
    retry, *rest = log.lines()
    assert retry.startswith("INFO Retrying a in ") and retry.endswith(f"s after {code}")
    assert rest == [
        f"WARNING Falling back to b after {code}",
        f"INFO Run {stopped.value.run_id!r} stopped: authentication_error",
    ]


@pytest.fixture(params=["Tool 'pay' crashed", "The policy failed on 'pay'", "A listener failed"])
def crash(request, client, log):
    """`crash(text)` has one kind of the host's code raise that text, in a chain of exceptions."""

    def run(text):
        def fail_if(culprit):
            if request.param.startswith(culprit):
                try:
                    raise KeyError(text)
                except KeyError as cause:
                    error = RuntimeError(text)
                    error.add_note(text)
                    raise error from cause

        @tool
        def pay() -> None:
            fail_if("Tool")

        def policy(action):
            ToolContext(None, secrets={"KEY": SECRET}).secret("KEY")
            fail_if("The policy")
            return Allow()

        def listen(event):
            if event.type == "tool.end":
                fail_if("A listener")

        script = ScriptedModel(call("pay"), "Done.")
        client.agent(model=script, tools=[pay], policy=policy, on_event=listen).run("Pay")
        [line] = log.lines()
        assert line.startswith(f"ERROR {request.param}")

    return run


def test_a_crash_is_an_error_with_its_traceback_and_no_secret(crash, log):
    crash(f"refused {SECRET}")
    assert "RuntimeError: refused [redacted]" in log.text()
    assert "in fail_if" in log.text()
    assert SECRET not in log.text() + repr([vars(record) for record in log.records()])


def test_a_crash_cannot_drive_the_terminal(crash, log):
    crash(f"no such order: {HOSTILE}")
    assert "no such order" in log.text()
    assert controls_in(log.text()) == []


def test_nothing_is_printed_until_the_host_sets_up_logging():
    program = """
from surefoot import Agent, tool
from surefoot.testing import ScriptedModel, call
Agent(model=ScriptedModel(call("f"), "Done."), tools=[tool(lambda: 1 / 0, name="f")]).run("Hi")
"""

    def printed(setup):
        return subprocess.check_output(
            [sys.executable, "-c", setup + program], stderr=subprocess.STDOUT, text=True
        )

    assert printed("") == ""
    assert "ZeroDivisionError" in printed("import logging; logging.basicConfig()")
