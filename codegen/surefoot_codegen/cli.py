"""The `surefoot-codegen` command."""

import argparse
from pathlib import Path
from typing import Any

import yaml

from surefoot_codegen.model import Catalogue, Entry, Field, Range
from surefoot_codegen.placeholders import Template
from surefoot_codegen.render import render_markdown, render_python


def _templates(value: str | list[str]) -> tuple[Template, ...]:
    return tuple(map(Template, [value] if isinstance(value, str) else value))


def _load(data: Any) -> Catalogue:
    states = {"AgentError": "not_started", "ModuleError": "completed"}
    entries: list[Entry] = []
    waiting = list(data["errors"])
    while waiting:
        raw = next(each for each in waiting if each["parent"] in states)
        waiting.remove(raw)
        name = raw.get(
            "class", raw["name"].title().replace("_", "").removesuffix("Error") + "Error"
        )
        states[name] = raw.get("side_effect_state", states[raw["parent"]])
        fields = tuple(Field(k, v.rstrip("?"), "?" in v) for k, v in raw.get("fields", {}).items())
        takes = raw.get("factory_takes", "fields" if "message" in raw else "message")
        entries.append(
            Entry(
                raw["name"],
                raw["number"],
                raw.get("code", raw["name"].lower()),
                name,
                raw["parent"],
                raw["retryable"],
                states[name],
                raw["summary"],
                fields,
                _templates(raw.get("message", [])),
                _templates(raw.get("hint", [])),
                raw.get("factory"),
                takes,
                None,
            )
        )
    ranges = [Range(r["name"], r["start"], r["start"] + 999, r["summary"]) for r in data["ranges"]]
    return Catalogue(True, "ErrorCode", tuple(ranges), tuple(entries), frozenset())


def main() -> int:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="surefoot-codegen")
    for name in ("spec", "--python", "--markdown"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    catalogue = _load(yaml.safe_load(options.spec.read_bytes()))
    for path, render in ((options.python, render_python), (options.markdown, render_markdown)):
        if path:
            path.write_bytes(render(catalogue).encode())
    return 0
