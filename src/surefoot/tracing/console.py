"""A run's events as lines for a terminal, which nothing a model or a tool says can drive."""

from __future__ import annotations

import json
import sys
import threading
from contextlib import suppress
from typing import Any, TextIO

from surefoot import events
from surefoot.errors import AgentError
from surefoot.errors.options import bad_option
from surefoot.redaction import inert, redact, redact_text

_LONGEST_VALUE = 200
_ONE_LINE = str.maketrans({"\n": r"\n", "\t": r"\t", "\r": r"\r"})
_ASCII = str.maketrans(
    {"▶": ">", "⟳": "~", "⇄": "<>", "→": "->", "←": "<-", "✔": "ok", "✖": "x", "·": "|", "…": "..."}
)


def show(text: str, file: TextIO) -> None:
    """Write `text` now, with its control characters and what `file` cannot encode spelled out."""
    encoding = getattr(file, "encoding", None) or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_ASCII)
    file.write(inert(text).encode(encoding, "backslashreplace").decode(encoding))
    file.flush()


class ConsoleTracer:
    """Pass it as `on_event=` to print each step, redacted, to `file` (default: standard output).

    A delegated run is indented under its parent. Where runs interleave, a line names its run.
    """

    def __init__(self, file: TextIO | None = None) -> None:
        if file is not None and not hasattr(file, "write"):
            raise bad_option("file", "a text file, such as sys.stderr")
        self._file = file
        self._lock = threading.Lock()
        self._depths: dict[str, int] = {}
        self._last_run_at: dict[int, str] = {}

    def __call__(self, event: events.Event) -> None:
        if (line := _line(event)) is None:
            return
        line = redact_text(line)
        # A reader that has left, as `head` does, is no failure of the run.
        with self._lock, suppress(BrokenPipeError):
            show(self._place(event, line).translate(_ONE_LINE) + "\n", self._file or sys.stdout)

    def _place(self, event: events.Event, line: str) -> str:
        run = event.run_id
        if isinstance(event, events.RunStart):
            self._depths[run] = self._depths.get(event.parent_run_id or "", -1) + 1
            self._last_run_at[self._depths[run]] = run
        depth = self._depths.get(run, 0)
        if isinstance(event, events.RunFinish | events.RunError):
            self._depths.pop(run, None)
        if self._last_run_at.get(depth) != run:
            self._last_run_at[depth] = run
            line += f"  [{run}]"
        return "    " * depth + line


def _line(event: events.Event) -> str | None:
    match event:
        case events.RunStart():
            resumed = " · resumed" if event.resumed else ""
            return f"▶ {event.run_id}  {event.agent} · {event.model_id}{resumed}"
        case events.ModelRetry():
            attempt = f"{event.attempt}/{event.max_attempts}"
            return f"  ⟳ retry {attempt} · {event.error.code} · waiting {_duration(event.delay)}"
        case events.ModelFallback():
            return f"  ⇄ fallback → {event.model_id} · after {event.error.code}"
        case events.ToolStart():
            return f"  → {_short(event.tool_id)} {_value(event.arguments)}"
        case events.ToolEnd():
            if event.error is not None:
                outcome = f"{event.status} · {_failure(event.error, event.side_effect_state)}"
            else:
                outcome = _value(event.result) if event.status == "executed" else event.status
            return f"  ← {_short(event.tool_id)} · {outcome} · {_duration(event.seconds)}"
        case events.RunFinish():
            turns = f"{event.turns} turn{'' if event.turns == 1 else 's'}"
            sent, received = event.usage.input_tokens, event.usage.output_tokens
            tokens = f"{_count(sent)} in / {_count(received)} out"
            return f"✔ finish · {turns} · {tokens} · {_duration(event.seconds)}"
        case events.RunError():
            failure = _failure(event.error, event.error.side_effect_state)
            return f"✖ error · {failure} · {_duration(event.seconds)}"
    return None


def _failure(error: AgentError, effect: str) -> str:
    return f"{error.code} · {_short(error.what_happened)} · effect {effect}"


def _value(value: Any) -> str:
    return _short(json.dumps(redact(value), ensure_ascii=False, default=str))


def _short(text: str) -> str:
    text = redact_text(text)  # first, because half of a secret is no longer recognised
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"


def _count(tokens: int | None) -> str:
    return "?" if tokens is None else str(tokens)


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
