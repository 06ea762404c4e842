"""Making a model: keys, addresses, extra headers and bodies, and model strings."""

import asyncio
import os
import subprocess
import sys

import httpx
import pytest

from support import ask, every_view
from surefoot import AgentError, providers
from surefoot.errors import ConfigurationError, MissingApiKeyError
from surefoot.testing import http_error

KEY = "plain-key-with-no-known-prefix"
CHAT = "/chat/completions"
BEARER = ("authorization", f"Bearer {KEY}")
PRESETS = {
    "openai": ("OPENAI_API_KEY", "https://api.openai.com/v1/responses", BEARER),
    "openai_chat": ("OPENAI_API_KEY", f"https://api.openai.com/v1{CHAT}", BEARER),
    "anthropic": ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages", ("x-api-key", KEY)),
    "google": (
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/models/m%3A1:generateContent",
        ("x-goog-api-key", KEY),
    ),
    "openrouter": ("OPENROUTER_API_KEY", f"https://openrouter.ai/api/v1{CHAT}", BEARER),
    "azure": ("AZURE_OPENAI_API_KEY", f"https://res.test/openai/v1{CHAT}", ("api-key", KEY)),
    "groq": ("GROQ_API_KEY", f"https://api.groq.com/openai/v1{CHAT}", BEARER),
    "mistral": ("MISTRAL_API_KEY", f"https://api.mistral.ai/v1{CHAT}", BEARER),
    "deepseek": ("DEEPSEEK_API_KEY", f"https://api.deepseek.com{CHAT}", BEARER),
    "xai": ("XAI_API_KEY", f"https://api.x.ai/v1{CHAT}", BEARER),
    "ollama": ("OLLAMA_API_KEY", f"http://localhost:11434/v1{CHAT}", BEARER),
}


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in os.environ:
        if name.endswith(("_API_KEY", "_AD_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://res.test/")


def intercepted(client, factory, model_id, run_options=None, **options):
    """The request that a model makes, caught before any socket, and the error for its 401."""
    requests = []

    def refuse(request):
        requests.append(request)
        return httpx.Response(401)

    with httpx.Client(transport=httpx.MockTransport(refuse)) as own:
        model = getattr(providers, factory)(model_id, http_client=own, **options)
        with pytest.raises(AgentError) as caught:
            client.agent(model=model, **run_options or {}).run("Hi")
    return requests[0], caught.value


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_knows_its_address_and_key(client, monkeypatch, name):
    variable, url, (header, value) = PRESETS[name]
    monkeypatch.setenv(variable, f"\ufeff{KEY}\r\n")
    request, error = intercepted(client, name, "m:1")
    assert (str(request.url), request.headers[header]) == (url, value)
    assert "_API_KEY" in error.hint

    model = providers.model_from_string(f"{name}:m:1")
    assert (model.provider, model.model_id) == (name, "m:1")
    assert KEY not in repr(model) + repr(vars(model))


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"ollama"}))
@pytest.mark.parametrize("api_key", [None, " \n"])
def test_a_missing_key_fails_at_construction(name, api_key):
    with pytest.raises(MissingApiKeyError, match=r"_API_KEY, or pass api_key=.*https://"):
        getattr(providers, name)("m", api_key=api_key)


