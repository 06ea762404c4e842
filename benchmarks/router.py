"""The cost of `execute` beside a bare hand-off to a worker thread, and of a large catalogue."""

import asyncio
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from surefoot import AsyncRouter, Router, Tool

CALLS, ROUNDS, TOOLS = 2000, 9, 10_000


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def compare(label, bare, ours):
    """Both are timed in turns, so that a busy spell hits them alike."""
    taken = {bare: [], ours: []}
    for _ in range(ROUNDS):
        for batch, samples in taken.items():
            started = time.process_time()
            await batch()
            samples.append((time.process_time() - started) / CALLS * 1e6)
    hand_off, execute = map(statistics.median, taken.values())
    print(f"{label}: {execute:.0f} µs, hand-off {hand_off:.0f} µs, ratio {execute / hand_off:.2f}")


async def dispatch():
    pool, loop = ThreadPoolExecutor(), asyncio.get_running_loop()
    router, async_router = Router(tools=[add]), AsyncRouter(tools=[add])

    async def bare():
        for n in range(CALLS):
            assert pool.submit(add, n, 1).result() == n + 1

    async def ours():
        for n in range(CALLS):
            assert router.execute("add", {"a": n, "b": 1}).result == n + 1

    async def bare_async():
        for n in range(CALLS):
            assert await loop.run_in_executor(pool, add, n, 1) == n + 1

    async def ours_async():
        for n in range(CALLS):
            assert (await async_router.execute("add", {"a": n, "b": 1})).result == n + 1

    await compare("execute, blocking", bare, ours)
    await compare("execute, async", bare_async, ours_async)


def catalogue():
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghiklmnoprstu", k=7)) for _ in range(8000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]  # as uneven as real words

    def text(length):
        return " ".join(chance.choices(words, weights, k=length))

    def schema():
        fields = {text(1): {"type": "string", "description": text(8)} for _ in range(3)}
        return {"type": "object", "properties": fields}

    described = [(f"{text(1)}_{n}", text(20), schema()) for n in range(TOOLS)]
    requests = [text(12) for _ in range(500)]
    started = time.process_time()
    router = Router(tools=[Tool.from_schema(*each, print) for each in described])
    built = time.process_time()
    assert all(len(router.discover(request)) == 10 for request in requests)
    each = (time.process_time() - built) / len(requests) * 1000
    print(f"{TOOLS:,} tools: construction {built - started:.2f} s, discover {each:.2f} ms")


if __name__ == "__main__":
    # Waking another core doubles the cost of a bare hand-off, which would flatter the ratio.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    asyncio.run(dispatch())
    catalogue()
