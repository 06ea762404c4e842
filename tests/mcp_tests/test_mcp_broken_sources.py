"""Servers that never work, and options that cannot."""

import subprocess
import sys

import pytest
from mcp_support import free_port, is_running

from support import eventually, every_view, in_thread
from surefoot import CancelToken
from surefoot.errors import CatalogueStaleError, ConfigurationError
from surefoot.mcp import MCPServer, asgi_app, serve
from surefoot.testing import ScriptedModel, call

HANGS = "import os, sys; print(os.getpid(), file=open(sys.argv[1], 'a')); sys.stdin.read()"


def ping() -> str:
    return "pong"


def test_a_server_that_cannot_start_says_why(client):
    script = "import os, sys; sys.exit('bad token ' + os.environ['SHOP_TOKEN'])"
    sources = {
        "No such file": MCPServer.stdio("a", "/no/such/program"),
        "bad token [redacted]": MCPServer.stdio(
            "b", sys.executable, ["-c", script], env={"SHOP_TOKEN": "opensesame-4"}
        ),
        "connection": MCPServer.http("c", f"http://127.0.0.1:{free_port()}/?key=opensesame-5"),
    }
    router = client.router(tools=[ping, *sources.values()])
    for reason, source in sources.items():
        outcome = router.execute(f"{source.name}.anything")
        assert (outcome.code, outcome.side_effect_state) == ("catalogue_stale", "not_started")
        assert reason in str(outcome.error)
        assert "opensesame" not in every_view(outcome.error)
    assert [match.id for match in router.discover("ping")] == ["ping"]


def test_an_agent_whose_only_source_is_broken_says_so(client):
    model = ScriptedModel("Made up")
    agent = client.agent(model=model, tools=[MCPServer.stdio("a", "/no/such/program")])
    with pytest.raises(CatalogueStaleError, match="No such file"):
        agent.run("Go")
    assert model.requests == []


def test_a_hanging_server_holds_up_only_the_first_turn(client, tmp_path):
    pids = tmp_path / "pids"
    hanging = MCPServer.stdio("slow", sys.executable, ["-c", HANGS, pids], start_timeout=1)
    agent = client.agent(model=ScriptedModel(*[call("ping")] * 9, "Done"), tools=[hanging, ping])
    assert agent.run("Go", timeout=8).output == "Done"
    agent.close()
    assert 1 <= len(pids.read_text().split()) <= 3
    assert not any(is_running(int(pid)) for pid in pids.read_text().split())


def test_a_malformed_response_ends_the_wait(client):
    script = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": 7}), flush=True)
"""
    router = client.router(tools=[MCPServer.stdio("odd", sys.executable, ["-c", script])])
    assert "The response is malformed" in str(router.execute("odd.anything").error)


@pytest.mark.integration
def test_a_child_that_will_not_exit_is_killed(client, tmp_path):
    pids = tmp_path / "pids"
    script = f"import signal, time; signal.signal(15, signal.SIG_IGN); {HANGS}; time.sleep(100)"
    router = client.router(tools=[MCPServer.stdio("a", sys.executable, ["-c", script, pids])])
    assert router.execute("a.anything", timeout=0.1).status == "timed_out"
    pid = int(eventually(lambda: pids.exists() and pids.read_text()))
    router.close()
    assert not is_running(pid)


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_waiting_for_a_start_can_be_ended(client, tmp_path, how):
    pids, token = tmp_path / "pids", CancelToken()
    hanging = MCPServer.stdio("slow", sys.executable, ["-c", HANGS, pids], start_timeout=100)
    router = client.router(tools=[hanging])
    waiting = in_thread(router.execute, "slow.anything", cancel=token)
    eventually(lambda: pids.exists() and pids.read_text())
    token.cancel() if how == "cancel" else router.close()
    outcome = waiting.result(10)
    assert outcome.code == ("aborted" if how == "cancel" else "catalogue_stale")
    assert outcome.side_effect_state == "not_started"
    router.close()
    assert not is_running(int(pids.read_text()))


@pytest.mark.parametrize(
    ("path", "make"),
    [
        ("name", lambda: MCPServer.stdio("a.b", "x")),
        ("command", lambda: MCPServer.stdio("a", ["npx", "x"])),
        ("args", lambda: MCPServer.stdio("a", "x", "--flag")),
        ("args[0]", lambda: MCPServer.stdio("a", "x", [8080])),
        ("env", lambda: MCPServer.stdio("a", "x", env={"TOKEN": None})),
        ("trusted", lambda: MCPServer.stdio("a", "x", trusted="no")),
        ("start_timeout", lambda: MCPServer.stdio("a", "x", start_timeout=0)),
        ("url", lambda: MCPServer.http("a", "localhost:80")),
        ("headers", lambda: MCPServer.http("a", "http://localhost", headers={"A": "b\r\nC: d"})),
        ("auth", lambda: MCPServer.http("a", "http://localhost", auth="token")),
        ("tools_or_router", lambda: asgi_app(3)),
        ("allowed_hosts", lambda: asgi_app([ping], allowed_hosts="example.com")),
        ("principal", lambda: serve([ping], principal=lambda request: "dana")),
        ("port", lambda: serve([ping], port=70_000)),
    ],
)
def test_a_bad_option_is_named(path, make):
    with pytest.raises(ConfigurationError) as raised:
        make()
    assert raised.value.path == path


def test_the_missing_extra_is_named():
    script = "import sys; sys.modules['mcp'] = None; import surefoot.mcp"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingExtraError" in ended.stderr
    assert 'pip install "surefoot[mcp]"' in ended.stderr
