import os
import tempfile
from dataclasses import dataclass

from workloads import KEY, PROMPT

import surefoot
from surefoot import providers


@dataclass
class Answer:
    text: str


def extra_options(extra):
    if extra == "listener":
        return {"on_event": lambda event: None}
    if extra == "tracer":
        return {"on_event": surefoot.ConsoleTracer(open(os.devnull, "w"))}
    if extra == "SQLite":
        from surefoot.stores import SQLiteStore

        folder = tempfile.mkdtemp(dir=os.environ["BENCHMARK_FOLDER"])
        return {"store": SQLiteStore(f"{folder}/ops.db")}
    if extra == "PostgreSQL":
        from surefoot.stores import PostgresStore

        return {"store": PostgresStore(os.environ["BENCHMARK_POSTGRES"])}
    return {}


def build(url, workload, tools, history):
    model = getattr(providers, workload.dialect)("m", base_url=url, api_key=KEY)
    if workload.extra == "router":
        return _router(model, workload, tools)
    options = {
        "model": model,
        "tools": tools,
        "max_turns": workload.turns + 2,
        "max_tool_output": None,  # the others send a large result whole
        "output_type": Answer if workload.typed else str,
        **extra_options(workload.extra),
    }
    given = {"history": [surefoot.Message(*each) for each in history]} if history else {}
    if workload.extra == "session":
        options["store"] = _store_with_session(history)
        given = {"session_id": "s"}
    agent = (surefoot.AsyncAgent if workload.is_async else surefoot.Agent)(**options)

    def text(result):
        return result.output.text if workload.typed else result.output

    def refusal(error):
        if workload.extra != "error" or KEY in f"{error} {error.to_dict()}":
            raise error
        return workload.answer

    def run():
        if workload.deltas:
            with agent.stream(PROMPT) as stream:
                return "".join(stream.text())
        try:
            return text(agent.run(PROMPT, **given))
        except surefoot.AuthenticationError as error:
            return refusal(error)

    async def run_async():
        if workload.deltas:
            async with agent.stream(PROMPT) as stream:
                return "".join([piece async for piece in stream.text()])
        try:
            return text(await agent.run(PROMPT, **given))
        except surefoot.AuthenticationError as error:
            return refusal(error)

    return run_async if workload.is_async else run


def _store_with_session(history):
    from surefoot.testing import ScriptedModel

    model = ScriptedModel(*(text for _, text in history[1::2]))
    agent = surefoot.Agent(model=model)
    for _, text in history[::2]:
        agent.run(text, session_id="s")
        model.requests[-1] = None  # keeping them all would be most of the peak memory
    return agent.store


def _router(model, workload, tools):
    kind = surefoot.AsyncRouter if workload.is_async else surefoot.Router
    router = kind(model=model, tools=tools)

    def run():
        return router.call(PROMPT).unwrap() and workload.answer

    async def run_async():
        return (await router.call(PROMPT)).unwrap() and workload.answer

    return run_async if workload.is_async else run
