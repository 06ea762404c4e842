"""Client CPU per run, side by side. Prints the tables of docs/performance.md."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from contenders import FRAMEWORKS, LABELS
from workloads import CROWD, OURS_ONLY, SIDE_BY_SIDE, START, TENFOLD

HERE = Path(__file__).parent


class Bench:
    def __init__(self, stack, rounds):
        self.rounds = rounds
        self.stack = stack
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ["BENCHMARK_FOLDER"] = folder
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # users do not compile at every start
        self.origins = self.start("server.py", f"{folder}/ca.pem").stdout.readline().split()
        self.trusting = {"SSL_CERT_FILE": f"{folder}/ca.pem"}
        self.workers = {}

    def start(self, script, *arguments, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, HERE / script, *arguments]
        return self.stack.enter_context(
            subprocess.Popen(command, env=os.environ | variables, **pipes)
        )

    def once(self, contender, workload):
        if workload is START:
            command = [sys.executable, HERE / "measure.py", contender, *self.origins]
            child = subprocess.Popen([*command, "--first-answer"])
            _, child.returncode, usage = os.wait4(child.pid, 0)
            cpu = usage.ru_utime + usage.ru_stime
            return {"failed": "error"} if child.returncode else {"ms": cpu * 1000}
        if contender not in self.workers:
            self.workers[contender] = self.start(
                "measure.py", contender, *self.origins, **self.trusting
            )
        worker = self.workers[contender]
        print(json.dumps(workload), file=worker.stdin, flush=True)
        return json.loads(worker.stdout.readline())

    def row(self, workload, contenders):
        """Medians by contender. They take turns, so that a busy spell hits all alike."""
        samples, failed = defaultdict(list), {}
        if workload is START:  # compile everyone's bytecode first
            for contender in contenders:
                self.once(contender, workload)
        for _ in range(self.rounds):
            for contender in (each for each in contenders if each not in failed):
                figures = self.once(contender, workload)
                if "ms" in figures:
                    samples[contender].append(figures)
                elif figures.get("failed") == "error":
                    sys.exit(f"{contender} failed on: {workload.name}")
                else:
                    failed[contender] = figures
        return {
            contender: {key: statistics.median(s[key] for s in taken) for key in taken[0]}
            for contender, taken in samples.items()
        }


def start_postgres(stack):
    sys.path.append(str(HERE.parent / "tests"))
    from store_fixtures import PostgresServer

    server = PostgresServer(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    server.start()
    stack.callback(server.stop)
    return server.url


def number(value):
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def line(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def heading(*cells):
    print()
    line(*cells)
    line("---", *["--:"] * (len(cells) - 1))


def side_by_side(bench, workloads, contenders):
    heading("Workload", *map(LABELS.get, contenders), "Fastest framework ÷ ours", "Ours ÷ httpx")
    ratios, memory = {}, None
    for workload in workloads:
        row = bench.row(workload, contenders)
        ms = {contender: figures["ms"] for contender, figures in row.items()}
        fastest = min((ms[each] for each in FRAMEWORKS if each in ms), default=None)
        ratio = ratios[workload.name] = fastest and fastest / ms["ours"]
        to_bare = ms["ours"] / ms["bare_httpx"] if "bare_httpx" in ms else None
        cells = [number(ms.get(each)) for each in contenders]
        line(workload.name, *cells, f"**{number(ratio)}**", number(to_bare))
        memory = row if workload is CROWD else memory
    if memory:
        peaks = (f"{memory[each]['mb']:.0f}" for each in contenders)
        line("Peak MB, 300 runs at once", *peaks, "", "")
    return ratios


def ours_only(bench, workloads):
    heading("Workload", "ms", "Peak MB")
    for workload in workloads:
        figures = bench.row(workload, ["ours"])["ours"]
        line(workload.name, number(figures["ms"]), f"{figures['mb']:.0f}")


def tenfold(bench, pairs):
    heading("Workload", "ms", "ms, tenfold", "Growth", "httpx's growth", "Peak MB", "MB, tenfold")
    for pair in pairs:
        small, large = rows = [bench.row(each, ["ours", "bare_httpx"]) for each in pair]
        growth = [number(large[each]["ms"] / small[each]["ms"]) for each in small]
        times = [number(row["ours"]["ms"]) for row in rows]
        peaks = [f"{row['ours']['mb']:.0f}" for row in rows]
        line(pair[0].name.removesuffix(" x1"), *times, *growth, *peaks)


def draw(ratios, path):
    import matplotlib.pyplot as plot

    plot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "surefoot"})
    figure, axes = plot.subplots(figsize=(8, 0.27 * len(ratios) + 1), layout="constrained")
    bars = axes.barh(list(ratios), list(ratios.values()), color="#2b6cb0")
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.axvline(3, color="#c53030", linestyle="--", label="the goal")
    axes.set(xlabel="CPU of the fastest framework ÷ CPU of Surefoot", xscale="log", xlim=(1, None))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=[""], nargs="+", help="parts of workload names")
    parser.add_argument("--contenders", default=list(LABELS), nargs="+", choices=LABELS)
    parser.add_argument("--rounds", default=5, type=int)
    parser.add_argument("--chart", help="where to write the chart")
    options = parser.parse_args()

    def chosen(workload):
        return any(part in workload.name for part in options.only)

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        ours = list(filter(chosen, OURS_ONLY))
        if any(workload.extra == "PostgreSQL" for workload in ours):
            os.environ["BENCHMARK_POSTGRES"] = start_postgres(stack)
        bench = Bench(stack, options.rounds)
        shared = list(filter(chosen, [START, *SIDE_BY_SIDE]))
        ratios = side_by_side(bench, shared, options.contenders)
        ours_only(bench, ours)
        tenfold(bench, [pair for pair in TENFOLD if chosen(pair[1])])
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
