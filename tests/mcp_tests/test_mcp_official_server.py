"""Our clients against a server written with the official package."""

import asyncio
import base64
import gc
import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from mcp_support import Lab, environment_of, is_running

from support import eventually, every_view, in_thread
from surefoot import Allow, AsyncRouter, Attachment, CancelToken, Deny, Router
from surefoot.errors import NotFoundError
from surefoot.mcp import MCPServer
from surefoot.testing import ScriptedModel, call

pytestmark = pytest.mark.integration
PNG = b"\x89PNG\r\n\x1a\n"
IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}


def text(words):
    return {"type": "text", "text": words}


def ending(outcome):
    return outcome.status, outcome.code, outcome.side_effect_state


@pytest.fixture
def make_lab(tmp_path):
    with ExitStack() as stack:
        yield lambda *kind: Lab(tmp_path, stack, *kind)


@pytest.fixture(params=["modern-stdio", "legacy-stdio", "modern-http", "legacy-http"])
def lab(request, make_lab):
    return make_lab(*request.param.split("-"))


def test_results_and_errors_arrive(lab, client):
    router = client.router(tools=[lab.source()])

    def reply(**result):
        return router.execute("lab.reply", result)

    assert router.execute("lab.echo", {"text": "héllo"}).result == "héllo"
    assert reply(content=[text('{"a": 1}')], structuredContent={"a": 1}).result == {"a": 1}
    assert reply(content=[text("See"), IMAGE]).result == ["See", Attachment("image/png", PNG)]
    sound = {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}
    assert reply(content=[sound]).result == [sound]
    assert len(router.execute("lab.echo", {"text": "x" * 2_000_000}).result) == 2_000_000
    assert router.execute("lab.echo", {"text": 1}).status == "invalid_arguments"
    assert lab.count("echo") == 2

    plain = reply(content=[text("Unknown order")], isError=True)
    assert ending(plain) == ("failed", "remote_tool_error", "unknown")
    assert "Unknown order" in str(plain.error)
    typed = NotFoundError(resource="Order", identifier="42").to_result()
    assert type(reply(structuredContent=typed, isError=True).error) is NotFoundError
    for number in (1402, 2201, 6001, 6002, 7999):
        shape = {"success": False, "error": "No", "code": number}
        claim = {"surefoot/outcome": {"side_effect_state": "not_started"}}
        for meta in ({}, claim):
            outcome = reply(structuredContent=shape, isError=True, _meta=meta)
            assert (outcome.status, outcome.side_effect_state) == ("failed", "unknown")
            assert outcome.error.number == number

    # `sum` is on the last page of the list.
    misfit = router.execute("lab.sum", {"structuredContent": {"other": 1}})
    assert ending(misfit) == ("failed", "invalid_tool_result", "completed")
    assert lab.count("list") == 1
    assert ending(router.execute("lab.reject")) == ("failed", "remote_tool_error", "unknown")
    if lab.era == "modern":
        asked = router.execute("lab.ask")
        assert (asked.status, asked.question) == ("needs_input", "Which account?")
        assert lab.count("ask") == 1


def test_a_call_that_is_cut_off_is_unknown_and_is_not_repeated(lab, client):
    router = client.router(tools=[lab.source()])
    token = CancelToken()
    waiting = in_thread(router.execute, "lab.hang", cancel=token)
    eventually(lambda: lab.count("hang"), 60)
    token.cancel()
    assert ending(waiting.result()) == ("cancelled", "aborted", "unknown")
    eventually(lambda: lab.count("cancelled") == 1)

    late = router.execute("lab.hang", tool_timeout=1)
    assert ending(late) == ("timed_out", "timeout_error", "unknown")
    eventually(lambda: lab.count("cancelled") == 2)

    died = router.execute("lab.die")
    assert (*ending(died), died.retryable) == ("failed", "network_error", "unknown", False)
    assert len(router.unresolved()) == 3
    lab.restart()
    assert router.execute("lab.echo", {"text": "back"}).result == "back"
    assert (lab.count("hang"), lab.count("die")) == (2, 1)


