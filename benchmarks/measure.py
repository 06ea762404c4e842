"""Measure one contender. Each line read is a workload; each line printed, its figures.

usage: measure.py CONTENDER ORIGIN TLS_ORIGIN [--first-answer]

Each workload runs in a fresh fork, so none inherits another's heap, threads or connections.
"""

import asyncio
import json
import os
import resource
import signal
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from workloads import START, Workload, make_history, make_tools

BUSY_SECONDS = 0.4
GIVE_UP_SECONDS = 40


def measure(contender, workload, origins, seconds=BUSY_SECONDS):
    tools, calls = make_tools(workload)
    run = contender.build(workload.url(origins), workload, tools, make_history(workload))
    if run is None:
        return {}
    loop = asyncio.new_event_loop() if workload.is_async else None
    threads = ThreadPoolExecutor(workload.at_once)

    async def tasks(count):
        if workload.at_once > 1:
            return await asyncio.gather(*(run() for _ in range(workload.at_once)))
        return [await run() for _ in range(count)]

    def batch(count):
        calls.clear()
        if loop is not None:
            answers = loop.run_until_complete(tasks(count))
        elif workload.at_once > 1:
            answers = list(threads.map(lambda _: run(), range(workload.at_once)))
        else:
            answers = [run() for _ in range(count)]
        assert set(answers) == {workload.answer}, f"wrong answer: {str(answers[0])[:200]}"
        expected = [workload.argument_bytes or len("Paris")] * len(answers) * workload.turns
        assert calls == expected, f"{len(calls)} tool calls, not {len(expected)}"
        return len(answers)

    batch(1)  # connections, lazy imports and caches
    runs, started = 0, time.process_time()
    while (spent := time.process_time() - started) < seconds:
        runs += batch(max(runs // 2, 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"ms": spent / runs * 1000, "mb": peak}


def main(name, *origins):
    contender = import_module(f"contenders.{name}")
    if origins[-1] == "--first-answer":
        run = contender.build(START.url(origins), START, make_tools(START)[0], [])
        assert run() == START.answer
        return
    for line in sys.stdin:
        workload = Workload(*json.loads(line))
        if (child := os.fork()) == 0:
            signal.alarm(GIVE_UP_SECONDS)
            try:
                print(json.dumps(measure(contender, workload, origins)), flush=True)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            print(json.dumps({"failed": "too slow" if status == signal.SIGALRM else "error"}))
            sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
