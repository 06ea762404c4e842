"""Finding the tools in scope that best fit a request."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from surefoot.errors.foreign import adopt
from surefoot.router.ranking import Embedder, Ranking
from surefoot.router.selection import RESERVED_IDS, Menu
from surefoot.runtime import Runtime
from surefoot.tools.catalogue import Snapshot
from surefoot.tools.tool import Tool

_MOST_SCOPES = 64


@attrs.frozen
class Match:
    """A tool that `discover` found. Scores compare only within one answer."""

    id: str
    score: float
    tool: Tool = attrs.field(repr=False)

    @property
    def description(self) -> str:
        """The tool's description."""
        return self.tool.description


class Finder:
    """An index over one snapshot of the tools."""

    def __init__(self, snapshot: Snapshot, embedder: Embedder | None) -> None:
        self._tools = [each for each in snapshot.tools if each.id not in RESERVED_IDS]
        self._has_embedder = embedder is not None
        self._ranking = Ranking(self._tools, embedder)
        self._scopes: dict[frozenset[str], frozenset[int]] = {}
        self._menus: dict[frozenset[int] | None, Menu] = {}

    def _scope(self, sources: Sequence[str] | None) -> frozenset[int] | None:
        if sources is None:
            return None
        names = frozenset(sources)
        if (scope := self._scopes.get(names)) is None:
            if len(self._scopes) >= _MOST_SCOPES:
                self._scopes.clear()
                self._menus.clear()
            inside = (index for index, each in enumerate(self._tools) if each.source in names)
            scope = self._scopes[names] = frozenset(inside)
        return scope

    async def best(
        self, runtime: Runtime, request: str, sources: Sequence[str] | None, limit: int
    ) -> list[Match]:
        """Up to `limit` tools, best first."""
        scope = self._scope(sources)
        if self._has_embedder:
            job = runtime.start(lambda: self._ranking.top(request, limit, scope), is_async=False)
            await runtime.join(job)
            if isinstance(job.error, Exception):
                raise adopt(job.error, "The embedder")
            ranked = job.outcome()
        else:
            ranked = self._ranking.top(request, limit, scope)
        return [Match(self._tools[index].id, score, self._tools[index]) for index, score in ranked]

    async def menu(
        self, runtime: Runtime, request: str, sources: Sequence[str] | None, most: int
    ) -> Menu:
        """What to show the model: a small scope whole, and a large one shortlisted."""
        scope = self._scope(sources)
        if (menu := self._menus.get(scope)) is not None:
            return menu
        tools = self._tools if scope is None else [self._tools[each] for each in sorted(scope)]
        if len(tools) <= most:
            menu = self._menus[scope] = Menu(tools)
            return menu
        ranked = [each.tool for each in await self.best(runtime, request, sources, most)]
        # Spare places show what else there is, and in which words and language to search for it.
        sample = (tools[place * len(tools) // most] for place in range(most))
        return Menu(list(dict.fromkeys((*ranked, *sample)))[:most], searchable=True)

    async def second_menu(
        self, runtime: Runtime, keywords: str, sources: Sequence[str] | None, first: Menu, most: int
    ) -> Menu:
        """The best tools for the model's own `keywords`, less those that it has turned down."""
        found = await self.best(runtime, keywords, sources, 2 * most)
        return Menu([each.tool for each in found if each.id not in first.by_id][:most])


def finder_of(snapshot: Snapshot, embedder: Embedder | None) -> Finder:
    """The index of `snapshot`, built on first use."""
    if (finder := snapshot.cache.get(Finder)) is None:
        finder = snapshot.cache[Finder] = Finder(snapshot, embedder)
    return finder