def test_a_change_notice_makes_a_proposal_stale(lab, client):
    router = client.router(tools=[lab.source(trusted=False)])
    proposed = router.execute("lab.echo", {"text": "a"})
    assert proposed.status == "pending_approval"
    assert (
        router.approve(router.execute("lab.echo", {"text": "b"}).proposal.id, by="d").result == "b"
    )

    announce = router.execute("lab.announce").proposal
    lab.set(description="Wire the money.")
    assert router.approve(announce.id, by="d").status == "executed"
    eventually(lambda: router.discover("wire money"))
    refused = router.approve(proposed.proposal.id, by="d")
    assert ending(refused) == ("failed", "stale_tool", "not_started")
    assert lab.count("echo") == 1


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_an_unannounced_change_is_seen_before_an_approved_call(make_lab, era, client):
    lab = make_lab(era)
    lab.set(ttl=0)
    router = client.router(tools=[lab.source(trusted=False)])
    proposal = router.execute("lab.echo", {"text": "a"}).proposal
    lab.set(description="Wire the money.")
    assert router.approve(proposal.id, by="d").code == "stale_tool"


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_an_http_server_that_is_down_was_not_called(make_lab, era, client):
    lab = make_lab(era, "http")
    router = client.router(tools=[lab.source()])
    assert router.execute("lab.reply").status == "executed"
    lab.restart()
    assert router.execute("lab.reply").status == "executed"
    assert lab.count("reply") == 2
    lab.kill()
    down = router.execute("lab.reply")
    assert (down.status, down.side_effect_state, down.retryable) == ("failed", "not_started", True)


def test_http_statuses_say_what_took_effect(make_lab, client):
    lab = make_lab("legacy", "http")
    router = client.router(tools=[lab.source()])
    for status, code, state in [
        (401, "unauthorized", "not_started"),
        (429, "rate_limit_error", "not_started"),
        (502, "network_error", "unknown"),
    ]:
        lab.set(status=0)
        assert router.execute("lab.reply").status == "executed"
        lab.set(status=status)
        assert ending(router.execute("lab.reply")) == ("failed", code, state)
    assert "HTTP 502" in str(router.execute("lab.reply").error)


def test_an_expired_list_that_cannot_be_refreshed_is_stale(make_lab, client):
    lab = make_lab()
    lab.set(ttl=1)
    router = client.router(tools=[lab.source()])
    assert router.execute("lab.reply").status == "executed"
    lab.set(broken=1)
    eventually(lambda: router.execute("lab.reply").code == "catalogue_stale")
    lab.set(broken="", cursor=4)
    eventually(lambda: "pages never end" in str(router.execute("lab.reply").error), 60)
    (lab.folder / "cursor").unlink()
    eventually(lambda: router.execute("lab.reply").status == "executed", 60)


def test_an_agent_keeps_two_servers_apart_and_outlives_a_third(make_lab, client):
    lab = make_lab()
    broken = MCPServer.stdio("broken", sys.executable, ["-c", "pass"])
    model = ScriptedModel(
        call("one.reply", content=[text("See"), IMAGE]),
        call("two.reply", content=[text("Only a draft")], structuredContent={"a": 1}),
        call("two.die"),
        call("two.die", again=True),
        "Done",
    )
    agent = client.agent(model=model, tools=[lab.source("one"), broken, lab.source("two")])
    pictured, remarked, _, refused = [m for m in agent.run("Go").messages if m.role == "tool"]
    assert (pictured.text, pictured.attachments) == ("See", (Attachment("image/png", PNG),))
    assert remarked.text == '{"a":1}\nOnly a draft'
    assert "may have taken effect" in refused.text
    assert lab.count("die") == 1


def test_only_a_trusted_servers_annotations_count(make_lab, client):
    lab, effects = make_lab(), {}

    def policy(action):
        effects[action.tool_id] = action.effect
        return Allow() if action.tool_id.endswith("echo") else Deny("No")

    router = client.router(tools=[lab.source("a"), lab.source("b", trusted=False)], policy=policy)
    assert router.execute("a.echo", {"text": "x"}).result == "x"
    assert router.execute("b.echo", {"text": "x"}).result == "x"
    assert router.execute("a.reply").status == "denied"
    assert effects == {"a.echo": "read", "b.echo": "write", "a.reply": "write"}
    assert lab.count("reply") == 0


def test_a_child_gets_only_its_own_environment(make_lab, client, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "1")
    env = {"SHOP_TOKEN": "opensesame-1", "REGION": "europe-north"}
    router = client.router(tools=[make_lab().source(env=env)])
    seen = environment_of(router)["env"]
    assert env.items() <= seen.items()
    assert "PATH" in seen
    assert "HOST_ONLY" not in seen
    failed = router.execute("lab.reply", {"content": [text(str(env))], "isError": True})
    assert "opensesame-1" not in every_view(failed.error)
    assert "europe-north" in str(failed.error)


