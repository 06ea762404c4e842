"""Where Surefoot's CPU goes, by sampling it, on the workloads that are nearest the goal."""

import signal
from collections import Counter
from contextlib import ExitStack

import measure
from compare import Bench, heading, line
from contenders import ours
from workloads import SIDE_BY_SIDE

WORKLOADS = ("3 tool turns, blocking", "3 tool turns, async", "1 MB tool result, blocking")
# The innermost frame that one of these matches decides. A worker's CPU counts where its caller is.
PARTS = {
    "Thread hand-off": ("surefoot/runtime/threads", "surefoot/runtime/blocking.py:pause"),
    "JSON encoding": (":to_json", ":encode_result", "stores/records.py:encode"),
    "Secret scan": ("surefoot/redaction",),
    "httpx and its sockets": ("/httpx/", "/httpcore/", "/h11/", "/anyio/", "asyncio_network"),
    "Rest of Surefoot": ("/surefoot/",),
    "Event loop": ("asyncio/base_events.py:_run_once",),
}


def part_of(frame):
    while frame is not None:
        place = f"{frame.f_code.co_filename}:{frame.f_code.co_name}"
        for part, marks in PARTS.items():
            if any(mark in place for mark in marks):
                return part
        frame = frame.f_back
    return None


def shares(workload, origins):
    samples = Counter()
    signal.signal(signal.SIGPROF, lambda _, frame: samples.update([part_of(frame)]))
    signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)
    measure.measure(ours, workload, origins, seconds=10)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return [f"{samples[part] / samples.total():.0%}" for part in PARTS]


if __name__ == "__main__":
    with ExitStack() as stack:
        origins = Bench(stack, rounds=1).origins
        heading("Workload", *PARTS)
        for workload in (each for each in SIDE_BY_SIDE if each.name in WORKLOADS):
            line(workload.name, *shares(workload, origins))
