"""Real providers' responses, from the folder that SUREFOOT_TEST_DATA names."""

import json
import random
from itertools import pairwise

from surefoot.testing import raw

FILES = ["openai-chat", "openai-responses", "anthropic", "gemini"]
_FACTORIES = {"openai-responses": "openai", "anthropic": "anthropic", "gemini": "google"}
_CHAT_PRESETS = {"openrouter", "azure", "groq", "mistral", "deepseek", "xai", "ollama"}


def load(data, name):
    with (data / "wire" / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def factory_for(case):
    if case["dialect"] != "openai-chat":
        return _FACTORIES[case["dialect"]]
    return case["vendor"] if case["vendor"] in _CHAT_PRESETS else "openai_compatible"


def split(body, seed):
    """`body` in pieces, some of them single bytes."""
    chance = random.Random(seed)
    cuts = {chance.randrange(len(body) + 1) for _ in range(12)}
    cuts = sorted({0, 1, len(body), *cuts, *(at + 1 for at in cuts)})
    return [body[start:end] for start, end in pairwise(cuts)]


def replay(response, seed):
    chunks = split(response["body"].encode(), seed)
    return raw(chunks, status=response["status"], headers=response["headers"])


def events(*payloads):
    """A body of server-sent events."""
    texts = (each if isinstance(each, str) else json.dumps(each) for each in payloads)
    return "".join(f"data: {text}\n\n" for text in texts).encode()


def walk(value):
    """Every (key, value) pair in JSON data, at any depth."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from walk(item)


def values_of(key, data):
    return [value for name, value in walk(data) if name == key]
