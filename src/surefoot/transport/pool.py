"""A free list of connections, each lent to one request at a time.

httpx's own pool does work for every pair of request and connection, which takes milliseconds
per request in a crowd. This one does none.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

from surefoot.errors.options import bad_option
from surefoot.transport.endpoint import IDLE_SECONDS, Route

C = TypeVar("C")


def new_transport(kind: Callable[..., C], route: Route) -> C:
    """An httpx transport for one connection along `route`."""
    options = route.transport_options()
    try:
        return kind(**options)
    except Exception:  # httpx has several ways to refuse a proxy URL, and quotes it
        pass
    raise bad_option(
        f"{route.scheme.upper()}_PROXY", "an http(s):// URL, or socks5:// with httpx[socks]"
    )


class FreeList(Generic[C]):
    """Idle connections by route. It only keeps them; whoever is handed one back closes it.

    Each step is one deque operation, so threads need no lock.
    """

    def __init__(self, most_per_route: int) -> None:
        self._most = most_per_route
        self._idle: dict[Route, deque[tuple[C, object, float]]] = {}
        self._next_sweep = monotonic() + IDLE_SECONDS

    def take(self, route: Route) -> C | None:
        """The most recently used connection, if any."""
        try:
            return self._idle[route].pop()[0]
        except LookupError:
            return None

    def give(self, route: Route, connection: C, client: object) -> list[C]:
        """Keep `connection`, and return those that are now too old or too many."""
        idle = self._idle.get(route)
        if idle is None:
            idle = self._idle.setdefault(route, deque())
        if len(idle) >= self._most:
            return [connection]
        now = monotonic()
        idle.append((connection, client, now))
        if now < self._next_sweep:
            return []
        self._next_sweep = now + IDLE_SECONDS
        return self._remove(lambda _, since: now - since > IDLE_SECONDS)

    def remove_used_by(self, client: object) -> list[C]:
        """Give up the connections that `client` used last; with `None`, all of them."""
        return self._remove(lambda user, _: client is None or user is client)

    def _remove(self, unwanted: Callable[[object, float], bool]) -> list[C]:
        removed = []
        for idle in self._idle.copy().values():
            for _ in range(len(idle)):
                try:
                    entry = idle.popleft()
                except IndexError:
                    break
                if unwanted(entry[1], entry[2]):
                    removed.append(entry[0])
                else:
                    idle.append(entry)
        return removed
