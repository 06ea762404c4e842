import io
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from surefoot import ConsoleTracer, errors, events
from surefoot.messages import Usage
from surefoot.testing import ScriptedModel, call, skip_backoff

KEY = "sk-proj-" + "A1b2" * 8


def trace(*happened):
    file = io.StringIO()
    tracer = ConsoleTracer(file)
    for event in happened:
        tracer(event)
    return file.getvalue().splitlines()


def start(run, parent=None):
    return events.RunStart(run, "support", "claude", parent_run_id=parent)


def finish(run):
    return events.RunFinish(run, 2, Usage(950, 71), "completed", 3.42)


def ended(result, run="r", status="executed", error=None):
    return events.ToolEnd(run, "look", "op", "c", status, "completed", result, error, 0.012)


def test_the_lines():
    assert trace(
        start("r"),
        events.ModelRequested("r", "anthropic", "claude", 1),
        events.ModelRetry("r", "claude", 1, 3, 0.18, errors.OverloadedError()),
        events.ModelFallback("r", "gpt-5", "claude", errors.QuotaExceededError()),
        events.ToolStart("r", "look", "op", "c", {"city": "Zürich"}),
        ended("Sunny"),
        ended(None, status="pending_approval"),
        ended(None, status="failed", error=errors.ModuleError.not_found("City")),
        events.TextDelta("r", "It is sunny"),
        finish("r"),
        events.RunFinish("r", 1, Usage(), "not_started", 0.5),
        events.RunError("r", errors.AbortError(side_effect_state="unknown"), 1),
    ) == [
        "▶ r  support · claude",
        "  ⟳ retry 1/3 · overloaded · waiting 180ms",
        "  ⇄ fallback → gpt-5 · after quota_exceeded",
        '  → look {"city": "Zürich"}',
        '  ← look · "Sunny" · 12ms',
        "  ← look · pending_approval · 12ms",
        "  ← look · failed · not_found · City not found · effect completed · 12ms",
        "✔ finish · 2 turns · 950 in / 71 out · 3.4s",
        "✔ finish · 1 turn · ? in / ? out · 500ms",
        "✖ error · aborted · The call was cancelled · effect unknown · 1.0s",
    ]


def test_a_real_run_is_printed_redacted(client, capsys):
    def log_in(user: str, password: str) -> dict:
        """Log in."""
        return {"session": KEY}

    model = ScriptedModel(
        errors.OverloadedError(), call("log_in", user="ada", password="pw1"), "In"
    )
    with skip_backoff():
        client.agent(model=model, tools=[log_in]).run("Log in", on_event=ConsoleTracer())
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["▶", "⟳", "→", "←", "✔"]
    assert lines[2] == '  → log_in {"user": "ada", "password": "[redacted]"}'
    assert lines[3].startswith('  ← log_in · {"session": "[redacted]"}')


def test_a_long_value_is_cut_after_it_is_redacted():
    _, line = trace(start("r"), ended("x" * 185 + f" {KEY} " + "y" * 5000))
    assert len(line) < 250
    assert "sk-" not in line


@pytest.mark.parametrize(
    "text", ["\x1b[2J", "\x1b]0;hi\x07", "\x9b2J", "\r✔", "\n✔", "\u202e", "\ud800"], ids=ascii
)
def test_no_control_character_gets_through(text):
    lines = trace(
        events.RunStart("r", text, text),
        events.ToolStart("r", text, "op", "c", {text: text}),
        ended(text),
        events.RunError("r", errors.ProviderError(text), 1),
    )
    assert len(lines) == 4
    assert all(line.isprintable() for line in lines)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_that_is_not_utf_8(encoding):
    file = io.TextIOWrapper(io.BytesIO(), encoding, newline="\n")
    tracer = ConsoleTracer(file)
    tracer(start("r"))
    tracer(ended("晴"))
    assert file.buffer.getvalue() == b'> r  support | claude\n  <- look | "\\u6674" | 12ms\n'


def test_a_delegated_run_is_indented_under_its_parent(client):
    helper = client.agent(name="helper", model=ScriptedModel("Found it"))
    model, file = ScriptedModel(call("helper", request="Look"), "Done"), io.StringIO()
    client.agent(model=model, tools=[helper.as_tool()]).run("Hello", on_event=ConsoleTracer(file))
    lines = file.getvalue().splitlines()
    assert [line.split()[0] for line in lines] == ["▶", "→", "▶", "✔", "←", "✔"]
    assert [len(line) - len(line.lstrip()) for line in lines] == [0, 2, 4, 4, 2, 0]
    assert not any(line.endswith("]") for line in lines)


def test_interleaved_runs_are_named():
    lines = trace(start("a"), start("b"), ended(1, "a"), finish("a"), finish("b"))
    assert [re.findall(r"\[(\w)]$", line) for line in lines] == [[], [], ["a"], [], ["b"]]


def test_threads_never_mix_their_lines():
    class Slow(io.StringIO):
        def write(self, text):
            super().write(text[:5])
            time.sleep(0.001)
            super().write(text[5:])

    file = Slow()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ConsoleTracer(file), [start(f"run_{n}") for n in range(40)]))
    assert set(file.getvalue().splitlines()) == {f"▶ run_{n}  support · claude" for n in range(40)}


def test_a_path_is_refused():
    with pytest.raises(errors.ConfigurationError, match="file"):
        ConsoleTracer("trace.log")
