"""The `surefoot-codegen` command."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from surefoot_codegen import output, render
from surefoot_codegen.compatibility import BREAKING, compare
from surefoot_codegen.loader import load
from surefoot_codegen.mistakes import Refusal

_OUTPUTS = {
    "python": (render.python, "a typed module of classes, an enum and factories"),
    "markdown": (render.markdown, "a reference page"),
    "json": (render.data, "the catalogue as data, for programs in other languages"),
    "schema": (lambda _: render.schema(), "the JSON Schema of catalogues, for editors"),
}


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="surefoot-codegen",
        description="Check an error catalogue, and generate code and documents from it.",
    )
    parser.add_argument("spec", type=Path, metavar="SPEC", help="the catalogue, in YAML")
    for name, (_, what) in _OUTPUTS.items():
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help=f"write {what}")
    parser.add_argument(
        "--check", action="store_true", help="write nothing; print a diff and fail if stale"
    )
    parser.add_argument(
        "--against",
        type=Path,
        metavar="OLD_SPEC",
        help="fail on changes since OLD_SPEC that would break callers",
    )
    options = parser.parse_args(arguments)
    files = [path.resolve() for name in ("spec", *_OUTPUTS) if (path := getattr(options, name))]
    if len(set(files)) < len(files):
        parser.error("the catalogue and each output must be different files")
    return options


def _show(lines: Iterable[str], stream: TextIO) -> None:
    """Print lines that quote a catalogue, which must not be able to steer the terminal."""
    encoding = stream.encoding or "utf-8"
    for line in lines:
        if not line.isprintable():
            line = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
        print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def _run(options: argparse.Namespace) -> int:
    catalogue = load(options.spec)
    is_breaking = False
    if options.against:
        changes = list(compare(load(options.against, is_sdk=catalogue.is_sdk), catalogue))
        _show((f"{kind}: {text}" for kind, text in changes), sys.stdout)
        is_breaking = any(change.kind == BREAKING for change in changes)
    outputs = {
        path: make(catalogue)
        for name, (make, _) in _OUTPUTS.items()
        if (path := getattr(options, name))
    }
    diff = list(output.differences(outputs)) if options.check else []
    _show(diff, sys.stdout)
    if is_breaking:
        raise Refusal(f"{options.spec}: error: this would break callers of {options.against}")
    if diff:
        return 1
    written = [] if options.check else output.write(outputs)
    report = [f"{path}: {'written' if path in written else 'up to date'}" for path in outputs]
    verdict = "no breaking change" if options.against else "no output was asked for"
    _show(report or [f"{options.spec}: valid; {verdict}"], sys.stdout)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. 0 is success; 1 a mistake, stale output or a breaking change."""
    options = _parse(arguments)
    try:
        return _run(options)
    except Refusal as refusal:
        _show(refusal.args, sys.stderr)
    except OSError as error:
        _show([f"{error.filename or 'surefoot-codegen'}: error: {error.strerror}"], sys.stderr)
    return 1
