import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import DIALECTS, Client
from surefoot.testing import ScriptedServer

pytest_plugins = [file.stem for file in Path(__file__).parent.glob("*_fixtures.py")]


@pytest.fixture(params=["blocking", "async"])
def client(request):
    """`client.agent(...)` and `client.router(...)`, once for each of the two clients."""
    made = Client(request.param)
    yield made
    made.close()


@pytest.fixture(params=DIALECTS)
def dialect(request):
    """The name of one provider for each wire dialect, for `server.model(dialect)`."""
    return request.param


@pytest.fixture
def serve():
    """`serve(*script)` starts a `ScriptedServer` that stops with the test."""
    with ExitStack() as servers:
        yield lambda *script, **options: servers.enter_context(ScriptedServer(*script, **options))


@pytest.fixture(scope="session")
def data():
    """The folder of recordings and models that SUREFOOT_TEST_DATA names."""
    folder = os.environ.get("SUREFOOT_TEST_DATA")
    if not folder:
        pytest.skip("SUREFOOT_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(params=[False, True], ids=["run", "stream"])
def streamed(request):
    """For `support.ask`: the test runs once without a stream, and once with."""
    return request.param
