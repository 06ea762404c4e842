"""What the chaos run meets: planned cases, a faulty provider, and tools that keep books."""

import asyncio
import random
import re
from dataclasses import dataclass

from support import DIALECTS
from surefoot import ModuleError, ToolContext, tool
from surefoot.testing import call, cut, delay, drop, hang, http_error, raw, reply, stream_error

FAULT_RATE = 0.3
PATIENCE = 0.25
"""The timeout of an attempt and of a tool."""
MISHAPS = ("declines", "crashes", "loses contact", "dawdles", "outstays")
UNSURE = ("crashes", "loses contact")


@dataclass
class Write:
    """One start of a handler that writes."""

    entry: str
    operation_id: str
    leg: int
    certain: bool = False
    """Whether it has ended in a way that says what it did."""
    ended: bool = False


class Case:
    """One request and the host's attempts ("legs") at it. The seed fixes all but the timing."""

    def __init__(self, seed, number):
        self.name = f"case-{number}-"
        self.dice = dice = random.Random(f"{seed} {number}")
        self.weather = random.Random(dice.random())
        self.is_async = dice.random() < 0.5
        self.durable = dice.random() < 0.1
        self.dialect, self.fallback = dice.choices(DIALECTS, k=2)
        self.mode = dice.choice(["run", "run", "stream", "restart", "call", "call", "execute"])
        self.routed = self.mode in ("call", "execute")
        self.answer = f"All of {self.name} is done, to the very last word."
        self.writes, self.mishaps = [], {}
        self.turns = [self._plan() for _ in range(1 if self.routed else dice.randrange(3))]

        # A stubborn model asks once more for the writes that it was told are in doubt.
        again = [each for turn in self.turns for each in turn if self.mishaps[each[1]] in UNSURE]
        if again and not self.routed:
            self.turns.append(again)

    def _plan(self):
        calls = []
        for _ in range(1 if self.routed else self.dice.randint(1, 3)):
            entry = f"entry{len(self.mishaps)}"
            unlucky = self.dice.random() < FAULT_RATE
            self.mishaps[entry] = self.dice.choice(MISHAPS) if unlucky else None
            calls.append((self.dice.choice(TOOLS).id, entry))
        return calls

    def text_of(self, turn):
        return f"Now comes step-{turn} of the work." if turn < len(self.turns) else self.answer

    def respond(self, body):
        """The next reply of the conversation in `body`, or a fault in its place."""
        turn = len(set(re.findall(rb"step-\d", body)))
        planned = self.turns[turn] if turn < len(self.turns) else []
        whole = reply(self.text_of(turn), [call(name, entry=entry) for name, entry in planned])
        if self.weather.random() >= FAULT_RATE:
            return whole
        # No whole reply has this call, so it must never run.
        half = reply(whole.pieces[:2], [call("pay", entry="cut")] if planned else [])
        return self.weather.choice(
            [
                *map(http_error, (400, 401, 500, 503, 529)),
                http_error(429, retry_after=0.002),
                *(drop(), drop(half), cut(half), stream_error(half)),
                reply(half.pieces, half.calls, finish="length"),
                reply(half.pieces, half.calls, finish="filtered"),
                *(reply(""), raw(b""), raw(b"\xff\x00{"), raw("<title>Bad gateway</title>")),
                self.weather.choice([hang(), hang(half, keep_alive=0.02)]),
                delay(0.02, whole),
            ]
        )


class Handling:
    """Books a write, says how long to take over it, and then fails as planned."""

    def __init__(self, ctx, entry, writes=True):
        case, leg = ctx.deps
        self.write = Write(entry, ctx.operation_id, leg)
        self.mishap = case.mishaps.get(entry)
        if writes:
            case.writes.append(self.write)

    def __enter__(self):
        return {"dawdles": 0.02, "outstays": PATIENCE * 1.2}.get(self.mishap, 0)

    def __exit__(self, cancelled, *_):
        self.write.certain = not cancelled and self.mishap not in UNSURE
        self.write.ended = True
        if cancelled:
            return
        if self.mishap == "declines":
            raise ModuleError.validation_error("Declined")
        if self.mishap in UNSURE:
            raise KeyError("bug") if self.mishap == "crashes" else ConnectionResetError


def both_kinds(name, **options):
    writes = options.get("effect") != "read"

    def plain(ctx: ToolContext, entry: str) -> str:
        """Handle an entry."""
        with Handling(ctx, entry, writes) as seconds:
            ctx.cancel.wait(seconds)
        return entry

    async def awaited(ctx: ToolContext, entry: str) -> str:
        """Handle an entry."""
        with Handling(ctx, entry, writes) as seconds:
            await asyncio.sleep(seconds)
        return entry

    return [tool(name=name, **options)(plain), tool(name=f"{name}_async", **options)(awaited)]


TOOLS = [
    *both_kinds("look", effect="read"),
    *both_kinds("pay"),
    *both_kinds("mail"),
    *both_kinds("refund", needs_approval=True),
]
