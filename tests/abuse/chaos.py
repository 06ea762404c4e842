"""Seeded runs of every kind under faults, cancellation and deadlines, all on loopback.

    python -X dev tests/abuse/chaos.py [--runs 20000] [--seed 1]

It prints how the calls ended, then each broken promise, and fails if there is one.
"""

import argparse
import asyncio
import gc
import logging
import os
import re
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections import Counter, deque
from concurrent.futures import wait
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from chaos_host import Host
from chaos_world import TOOLS, Case

from support import DIALECTS, in_thread
from surefoot import Agent, AsyncAgent, AsyncRouter, Router
from surefoot.stores import MemoryStore, SQLiteStore
from surefoot.testing import ScriptedServer

BATCH, WARM_UP = 1000, 200
THREADS, LOOPS, TASKS_PER_LOOP = 6, 2, 3
HANG_SECONDS = 30
SPARE_BLOCKS = 6000
"""What caches and free lists may grow by. A leak of one object a run is 20,000."""
OPTIONS = {"tools": TOOLS, "approval_ttl": 5}  # an unused approval is kept until it lapses
LASTING_THREADS = ("MainThread", "surefoot-loop", "surefoot-alarms")


class Report(logging.Handler):
    """Counts endings, and collects faults: Python's own warnings among them."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.endings, self.states, self.faults = Counter(), Counter(), []
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: self.fault("warning", None, message)
        sys.unraisablehook = threading.excepthook = lambda about: self.crash(
            "warning", None, about.exc_value
        )
        logging.getLogger("asyncio").addHandler(self)

    def emit(self, record):
        self.fault("warning", None, self.format(record))

    def crash(self, kind, case, error):
        self.fault(kind, case, "".join(traceback.format_exception(error)))

    def fault(self, kind, case, detail):
        where = case and f"{case.name} {case.mode} async={case.is_async} durable={case.durable}"
        self.faults.append(f"FAULT {kind}: {where or ''} {detail}")


def run_through(coroutine):
    try:
        coroutine.send(None)
    except StopIteration:
        return
    raise AssertionError("a blocking client suspended")


def comes_true(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


class Chaos:
    """One provider, two stores, and clients that serve every batch."""

    def __init__(self, seed, folder, server):
        self.seed, self.server, self.report, self.hosts = seed, server, Report(), {}
        self.models = {name: server.model(name) for name in DIALECTS}
        self.stores = [MemoryStore(), SQLiteStore(Path(folder, "chaos.db"))]
        self.clients = {
            (is_async, durable, routed, name): kind(model=model, store=store, **OPTIONS)
            for is_async, kinds in enumerate([(Agent, Router), (AsyncAgent, AsyncRouter)])
            for routed, kind in enumerate(kinds)
            for durable, store in enumerate(self.stores)
            for name, model in self.models.items()
        }

    def respond(self, request):
        host = self.hosts.get(re.search(rb"case-\d+-", request.body)[0].decode())
        return host.case.respond(request.body) if host else "Its caller has left."

    def batch(self, numbers):
        queues = (deque(), deque())
        for number in numbers:
            case = Case(self.seed, number)
            client = self.clients[case.is_async, case.durable, case.routed, case.dialect]
            self.hosts[case.name] = Host(case, client, self.models, self.report)
            queues[case.is_async].append(self.hosts[case.name])
        playing = {}
        workers = [in_thread(run_through, self._work(queues[0], playing)) for _ in range(THREADS)]
        workers += [in_thread(asyncio.run, self._loop(queues[1], playing)) for _ in range(LOOPS)]
        while wait(workers, timeout=1).not_done:
            for case, since in playing.copy().items():
                if time.monotonic() - since > HANG_SECONDS:
                    self.report.fault("hang", case, "")
                    raise TimeoutError("\n".join(self.report.faults))
        for worker in workers:
            worker.result()
        self._audit()

    async def _work(self, queue, playing):
        while True:
            try:
                host = queue.popleft()
            except IndexError:
                return
            playing[host.case] = time.monotonic()
            try:
                await host.play()
            except BaseException as error:
                self.report.crash("foreign exception", host.case, error)
            del playing[host.case]

    async def _loop(self, queue, playing):
        asyncio.get_running_loop().slow_callback_duration = HANG_SECONDS
        await asyncio.gather(*(self._work(queue, playing) for _ in range(TASKS_PER_LOOP)))
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            _, left = await asyncio.wait(left, timeout=5)
        if left:
            self.report.fault("tasks left", None, left)

    def _audit(self):
        """Compare the hosts' and the ledgers' accounts with the tools', then clear them all."""
        for client in self.clients.values():
            if isinstance(client, Agent | Router):
                client.close()
            else:
                asyncio.run(client.aclose())
        writes = {w.operation_id: w for host in self.hosts.values() for w in host.case.writes}
        if not comes_true(lambda: all(write.ended for write in writes.values())):
            self.report.fault("hang", None, "a handler never ended")
        for host in self.hosts.values():
            host.audit()
        for store in self.stores:
            self._audit_ledger(store, writes)
        for write in writes.values():
            self.report.fault("untrue state", None, f"no ledger has {write}")
        self.hosts.clear()
        self.server.requests.clear()

    def _audit_ledger(self, store, writes):
        for operation in store.operations(limit=10**6):
            write, state = writes.pop(operation.id, None), operation.side_effect_state
            true = {
                "not_started": not write,
                "completed": write and write.certain,
                "unknown": write,
            }
            if operation.status in ("claimed", "running") or not (
                true[state] or operation.effect == "read"
            ):
                self.report.fault("untrue state", None, f"the ledger has {operation} for {write}")
        with Router(store=store) as clerk:
            for operation in clerk.unresolved():
                clerk.reconcile(operation.id, state="completed")
            for proposal in clerk.pending():
                clerk.reject(proposal.id, by="dana")
        store.prune(older_than=0, stopped_runs=True)
        store.close()

    def at_rest(self):
        """Threads, open files and sockets, tasks and blocks of memory, once all is quiet."""

        def threads():
            names = Counter(each.name for each in threading.enumerate())
            return (names - Counter([*LASTING_THREADS, "scripted-server"])).total()

        comes_true(lambda: not threads())
        gc.collect()
        return {
            "threads": threads(),
            "sockets": len(os.listdir("/dev/fd")),
            "tasks": sum(
                type(each) is asyncio.Task and not each.done() for each in gc.get_objects()
            ),
            "memory": sys.getallocatedblocks(),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    runs, seed = vars(parser.parse_args()).values()
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer(lambda request: chaos.respond(request), repeat=True) as server,
    ):
        chaos = Chaos(seed, folder, server)
        chaos.batch(range(WARM_UP))
        before = chaos.at_rest()
        for start in range(WARM_UP, runs, BATCH):
            chaos.batch(range(start, min(start + BATCH, runs)))
        after = chaos.at_rest()
    report = chaos.report
    for name in before:
        print(f"{name}: {before[name]} after {WARM_UP} runs, {after[name]} after {runs}")
        if after[name] > before[name] + (SPARE_BLOCKS if name == "memory" else 0):
            report.fault(f"{name} left", None, after[name] - before[name])
    print(dict(report.states), dict(report.endings.most_common()), *report.faults, sep="\n")
    return 1 if report.faults else 0


if __name__ == "__main__":
    sys.exit(main())
