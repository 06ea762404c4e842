"""Surefoot as a new user gets it: from a wheel or a git URL, far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from functools import cache, partial
from pathlib import Path

import pytest

from surefoot.testing import call, raw

pytestmark = [pytest.mark.integration, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
USES = {
    "mcp": "from surefoot.mcp import MCPServer, serve",
    "otel": "from surefoot.tracing import OpenTelemetryTracer; OpenTelemetryTracer()",
    "postgres": "from surefoot.stores import PostgresStore; PostgresStore('dbname=shop').close()",
}


def run(*command, cwd, check=True, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ran = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | {"no_proxy": f"127.0.0.1,{os.getenv('no_proxy', '')}"} | variables,
        capture_output=True,
        text=True,
    )
    assert not (check and ran.returncode), ran.stdout + ran.stderr
    return ran


class Installation:
    """A new virtual environment with `requirements` in it, and a copy of the examples."""

    def __init__(self, folder, *requirements):
        self.run = partial(run, cwd=folder)
        self.bin = folder / "venv" / "bin"
        self.run("uv", "venv", "--python", sys.executable, "venv")
        self.run("uv", "pip", "install", "--python", "venv", *requirements)
        shutil.copytree(ROOT / "examples", folder / "examples")

    def python(self, *arguments, **options):
        return self.run(self.bin / "python", "-W", "error", *arguments, **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """`installed(source, extra, *more)`. The git URL gives only what is committed."""
    dist = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--out-dir", dist, ROOT, cwd=dist)  # the wheel is built from the sdist
    urls = {"wheel": next(dist.glob("*.whl")).as_uri(), "git": f"git+{ROOT.as_uri()}"}

    @cache
    def install(source, extra=None, *more):
        name = f"surefoot[{extra}]" if extra else "surefoot"
        return Installation(tmp_path_factory.mktemp(source), f"{name} @ {urls[source]}", *more)

    return install


@pytest.fixture(params=["wheel", "git"])
def source(request):
    return request.param


@pytest.mark.parametrize("extra", [None, *EXTRAS])
def test_the_demo_runs_and_only_the_chosen_extra_is_there(installed, source, extra):
    user = installed(source, extra)
    demo = user.run(user.bin / "surefoot", "demo")
    assert "sunny in Paris" in demo.stdout and demo.stderr == ""
    for name in EXTRAS:
        tried = user.python("-c", USES[name], check=name == extra)
        if name != extra and (extra, name) != ("mcp", "otel"):  # mcp needs OpenTelemetry itself
            assert "MissingExtraError" in tried.stderr
            assert "pip install" in tried.stderr and f"surefoot[{name}]" in tried.stderr


@pytest.mark.parametrize("example", ["blocking_script.py", "asyncio_app.py"])
def test_the_weather_examples_run(installed, source, serve, example):
    server = serve(call("get_weather", city="Paris"), "Sunny, and 18 C.")
    options = ("Paris?", "--model", "openai_compatible:scripted", "--base-url", server.url)
    ran = installed(source, None).python(f"examples/{example}", *options)
    assert ran.stdout.endswith("Sunny, and 18 C.\n") and ran.stderr == ""


def test_the_mail_example_serves_its_tool(installed, source, serve):
    mail = serve(raw({"id": "m_1"}))
    program = f"""
import sys
from surefoot import Router
from surefoot.mcp import MCPServer
env = {{"EMAIL_API_URL": "{mail.url}/chat/completions", "EMAIL_API_KEY": "not-a-real-key"}}
server = MCPServer.stdio("mail", sys.executable, args=["examples/send_email.py"], env=env, trusted=True)
with Router(tools=[server]) as router:
    message = {{"to": "a@example.com", "subject": "Hi", "body": ""}}
    print(router.execute("mail.send_email", message).unwrap())
"""  # noqa: E501
    assert "m_1" in installed(source, "mcp").python("-c", program).stdout


def test_the_service_example_answers(installed, source, serve, postgres):
    program = """
import asyncio, httpx
from examples.support_service import app, lifespan
async def main():
    async with lifespan(app), httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
        asked = {"json": {"message": "Hi"}, "headers": {"X-Customer": "ana"}}
        print((await http.post("http://127.0.0.1/sessions/s1", **asked)).text)
asyncio.run(main())
"""
    ran = installed(source, "postgres", "fastapi").python(
        *("-c", program),
        DATABASE_URL=postgres.address,
        SUREFOOT_MODEL="openai_compatible:scripted",
        SUREFOOT_BASE_URL=serve("Hello.").url,
    )
    assert '"Hello."' in ran.stdout and "event: done" in ran.stdout


def test_the_generator_finds_its_templates_and_our_catalogue(installed, source):
    user = installed(source, None)
    catalogue = ROOT / "tests" / "codegen" / "payments.yaml"
    user.run(user.bin / "surefoot-codegen", catalogue, "--python", "payment_errors.py")
    user.python("-c", "import payment_errors")


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_type_checkers_see_the_public_types(installed, checker):
    user = installed("wheel", "otel")
    folder, python = user.bin.parent.parent, user.bin / "python"
    shutil.copy(ROOT / "tests" / "typing" / "public_types.py", folder)
    options = {"mypy": ["--strict", "--python-executable"], "pyright": ["--pythonpath"]}[checker]
    user.run(sys.executable, "-m", checker, *options, python, "public_types.py")
    assert list(folder.glob("venv/lib/*/site-packages/surefoot/py.typed"))


def test_a_plain_run_imports_only_what_it_needs(installed, serve):
    server = serve(call("get_weather", city="Paris"), "Sunny.")
    program = f"""
import json, sys
from surefoot import Agent, ConsoleTracer, tool
from surefoot.providers import anthropic
@tool
def get_weather(city: str) -> str:
    return "Sunny"
model = anthropic("scripted", api_key="not-a-real-key", base_url="{server.url}")
assert Agent(model=model, tools=[get_weather]).run("Paris?").output == "Sunny."
print(json.dumps(list(sys.modules)))
"""
    modules = set(json.loads(installed("wheel", ",".join(EXTRAS)).python("-c", program).stdout))
    assert "surefoot.providers.dialects.anthropic" in modules
    unused = {"jinja2", "yaml", "mcp", "cattrs", "opentelemetry", "psycopg", "surefoot_codegen"}
    unused |= {f"surefoot.providers.dialects.{name}" for name in ("chat", "responses", "gemini")}
    assert modules & unused == set()
