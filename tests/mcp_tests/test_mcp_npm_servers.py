"""Our clients against the protocol's reference servers, from npm."""

import os
import subprocess
from pathlib import Path

import pytest
from mcp_support import free_port, listening

from surefoot import Attachment
from surefoot.mcp import MCPServer
from surefoot.testing import ScriptedModel, call

pytestmark = [pytest.mark.integration, pytest.mark.timeout(600)]
VERSION = "2026.8.31"


@pytest.fixture(scope="session")
def programs():
    folder = Path.home() / ".cache" / "surefoot-tests" / f"mcp-servers-{VERSION}"
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        names = ("filesystem", "everything")
        packages = [f"@modelcontextprotocol/server-{name}@{VERSION}" for name in names]
        options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, *packages], check=True)
        (folder / "installed").touch()
    return folder / "node_modules" / ".bin"


def test_filesystem(programs, client, tmp_path):
    files = MCPServer.stdio("files", programs / "mcp-server-filesystem", [tmp_path])
    router, note = client.router(tools=[files]), tmp_path / "note.txt"
    assert "files.write_file" in [match.id for match in router.discover("write a file")]

    proposed = router.execute("files.write_file", {"path": str(note), "content": "héllo"})
    assert not note.exists()
    assert router.approve(proposed.proposal.id, by="dana").status == "executed"
    assert note.read_text("utf-8") == "héllo"
    assert router.execute("files.write_file", {"path": str(note)}).issues[0].path == "content"

    absent = router.execute("files.read_text_file", {"path": str(tmp_path / "absent")})
    failed = router.approve(absent.proposal.id, by="dana")
    assert (failed.status, failed.side_effect_state) == ("failed", "unknown")
    assert "ENOENT" in str(failed.error)


def test_an_agent_reads_text_and_images(programs, client, tmp_path):
    (tmp_path / "a.txt").write_text("alpha")
    (tmp_path / "b.png").write_bytes(b"\x89PNG")
    files = MCPServer.stdio("files", programs / "mcp-server-filesystem", [tmp_path], trusted=True)
    model = ScriptedModel(
        call("files.read_text_file", path=str(tmp_path / "a.txt")),
        call("files.read_media_file", path=str(tmp_path / "b.png")),
        "Done",
    )
    messages = client.agent(model=model, tools=[files]).run("Look").messages
    text, image = [each for each in messages if each.role == "tool"]
    assert text.text == '{"content":"alpha"}'
    assert (image.text, image.attachments) == ("", (Attachment("image/png", b"\x89PNG"),))


@pytest.fixture(params=["stdio", "http"])
def everything(request, programs):
    program = programs / "mcp-server-everything"
    if request.param == "stdio":
        yield MCPServer.stdio("all", program, trusted=True)
        return
    port = free_port()
    with listening(
        [program, "streamableHttp"], port, env={"PATH": os.environ["PATH"], "PORT": str(port)}
    ):
        yield MCPServer.http("all", f"http://127.0.0.1:{port}/mcp", trusted=True)


def test_everything(everything, client):
    router = client.router(tools=[everything])
    assert router.execute("all.echo", {"message": "hi"}).result == "Echo: hi"
    weather = router.execute("all.get-structured-content", {"location": "Chicago"}).result
    assert "temperature" in weather
    parts = router.execute("all.get-tiny-image").result
    assert [part.media_type for part in parts if isinstance(part, Attachment)] == ["image/png"]
    assert router.execute("all.get-resource-links").result[1]["type"] == "resource_link"
    slow = router.execute("all.trigger-long-running-operation", {"duration": 3}, tool_timeout=0.3)
    assert (slow.status, slow.side_effect_state) == ("timed_out", "unknown")
    assert router.execute("all.get-sum", {"a": 1, "b": 2}).status == "executed"