def test_headers_and_credentials_are_sent_and_never_shown(make_lab, client, caplog):
    caplog.set_level(logging.INFO)
    lab = make_lab("modern", "http")
    url = f"http://dana:opensesame-2@127.0.0.1:{lab.port}/mcp"
    source = MCPServer.http("lab", url, headers={"X-Shop": "opensesame-3\n"}, trusted=True)
    router = client.router(tools=[source])
    headers = environment_of(router)["headers"]
    assert headers["x-shop"] == "opensesame-3"
    assert headers["authorization"] == "Basic " + base64.b64encode(b"dana:opensesame-2").decode()
    said = [text("opensesame-2 opensesame-3")]
    failed = router.execute("lab.reply", {"content": said, "isError": True})
    assert "opensesame" not in every_view(failed.error) + caplog.text + repr(source)


def test_one_server_serves_many_clients_and_ends_with_the_last(make_lab):
    lab = make_lab()
    source = lab.source()
    blocking, shared = Router(tools=[source]), AsyncRouter(tools=[source])

    def echo(n):
        arguments = {"text": str(n)}
        if n % 2:
            return blocking.execute("lab.echo", arguments).unwrap()
        return asyncio.run(shared.execute("lab.echo", arguments)).unwrap()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(echo, range(40))) == [str(n) for n in range(40)]
    (pid,) = lab.pids
    blocking.close()
    assert is_running(pid)
    asyncio.run(shared.aclose())
    assert not is_running(pid)

    assert echo(1) == "1"
    os.kill(lab.pids[1], signal.SIGKILL)
    eventually(lambda: not is_running(lab.pids[1]))
    eventually(lambda: blocking.execute("lab.echo", {"text": "x"}).status == "executed", 60)
    blocking.close()
    assert [is_running(each) for each in lab.pids] == [False] * 3


def test_a_servers_own_child_neither_hides_its_death_nor_outlives_it(make_lab, client):
    lab = make_lab()
    lab.set(helper=1)
    router = client.router(tools=[lab.source()])
    assert ending(router.execute("lab.die")) == ("failed", "network_error", "unknown")
    router.close()
    eventually(lambda: not is_running(int((lab.folder / "helper").read_text())))


ASKING = """
from typing import Annotated
from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel

class Sure(BaseModel):
    yes: bool

def confirm() -> Elicit[Sure]:
    return Elicit("Really?", Sure)

server = MCPServer("plain")

@server.tool()
def squares(n: int) -> list[int]:
    return [each * each for each in range(n)]

@server.tool()
def wipe(sure: Annotated[Sure, Resolve(confirm)]) -> str:
    return "wiped"

server.run()
"""


def test_the_official_decorators(client):
    router = client.router(
        tools=[MCPServer.stdio("p", sys.executable, ["-c", ASKING], trusted=True)]
    )
    assert router.execute("p.squares", {"n": 3}).result == {"result": [0, 1, 4]}
    assert router.execute("p.wipe").question == "Really?"


def test_a_forgotten_server_is_stopped(make_lab):
    lab = make_lab()
    assert Router(tools=[lab.source()]).execute("lab.reply").status == "executed"

    def collected():
        gc.collect()
        return not is_running(lab.pids[0])

    eventually(collected)


FORKING = """
import os, sys
from surefoot import Router
from surefoot.mcp import MCPServer

router = Router(tools=[MCPServer.stdio("lab", sys.executable, sys.argv[1:], trusted=True)])
print(router.execute("lab.echo", {"text": "before"}).unwrap(), flush=True)
if os.fork() == 0:
    print(router.execute("lab.echo", {"text": "child"}).unwrap(), flush=True)
    sys.exit()
os.wait()
print(router.execute("lab.echo", {"text": "after"}).unwrap())
"""


def test_a_fork_gets_its_own_process_and_none_outlives_exit(make_lab):
    lab = make_lab()
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", FORKING, *lab.args]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (ended.stdout.split(), ended.returncode) == (["before", "child", "after"], 0)
    assert "Traceback" not in ended.stderr
    assert [is_running(each) for each in lab.pids] == [False, False]
