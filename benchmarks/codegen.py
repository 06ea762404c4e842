"""How the generator's time grows with the catalogue. Run: python benchmarks/codegen.py

Each figure is the whole command in a new process, writing Python, Markdown and JSON; the best of
three. Every tenth entry is the parent of the nine after it.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENTRY = """\
  - name: FAILURE_{n}
    number: {number}
    parent: {parent}
    retryable: false
    summary: Failure {n} happened.
    fields: {{account: str, amount: "float?"}}
    message: ['{{account}} is short by {{amount}}', '{{account}} is short']
    hint: Top up {{account}}.
    factory: failure_{n}
"""


def catalogue(size: int) -> str:
    ranges = (f"  - {{name: r{n}, start: {7000 + n}}}\n" for n in range(0, size, 1000))
    entries = (
        ENTRY.format(
            n=n, number=7000 + n, parent=f"Failure{n - n % 10}Error" if n % 10 else "ModuleError"
        )
        for n in range(size)
    )
    return f"ranges:\n{''.join(ranges)}errors:\n{''.join(entries)}"


def seconds(size: int) -> float:
    outputs = ["--python", "out.py", "--markdown", "out.md", "--json", "out.json"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "errors.yaml").write_text(catalogue(size), "utf-8")
        command = [sys.executable, "-m", "surefoot_codegen", "errors.yaml", *outputs]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    start_up = min(seconds(1) for _ in range(3))
    print(f"start-up: {start_up:.2f} s\nentries  seconds  ms an entry, after start-up")
    for size in (1000, 2000, 4000, 8000):
        best = min(seconds(size) for _ in range(3))
        print(f"{size:7}  {best:7.2f}  {(best - start_up) / size * 1000:.2f}")


if __name__ == "__main__":
    main()
