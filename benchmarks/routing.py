"""How often `discover` finds the right tool, and what it costs with 10,000 tools.

    python benchmarks/routing.py DATA [--semantic]

docs/large-catalogues.md describes the files in DATA. `--semantic` downloads all-MiniLM-L6-v2, and
needs numpy, onnxruntime, tokenizers and huggingface-hub.
"""

import argparse
import asyncio
import functools
import json
import statistics
import time
from collections import defaultdict
from pathlib import Path

from surefoot import AsyncRouter, Router, Tool, Toolset

SETS = ("bfcl", "toole")
LARGE = 10_000


def read(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def as_tool(row):
    return Tool.from_schema(row["name"], row["description"], row["input_schema"], lambda _: None)


def labelled(folder, name):
    """One set's tools, and its requests, each with the ids of the tools that serve it."""
    tools, ids, namesakes = [], {}, defaultdict(list)
    for row in read(folder / f"{name}-tools.jsonl"):
        # A second tool of one name, labelled "name#2", needs a source of its own.
        _, _, number = row["id"].partition("#")
        (namesakes[number] if number else tools).append(as_tool(row))
        ids[row["id"]] = f"v{number}.{row['name']}" if number else row["name"]
    tools += [Toolset(f"v{number}", members) for number, members in namesakes.items()]
    requests = read(folder / f"{name}-requests.jsonl")
    return tools, [(row["request"], {ids[label] for label in row["tools"]}) for row in requests]


def places(router, requests):
    """For each request, where the first right tool stands among the best 20, or infinity."""
    return [
        min(
            (n for n, match in enumerate(router.discover(text, limit=20), 1) if match.id in right),
            default=float("inf"),
        )
        for text, right in requests
    ]


def recall(places, limit):
    return 100 * sum(place <= limit for place in places) / len(places)


def minilm():
    """all-MiniLM-L6-v2 as an embedder, on one thread, that remembers its vectors."""
    import numpy
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    model = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"), options)

    @functools.cache
    def embed(text):
        encoding = tokenizer.encode(text, padding=None, truncation=Truncation(256))
        ids = numpy.array([encoding.ids], numpy.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        return session.run(None, inputs)[0][0].mean(axis=0)

    return lambda texts: [embed(text) for text in texts]


def report_recall(folder, embedder):
    print("set    recall@1     @5    @10    @20   @10 on odd lines, on even lines")
    for name in SETS:
        tools, requests = labelled(folder, name)
        with Router(tools=tools, embedder=embedder) as router:
            found = places(router, requests)
        figures = [recall(found, limit) for limit in (1, 5, 10, 20)]
        figures += [recall(found[half::2], 10) for half in (0, 1)]
        print(f"{name:8}" + "".join(f"{figure:7.1f}" for figure in figures))


def large_catalogue(folder):
    """The bfcl tools over and over, each copy in a source of its own."""
    rows = [row for row in read(folder / "bfcl-tools.jsonl") if "#" not in row["id"]]
    return [
        Toolset(f"s{start}", [as_tool(row) for row in rows[: LARGE - start]])
        for start in range(0, LARGE, len(rows))
    ]


async def report_speed(folder, client):
    tools = large_catalogue(folder)
    requests = [row["request"] for row in read(folder / "bfcl-requests.jsonl")]
    started = time.process_time()
    router = client(tools=tools)
    construction = time.process_time() - started
    times = []
    for request in requests:
        started = time.process_time()
        matches = router.discover(request, limit=10)
        if client is AsyncRouter:
            await matches
        times.append(1000 * (time.process_time() - started))
    if client is AsyncRouter:
        await router.aclose()
    else:
        router.close()
    print(
        f"{client.__name__}, {LARGE:,} tools, CPU time: construction {construction:.2f} s;"
        f" discover: first {times[0]:.2f} ms, median {statistics.median(times):.2f} ms,"
        f" 99th percentile {statistics.quantiles(times, n=100)[-1]:.2f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="the folder of labelled requests")
    parser.add_argument("--semantic", action="store_true", help="also rank with all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    print("Keywords")
    report_recall(arguments.data, None)
    for client in (Router, AsyncRouter):
        asyncio.run(report_speed(arguments.data, client))
    if arguments.semantic:
        print("Keywords and all-MiniLM-L6-v2")
        report_recall(arguments.data, minilm())


if __name__ == "__main__":
    main()
