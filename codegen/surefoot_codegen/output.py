"""Comparing and writing generated files, without ever replacing someone's own."""

import operator
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from difflib import unified_diff
from itertools import takewhile
from pathlib import Path

from surefoot_codegen.mistakes import Refusal
from surefoot_codegen.render import MARK

_CONTEXT, _WINDOW = 3, 4000  # lines
# Not always the first line: JSON opens with a brace, and a merge conflict with its marker.
_HEADER = re.compile(rf'(?:.*\n){{0,4}}(?:# |<!-- | *"\$comment": "){re.escape(MARK)}')


def _current(path: Path) -> str:
    """The file's text whatever line endings git gave it, or nothing if there is no file."""
    if path.exists() and not path.is_file():
        raise Refusal(f"{path}: error: this is not a regular file")
    return path.read_text("utf-8-sig", errors="replace") if path.exists() else ""


def _diff(path: Path, before: list[str], after: list[str]) -> list[str]:
    # difflib's time grows as a square, so it gets a window that opens at the first difference.
    same = sum(1 for _ in takewhile(bool, map(operator.eq, before, after)))
    start, end = max(same - _CONTEXT, 0), same + _WINDOW
    padding = [f"\n{number}" for number in range(start)]  # keeps the line numbers right
    windows = padding + before[start:end], padding + after[start:end]
    lines = list(unified_diff(*windows, str(path), f"{path} (generated)", n=_CONTEXT, lineterm=""))
    if max(len(before), len(after)) <= end:
        return lines
    hunks = [index for index, line in enumerate(lines) if line.startswith("@@")]
    # The last of several hunks may only be the window's ragged edge.
    return [*lines[: hunks[-1] if len(hunks) > 1 else None], "(the rest is not shown)"]


def differences(outputs: Mapping[Path, str]) -> Iterator[str]:
    """The lines of a diff from the files as they are to what they should be."""
    for path, text in outputs.items():
        if (current := _current(path)) != text:
            yield from _diff(path, current.split("\n"), text.split("\n"))
            yield f"{path}: error: stale; run the same command without --check"


def _is_generated(path: Path, text: str) -> bool:
    # The SDK's own module is known by its place, so it can be restored however broken it is.
    is_sdk_module = path.resolve().match("surefoot/errors/generated.py")
    return is_sdk_module or not text.strip() or _HEADER.match(text) is not None


def write(outputs: Mapping[Path, str]) -> list[Path]:
    """Write the files that differ, all of them or none, and say which they were."""
    current = {path: _current(path) for path in outputs}
    refused = [
        f"{path}: error: not generated output, so it is left alone; move it or choose another path"
        for path, text in current.items()
        if not _is_generated(path, text)
    ]
    if refused:
        raise Refusal(*refused)
    stale = [path for path, text in outputs.items() if text != current[path]]
    with ExitStack() as cleanup:
        drafts = {}
        for path in stale:
            target = path.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = drafts[target] = target.with_name(f".{target.name}.{os.getpid()}.tmp")
            cleanup.callback(draft.unlink, missing_ok=True)
            draft.write_bytes(outputs[path].encode())
            if target.exists():
                shutil.copymode(target, draft)
        for target, draft in drafts.items():
            draft.replace(target)
    return stale
