"""Both clients in a real IPython kernel, whose own event loop is running under every cell."""

import asyncio
import sys

import pytest

from support import in_thread
from surefoot.testing import call, hang

pytestmark = pytest.mark.integration

SETUP = """
import asyncio, sys
from surefoot import Agent, AsyncAgent, ConsoleTracer, Router
from surefoot.providers import openai_compatible

def plain() -> str:
    "A def tool."
    return "a"

async def awaited() -> str:
    "An async def tool."
    await asyncio.sleep(0)
    return "b"

def options(url):
    return dict(model=openai_compatible("m", base_url=url), tools=[plain, awaited], max_retries=0)

print(asyncio.get_running_loop().is_running(), sys.executable)
"""


class Notebook:
    def __init__(self, runner, manager, client):
        self._runner, self._manager, self._client = runner, manager, client

    def interrupt(self):
        asyncio.run_coroutine_threadsafe(self._manager.interrupt_kernel(), self._runner.get_loop())

    def run(self, cell):
        """What the cell prints, then the name of its exception. It must warn of nothing."""
        shown = {"stdout": "", "stderr": ""}

        def take(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                shown[content["name"]] += content["text"]
            elif message["msg_type"] == "error":
                shown["stdout"] += content["ename"]

        self._runner.run(
            self._client.execute_interactive(
                cell, output_hook=take, timeout=60, stop_on_error=False
            )
        )
        assert shown["stderr"] == ""
        return shown["stdout"]


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    from jupyter_client.manager import start_new_async_kernel

    with asyncio.Runner() as runner:
        with pytest.MonkeyPatch.context() as patch:
            for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
                patch.setenv(name, str(tmp_path_factory.mktemp("jupyter")))
            manager, client = runner.run(start_new_async_kernel())
        try:
            made = Notebook(runner, manager, client)
            assert made.run(SETUP).startswith(f"True {sys.prefix}")
            yield made
        finally:
            client.stop_channels()
            runner.run(manager.shutdown_kernel(now=True))


@pytest.mark.parametrize(
    "cell",
    [
        "print(Agent(**given).run('Hi').output)",
        "print((await AsyncAgent(**given).run('Hi')).output)",
        "with Agent(**given).stream('Hi') as stream:\n print(''.join(stream.text()))",
        "async with AsyncAgent(**given).stream('Hi') as stream:\n"
        " print(''.join([text async for text in stream.text()]))",
    ],
    ids=["run", "await", "stream", "async stream"],
)
def test_a_run_with_both_kinds_of_tool(notebook, serve, cell):
    def results(request):
        return " ".join(each["content"] for each in request.json["messages"][-2:])

    server = serve([call("plain"), call("awaited")], results)
    assert notebook.run(f"given = options({server.url!r})\n{cell}") == "a b\n"


def test_a_routers_call_and_a_trace(notebook, serve):
    server = serve(call("awaited"))
    cell = f"Router(**options({server.url!r})).call('Do the async one', on_event=ConsoleTracer())"
    assert '← awaited · "b"' in notebook.run(cell)


@pytest.mark.parametrize(
    ("kind", "wait", "raised"),
    [("Agent", "", "KeyboardInterrupt"), ("AsyncAgent", "await ", "CancelledError")],
)
def test_the_stop_button_ends_a_request_and_the_run_resumes(notebook, serve, kind, wait, raised):
    server = serve(call("plain"), hang(keep_alive=0.05), "Done.")
    notebook.run(f"agent = {kind}(**options({server.url!r}))")
    stopping = in_thread(lambda: (server.wait_for_request(2), notebook.interrupt()))
    assert notebook.run(f"{wait}agent.run('Hi', run_id='r')") == raised
    assert stopping.result()[0].closed.wait(10)
    assert notebook.run(f"print(({wait}agent.resume('r')).output)") == "Done.\n"
    assert notebook.run("print(len(agent.store.operations()))") == "1\n"