def test_a_compatible_server_gets_no_key_from_the_environment(client, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    base_url = "https://api.openai.com/v1/"
    cap = {"max_output_tokens": 9}
    request, _ = intercepted(client, "openai_compatible", "m", cap, base_url=base_url)
    assert "authorization" not in request.headers
    assert b'"max_completion_tokens":9' in request.content  # but a known host's habits hold


def test_azure_takes_an_entra_token_as_a_bearer(client, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "eyJhbGciOi.x.y")
    request, _ = intercepted(client, "azure", "m")
    assert request.headers["authorization"] == "Bearer eyJhbGciOi.x.y"
    assert "api-key" not in request.headers


@pytest.mark.parametrize(
    ("factory", "ending", "path"),
    [
        ("azure", "/d/?api-version=1", f"/d{CHAT}?api-version=1"),
        ("openai_compatible", f"/v1{CHAT}", f"/v1{CHAT}"),
        ("anthropic", "/v1/", "/v1/messages"),
        ("google", "?a=1", "/models/m:streamGenerateContent?alt=sse&a=1"),
    ],
)
def test_base_urls_as_people_paste_them(client, serve, factory, ending, path):
    server = serve("Hi")
    model_id = "models/m" if factory == "google" else "m"
    model = server.model(factory, model_id=model_id, base_url=f" {server.url}{ending}\n")
    ask(client.agent(model=model), streamed=True)
    assert server.requests[0].path == path


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("api_key", {"api_key": f"{KEY}\r\nx: y"}),
        ("api_key", {"api_key": f"{KEY}é"}),
        ("api_key", {"api_key": KEY.encode()}),
        ("apikey", {"apikey": KEY}),
        ("base_url", {"base_url": None}),
        ("base_url", {"base_url": "localhost:8000"}),
        ("base_url", {"base_url": f"https://me:{KEY}@host.test"}),
        ("extra_headers", {"extra_headers": {"a b": "c"}}),
        ("extra_headers", {"extra_headers": {"Content-Length": "1"}}),
        ("extra_headers.x-key", {"extra_headers": {"x-key": f"{KEY}\nx: y"}}),
        ("extra_body", {"extra_body": {"a": object()}}),
        ("extra_body", {"extra_body": {"stream": True}}),
        ("http_client", {"http_client": "client"}),
    ],
)
def test_a_bad_option_is_named_but_not_shown(path, options):
    with pytest.raises(ConfigurationError) as caught:
        providers.openai_compatible("m", **{"base_url": "http://host.test", **options})
    assert caught.value.path == path
    assert KEY not in every_view(caught.value)


@pytest.mark.parametrize("text", ["gpt-5", "openai:", "nobody:gpt-5", None])
def test_a_bad_model_string_lists_the_providers(text):
    with pytest.raises(ConfigurationError, match=r"provider:model.*anthropic"):
        providers.model_from_string(text)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_key_function_is_asked_at_each_attempt(client, serve, is_async):
    keys = [f"rotating-{n}-{is_async}-{client.kind}" for n in range(2)]
    unused = iter(keys)

    async def fetch():
        await asyncio.sleep(0)
        return next(unused)

    server = serve(http_error(500, keys[0]), http_error(401, " ".join(keys)))
    model = server.model(api_key=fetch if is_async else lambda: next(unused) + "\n")
    with pytest.raises(AgentError) as caught:
        client.agent(model=model, retry_delay=0.001).run("Hi")

    assert [r.headers["authorization"] for r in server.requests] == [f"Bearer {k}" for k in keys]
    assert not any(key in every_view(caught.value) for key in keys)


@pytest.mark.parametrize("get_key", [lambda: 1 / 0, lambda: None, lambda: ""])
def test_a_key_function_that_fails_is_a_typed_error(client, serve, get_key):
    server = serve()
    with pytest.raises(ConfigurationError, match="api_key") as caught:
        client.agent(model=server.model(api_key=get_key)).run("Hi")
    assert (server.requests, caught.value.__context__) == ([], None)


def test_extra_headers_are_sent_and_their_secrets_masked(client, serve):
    server = serve(http_error(401, "gateway-credential is wrong"))
    headers = {"Authorization": "Bearer gateway-credential", "X-Title": "Shop"}
    model = server.model("openai", api_key=None, extra_headers=headers)
    with pytest.raises(AgentError) as caught:
        client.agent(model=model).run("Hi")

    assert server.requests[0].headers["authorization"] == headers["Authorization"]
    assert caught.value.details["request_headers"]["x-title"] == "Shop"
    assert "gateway-credential" not in every_view(caught.value)


def test_extra_body_merges_extends_and_removes(client, serve):
    def look(): ...

    server = serve("Hi")
    extra = {"store": True, "reasoning": {"summary": "auto"}, "tools": [{"type": "web_search"}]}
    model = server.model("openai", extra_body={**extra, "include": None})
    client.agent(model=model, tools=[look], reasoning_effort="low").run("Hi")

    body = server.requests[0].json
    assert (body["store"], body["reasoning"]) == (True, {"effort": "low", "summary": "auto"})
    assert [tool["type"] for tool in body["tools"]] == ["function", "web_search"]
    assert "include" not in body


def test_only_the_dialect_in_use_is_imported():
    program = (
        "import sys; from surefoot.providers import anthropic; anthropic('m', api_key='x');"
        "print(*(name.rpartition('.')[2] for name in sys.modules if 'providers.dialects.' in name))"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert loaded & {"anthropic", "chat", "gemini", "responses"} == {"anthropic"}
