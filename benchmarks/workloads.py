"""What is measured: each workload, the tools that it uses, and the answer that it must give."""

from typing import NamedTuple

PROMPT = "What is the weather in Paris?"
KEY = "benchmark-key-0123456789"


class Workload(NamedTuple):
    name: str
    is_async: bool = False
    turns: int = 0
    """Replies that call a tool, before the answer."""
    deltas: int = 0
    """Pieces of the answer. With any, the run is streamed."""
    delay_ms: int = 0
    at_once: int = 1
    """Tasks, or threads under a blocking client."""
    tools: int = 1
    result_bytes: int = 0
    argument_bytes: int = 0
    history: int = 0
    typed: bool = False
    tls: bool = False
    dialect: str = "openai_compatible"
    extra: str = ""
    """A feature that only Surefoot is measured with."""

    @property
    def answer(self):
        return "word " * (self.deltas or 1) + "done"

    def url(self, origins):
        """The server reads what to do from the path."""
        plan = (self.turns, self.deltas, self.delay_ms, self.argument_bytes, int(self.typed))
        return f"{origins[self.tls]}/{'-'.join(map(str, plan))}"


def on_both(name, **plan):
    return [Workload(f"{name}, blocking", **plan), Workload(f"{name}, async", True, **plan)]


START = Workload("Process start to first answer")
CROWD = Workload("300 runs at once, async", True, turns=2, delay_ms=50, at_once=300)
SIDE_BY_SIDE = [
    *on_both("One reply"),
    *on_both("3 tool turns", turns=3),
    *on_both("50 tool turns", turns=50),
    *on_both("1,000 streamed deltas", deltas=1000),
    CROWD,
    Workload("64 threads, blocking", turns=2, delay_ms=50, at_once=64),
    *on_both("3 tool turns over TLS", turns=3, tls=True),
    *on_both("Typed output", typed=True),
    *on_both("200 tools", turns=1, tools=200),
    *on_both("1 MB tool result", turns=1, result_bytes=10**6),
    *on_both("1 MB streamed argument", turns=1, deltas=1, argument_bytes=10**6),
    *on_both("2,000-message history", history=2000),
]
_DIALECTS = ("openai_compatible", "openai", "anthropic", "google")
OURS_ONLY = [
    *(w for d in _DIALECTS for w in on_both(f"3 tool turns, {d}", turns=3, dialect=d)),
    *(w for d in _DIALECTS for w in on_both(f"1,000 deltas, {d}", deltas=1000, dialect=d)),
    *(
        workload
        for extra in ("listener", "tracer", "SQLite", "PostgreSQL")
        for workload in on_both(f"3 tool turns, {extra}", turns=3, extra=extra)
    ),
    *on_both("2,000-message session", history=2000, extra="session"),
    *on_both("Router.call", turns=1, extra="router"),
    *on_both("A 401, raised and redacted", turns=-1, extra="error"),
]
TENFOLD = [
    [Workload(f"{name} x{factor}", **{**fixed, field: size * factor}) for factor in (1, 10)]
    for name, field, size, fixed in (
        ("50 tool turns", "turns", 50, {}),
        ("1,000 deltas", "deltas", 1000, {}),
        ("200 tools", "tools", 200, {"turns": 1}),
        ("1 MB tool result", "result_bytes", 10**6, {"turns": 1}),
        ("300 kB streamed argument", "argument_bytes", 300_000, {"turns": 1, "deltas": 1}),
        ("2,000-message history", "history", 2000, {}),
        ("500 runs at once", "at_once", 500, {"is_async": True, "turns": 2, "delay_ms": 50}),
    )
]


def prose(size):
    """Ordinary text: what searching and escaping cost depends on the letters."""
    line = 'Order 1042 left the depot at 09:15; the courier wrote "fragile, by hand" on its box.\n'
    return (line * (size // len(line) + 1))[:size]


def make_tools(workload):
    """Plain functions, and the list that counts the first one's calls."""
    calls, result = [], prose(workload.result_bytes) or "sunny"

    def get_weather(city: str) -> str:
        """Forecast for a city."""
        calls.append(len(city))
        return result

    def spare(number):
        def look_up(query: str, limit: int = 10) -> str:
            return query

        look_up.__name__ = f"look_up_{number}"
        look_up.__doc__ = f"Search archive {number} for records that match a query."
        return look_up

    return [get_weather, *map(spare, range(workload.tools - 1))], calls


def make_history(workload):
    """Pairs of role and text."""
    text = "Some earlier part of the conversation, of a usual length for a chat. " * 2
    return [(("user", "assistant")[n % 2], f"{n} {text}") for n in range(workload.history)]
