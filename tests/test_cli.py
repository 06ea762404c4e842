import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from surefoot.cli import main
from surefoot.errors import ErrorCode
from surefoot.testing import call, cut, hang, http_error, reply

EXAMPLES = Path(__file__).parents[1] / "examples"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


def run_against(server, model="openai_compatible:m"):
    return ["run", "Hello", "--model", model, "--base-url", server.url]


def spawn(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen(
        [sys.executable, "-W", "error", "-m", "surefoot", *arguments], **options
    )


def test_demo_says_what_it_is_and_traces_a_retry_a_fallback_a_tool_and_the_finish(
    capsys, monkeypatch
):
    monkeypatch.setenv("no_proxy", "")  # so that the demo's own setting is undone
    assert main(["demo"]) == 0
    out, err = capsys.readouterr()
    marks = ["scripted server", "⟳ retry 1/3", "⇄ fallback", "→ get_weather", "✔ finish · 2 turns"]
    places = [out.index(mark) for mark in marks]
    assert (places, err) == (sorted(places), "")


def test_demo_on_an_ascii_console_behind_a_proxy(serve):
    proxy = serve()
    env = {**os.environ, "PYTHONIOENCODING": "ascii", "http_proxy": proxy.url, "no_proxy": ""}
    with spawn("demo", env=env) as process:
        out, err = process.communicate(timeout=60)
    assert (process.returncode, err, proxy.requests) == (0, b"", [])
    assert b"ok finish | 2 turns" in out


def test_run_streams_the_answer(serve, dialect, capsys, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(variable, "unused")
    server = serve("Good day to you")
    assert main(run_against(server, f"{dialect}:llama3:8b")) == 0
    assert capsys.readouterr() == ("Good day to you\n", "")
    [request] = server.requests
    assert request.stream
    assert "llama3" in request.path or request.json["model"] == "llama3:8b"


def test_run_traces_to_standard_error(serve, capsys):
    assert main([*run_against(serve(http_error(503), "Done")), "--trace"]) == 0
    out, err = capsys.readouterr()
    assert out == "Done\n"
    assert "retry 1/3 · overloaded" in err


def test_a_model_cannot_drive_the_terminal(serve, capsys):
    assert main(run_against(serve(reply(["a\x1b", "[2J\x9b\r\n", "\tb 👩‍💻\n"])))) == 0
    assert capsys.readouterr().out == "a\\x1b[2J\\x9b\n\tb 👩‍💻\n"


def test_a_failure_prints_message_and_hint(serve, capsys):
    assert main(run_against(serve(http_error(401, "Wrong key\x1b[2J")))) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert err.startswith("authentication_error: ")
    assert "Wrong key" in err and "\n\n→ Check" in err and "\x1b" not in err


def test_a_cut_answer_fails(serve, capsys):
    assert main(run_against(serve(cut("Half an")))) == 1
    out, err = capsys.readouterr()
    assert (out, err.split(":")[0]) == ("Half an\n", "incomplete_stream")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--model", "openai:gpt-5"], "OPENAI_API_KEY"),
        (["--model", "gpt-5"], "provider:"),
        (["--model", "nobody:m"], "openai"),
        (["--model", "ModelSettings:m"], "openai"),
        (["--model", "openai_compatible:m"], "base_url"),
        (["--model", "openai_compatible:m", "--base-url", "localhost"], "base_url"),
    ],
)
def test_a_wrong_set_up_names_the_fix(options, named, capsys, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert main(["run", "Hello", *options]) == 1
    assert named in capsys.readouterr().err


def test_no_command_prints_the_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "{demo,run,explain}" in capsys.readouterr().err


@posix
def test_ctrl_c_ends_quietly(serve):
    server = serve(hang("First "))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # or the child may ignore it
    with spawn(*run_against(server)) as process:
        signal.signal(signal.SIGINT, before)
        assert process.stdout.read(6) == b"First "
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30) == (b"\n", b"")
    assert process.returncode == 130


@posix
@pytest.mark.parametrize("command", ["demo", "run", "explain"])
def test_a_closed_pipe_ends_quietly(serve, command):
    arguments = {"run": run_against(serve(hang("First "))), "explain": ["explain", "4001"]}
    reader, writer = os.pipe()
    os.close(reader)
    with spawn(*arguments.get(command, [command]), stdout=writer) as process:
        os.close(writer)
        assert process.communicate(timeout=60) == (None, b"")
    assert process.returncode == 141


@pytest.mark.parametrize(
    "name", ["4001", "rate_limit_error", "RATE_LIMIT_EXCEEDED", "RateLimitError"]
)
def test_explain_prints_the_entry(name, capsys):
    assert main(["explain", name]) == 0
    out = capsys.readouterr().out
    assert out.startswith("4001 rate_limit_error\nToo many requests")
    assert "Retryable  yes" in out
    assert "Wait, then try again." in out


def test_explain_knows_every_code(capsys):
    for code in ErrorCode:
        assert main(["explain", code]) == 0
        assert capsys.readouterr().out.startswith(f"{code.number} {code}\n")


@pytest.mark.parametrize(
    ("name", "hint"),
    [("overlaoded", '"overloaded"'), ("9" * 5000, "number")],
    ids=["typo", "number"],
)
def test_explain_refuses_what_it_does_not_know(name, hint, capsys):
    assert main(["explain", name]) == 1
    assert hint in capsys.readouterr().err


@pytest.mark.parametrize("example", ["blocking_script.py", "asyncio_app.py"])
def test_an_example_calls_its_tool_and_answers(serve, example):
    server = serve(call("get_weather", city="Oslo"), lambda r: r.json["messages"][-1]["content"])
    command = [sys.executable, "-W", "error", EXAMPLES / example, "Oslo?"]
    env = {**os.environ, "SUREFOOT_MODEL": "openai_compatible:m", "SUREFOOT_BASE_URL": server.url}
    done = subprocess.run(command, env=env, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.rstrip().endswith(b"It is 4 C with sleet in Oslo.")
