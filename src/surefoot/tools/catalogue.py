"""A client's tools: fixed ones, named sets, and sources whose lists can change."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from surefoot.errors import AgentError, CatalogueStaleError, ToolNotFoundError
from surefoot.errors.options import bad_option
from surefoot.providers.contract import ToolSpec
from surefoot.runtime import Runtime
from surefoot.runtime.reporter import log
from surefoot.tools.tool import Tool, as_tool


def check_source_name(name: str) -> str:
    """`name`, if it can stand before the dot of a tool's id."""
    if not (isinstance(name, str) and name and name.isprintable() and "." not in name):
        raise bad_option("name", "a source name of printable characters, without a dot")
    return name


class Toolset:
    """A named source of tools. The id of its tool `refund` is `name.refund`."""

    def __init__(self, name: str, tools: Iterable[Callable[..., Any]]) -> None:
        self.name = check_source_name(name)
        if not isinstance(tools, Iterable):
            raise bad_option(f"{name}.tools", "a list of tools")
        self.tools = tuple(as_tool(each)._in_source(name) for each in tools)


class ToolSource(ABC):
    """Tools that live elsewhere, such as on an MCP server."""

    name: str

    @abstractmethod
    async def _list(self, runtime: Runtime) -> Sequence[Tool]:
        """Its tools, as the same object while they are unchanged. Raises `CatalogueStaleError`."""

    def _prefetch(self) -> None:  # noqa: B027 (optional)
        """Begin, without waiting, what `_list` would wait for, so that sources start together."""

    def _doubt(self) -> None:  # noqa: B027 (optional)
        """Note that an old decision is about to be acted on, so the list should be confirmed."""

    def _attach(self, client: object) -> None:  # noqa: B027 (optional)
        """Note that this client uses it."""

    @abstractmethod
    def _release(self, client: object) -> None:
        """Disconnect, unless another client still uses it. It blocks."""


ToolLike = Callable[..., Any] | Toolset | ToolSource


class Snapshot:
    """The tools at one moment."""

    def __init__(self, tools: Iterable[Tool], broken: Sequence[CatalogueStaleError] = ()) -> None:
        self.tools = tuple(tools)
        self.by_id = {each.id: each for each in self.tools}
        self.broken = broken
        self.cache: dict[Any, Any] = {}
        """Room for what is derived from exactly these tools."""

    @cached_property
    def specs(self) -> tuple[ToolSpec, ...]:
        """What a model is shown."""
        return specs_of(self.tools)

    def find(self, tool_id: str) -> Tool:
        """The tool with this id."""
        if (found := self.by_id.get(tool_id)) is not None:
            return found
        for error in self.broken:
            if tool_id.startswith(f"{error.source}."):
                raise CatalogueStaleError(source=error.source, detail=error.detail)
        shown, nearest = tool_id[:200], None
        if len(self.tools) <= 500:
            import difflib

            nearest = next(iter(difflib.get_close_matches(shown, self.by_id, 1)), None)
        raise ToolNotFoundError(tool_id=shown, nearest=nearest)


def specs_of(tools: Iterable[Tool]) -> tuple[ToolSpec, ...]:
    """The tools as a model sees them, less those whose schema cannot be enforced."""
    specs = []
    for each in tools:
        if each._enforceable:
            specs.append(ToolSpec(each.id, each.description, each.schema))
        else:
            log.warning("Tool %r is not offered: its schema is not supported", each.id)
    return tuple(specs)


class Catalogue:
    """Everything passed as `tools=`."""

    def __init__(self, entries: Iterable[ToolLike]) -> None:
        tools: list[Tool] = []
        self.sources: list[ToolSource] = []
        names: list[str] = []
        for position, entry in enumerate(entries):
            if isinstance(entry, ToolSource | Toolset):
                if entry.name in names:
                    raise bad_option(f"tools[{position}]", "a source with a name of its own")
                names.append(entry.name)
            if isinstance(entry, ToolSource):
                self.sources.append(entry)
            elif isinstance(entry, Toolset):
                tools.extend(entry.tools)
            elif callable(entry):
                tools.append(as_tool(entry))
            else:
                raise bad_option(f"tools[{position}]", "a function, Tool, Toolset or MCPServer")
        self.source_names = frozenset(names)
        self.fixed = Snapshot(tools)
        taken = tuple(f"{source.name}." for source in self.sources)
        seen = set()
        for each in tools:
            if each.id in seen or each.id.startswith(taken):
                raise bad_option("tools", f'free of duplicates, but "{each.id}" is taken')
            seen.add(each.id)
        self._latest: dict[tuple[str, ...], tuple[list[Sequence[Tool]], Snapshot]] = {}

    async def snapshot(self, runtime: Runtime, among: Collection[str] | None = None) -> Snapshot:
        """The fixed tools, and those of the changing sources (all, or the ones named)."""
        sources = [each for each in self.sources if among is None or each.name in among]
        if not sources:
            return self.fixed
        for source in sources:
            source._prefetch()
        lists, broken, working = [], [], []
        for source in sources:
            try:
                lists.append(await source._list(runtime))
                working.append(source.name)
            except CatalogueStaleError as error:
                log.warning("The tools of %r are left out: %r", source.name, error.detail)
                broken.append(error)
        key = (*working, "", *(str(error.source) for error in broken))
        known, snapshot = self._latest.get(key, (None, self.fixed))
        if known is None or not all(map(operator.is_, known, lists)):
            snapshot = Snapshot((*self.fixed.tools, *(t for tools in lists for t in tools)))
            if len(self._latest) >= 32:
                self._latest.clear()
            self._latest[key] = (lists, snapshot)
        snapshot.broken = broken
        return snapshot

    async def find(self, runtime: Runtime, tool_id: str) -> Tool | AgentError:
        """The tool as it is now, or why there is none. Raises only if the call was stopped."""
        if (found := self.fixed.by_id.get(tool_id)) is not None:
            return found
        snapshot = await self.snapshot(runtime, (tool_id.partition(".")[0],))
        try:
            return snapshot.find(tool_id)
        except AgentError as error:
            return error
