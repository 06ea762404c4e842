"""Both clients against real llama.cpp, in its three dialects.

The model is tiny, and calls a tool whenever it has one: this tests the wire, not the answers.
"""

import os
import subprocess
import sys
from pathlib import Path

import attrs
import pytest
from llama_server import CONTEXT_TOKENS, KEY, running_llama

from support import ask, every_view
from surefoot import Message, errors, providers, tool

pytestmark = [pytest.mark.integration, pytest.mark.timeout(900)]  # the first also installs
EXAMPLES = Path(__file__).parents[2] / "examples"
WRONG_KEY = "not-the-right-key"
SHORT_QUESTION = "What is the capital of France? Answer in one short sentence."


@pytest.fixture(scope="session")
def llama(data, tmp_path_factory):
    with running_llama(data, tmp_path_factory.mktemp("llama") / "server.log") as url:
        yield url


@pytest.fixture(params=["openai_compatible", "openai", "anthropic"])
def model(request, llama):
    factory = getattr(providers, request.param)
    base_url = llama if request.param == "anthropic" else f"{llama}/v1"
    return lambda key=KEY: factory("smol", base_url=base_url, api_key=key)


def python(*arguments):
    env = {**os.environ, "OPENAI_API_KEY": KEY, "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(
        [sys.executable, "-W", "error", *arguments], env=env, capture_output=True, encoding="utf-8"
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@pytest.mark.parametrize("example", ["blocking_script.py", "asyncio_app.py"])
def test_an_example_completes_a_real_tool_call(llama, example):
    options = ["--model", "openai_chat:smol", "--base-url", f"{llama}/v1"]
    out = python(EXAMPLES / example, "What is the weather in Paris?", *options)
    assert '← get_weather · "It is 18 C and sunny in Paris."' in out
    assert "✔ finish" in out


def test_the_run_command(llama):
    options = ["--model", "openai:smol", "--base-url", f"{llama}/v1"]
    assert "Paris" in python("-m", "surefoot", "run", SHORT_QUESTION, *options)


def test_a_tool_is_called_and_the_server_accepts_its_result(client, model, streamed):
    cities = []

    @tool(effect="read")
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "Sunny"

    agent = client.agent(model=model(), tools=[get_weather], max_turns=2)
    try:
        run = ask(agent, streamed, "What is the weather in Paris?")
    except errors.MaxTurnsError as error:
        run = error.run
    first, second = run.steps
    assert (cities[0], first.tool_calls[0].arguments) == ("Paris", {"city": "Paris"})
    assert second.usage.input_tokens > first.usage.input_tokens


def test_text_is_streamed_in_pieces(client, model):
    with client.agent(model=model(), max_retries=0).stream(SHORT_QUESTION) as stream:
        pieces = list(stream.text())
        result = stream.result
    assert len(pieces) > 1
    assert "".join(pieces) == result.output
    assert "Paris" in result.output
    assert result.usage.output_tokens >= len(pieces)


@attrs.frozen
class Capital:
    city: str


def test_typed_output(client, model, streamed):
    # Only Chat Completions enforces the schema here. Elsewhere so small a model needs examples.
    history = []
    for country, city in [("Norway", "Oslo"), ("Italy", "Rome")]:
        history += [Message("user", f"What is the capital of {country}?")]
        history += [Message("assistant", f'{{"city": "{city}"}}')]
    agent = client.agent(model=model(), output_type=Capital, max_output_tokens=100)
    result = ask(agent, streamed, "What is the capital of France?", history=history)
    assert result.output == Capital("Paris")


@pytest.mark.parametrize("model", ["openai_compatible"], indirect=True)
def test_an_enforced_schema_needs_no_examples_and_no_repair(client, model):
    agent = client.agent(model=model(), output_type=Capital, max_output_retries=0)
    assert agent.run("What is the capital of France?").output == Capital("Paris")


@pytest.mark.parametrize("model", ["openai", "anthropic"], indirect=True)
def test_prose_from_a_route_that_ignores_the_schema_is_never_the_output(client, model):
    agent = client.agent(model=model(), output_type=Capital, max_output_tokens=100)
    with pytest.raises(errors.InvalidOutputError) as caught:
        agent.run("What is the capital of France?")
    assert len(caught.value.run.steps) == 2


def test_a_bad_key(client, model, streamed):
    with pytest.raises(errors.AuthenticationError) as caught:
        ask(client.agent(model=model(WRONG_KEY)), streamed)
    assert (caught.value.details["status"], len(caught.value.attempts)) == (401, 1)
    assert WRONG_KEY not in every_view(caught.value)


def test_a_context_overflow(client, model, streamed):
    with pytest.raises(errors.ContextLengthExceededError) as caught:
        ask(client.agent(model=model()), streamed, "one two " * CONTEXT_TOKENS)
    assert (caught.value.retryable, len(caught.value.attempts)) == (False, 1)
