"""Reading a tool's parameters and description from its function."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, get_args, get_origin

from surefoot.tools.context import ToolContext
from surefoot.tools.schema import NO_DEFAULT, Field, is_union

_CONTEXT = re.compile(r"(?:\w+\.)*ToolContext\b")
_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):?[ \t]*\n(?:-{3,}\n)?", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]+ )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


class Signature(NamedTuple):
    """What a function takes and gives."""

    description: str
    fields: list[Field]
    context_name: str | None
    returns: Any


def underlying(function: Callable[..., Any]) -> Any:
    """The function that holds the hints and the docstring of any callable."""
    while isinstance(function, functools.partial):
        function = function.func
    if inspect.isroutine(function):
        return function
    return function.__init__ if inspect.isclass(function) else type(function).__call__


def read_signature(function: Callable[..., Any], names: dict[str, Any] | None) -> Signature:
    """Raises `TypeError`, `ValueError` or `NameError` if `function` cannot be a tool."""
    source = underlying(function)
    if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
        raise TypeError("it is a generator")
    scope = getattr(inspect.unwrap(source), "__globals__", {}), names
    signature = inspect.signature(function)
    parameters = dict(signature.parameters)
    for name in getattr(function, "keywords", ()):  # what a partial fixed is not the model's
        parameters.pop(name, None)
    description, notes = _read_docstring(source.__doc__ or "", set(parameters))
    fields, context_name = [], None
    for name, parameter in parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f'"{name}" cannot be passed by name')
        hint, default = _resolved(parameter.annotation, scope), parameter.default
        if hasattr(default, "is_required"):  # it would be handed to the function as the value
            raise TypeError(f'"{name}" has a Field as its default; put it in Annotated[...]')
        members = get_args(hint) if is_union(hint) else (hint,)
        if any((get_origin(each) or each) is ToolContext for each in members):
            context_name = name
        else:
            fields.append(Field(name, hint, default is NO_DEFAULT, default, notes.get(name)))
    try:
        returns = _resolved(signature.return_annotation, scope)
    except NameError:  # imported only for type checkers, and no caller depends on it
        returns = Any
    return Signature(description, fields, context_name, returns)


def _resolved(annotation: Any, scope: tuple[dict[str, Any], dict[str, Any] | None]) -> Any:
    """One annotation as a type, so that a name missing from another does not matter."""
    if isinstance(annotation, type):
        return Any if annotation is inspect.Parameter.empty else annotation
    if isinstance(annotation, str) and _CONTEXT.match(annotation):
        return ToolContext  # its Deps are often imported only for type checkers
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    return typing.get_type_hints(holder, *scope, include_extras=True)["hint"]


def _read_docstring(text: str, names: set[str]) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's note, in Google, NumPy or Sphinx style."""
    text = inspect.cleandoc(text)
    notes = {name: [note] for name, note in _SPHINX.findall(text)}
    text = _SPHINX.sub("", text)
    if section := _SECTION.search(text):
        numpy_style = "---" in section[0]
        lines = text[section.end() :].splitlines()
        margin = next((_indent(line) for line in lines if line.strip()), 0)
        current: list[str] = []
        while lines:
            line = lines[0]
            entry = re.match(r"\s*(\w+)\s*(?:\(.*?\))?\s*(?::(.*)|$)", line)
            if entry and entry[1] in names and _indent(line) == margin:
                current = notes[entry[1]] = [] if numpy_style else [entry[2] or ""]
            elif line.strip() and _indent(line) == 0:
                break
            else:
                current.append(line)
            del lines[0]
        text = text[: section.start()] + "\n".join(lines)
    return text.strip(), {name: " ".join(" ".join(note).split()) for name, note in notes.items()}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
