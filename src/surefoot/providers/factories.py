"""Making a model: one function for each preset, and `"provider:model"` strings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict, Unpack

import httpx
import msgspec

from surefoot.errors.options import bad_option
from surefoot.providers import presets
from surefoot.providers.contract import Model
from surefoot.providers.headers import ApiKey, Headers
from surefoot.providers.http_model import HttpModel
from surefoot.providers.presets import PRESETS, Preset


class ModelOptions(TypedDict, total=False):
    """The keyword options of every provider factory."""

    api_key: ApiKey | None
    """The key, or a `def` or `async def` that returns it. Default: the provider's variable."""
    base_url: str | None
    """Where the provider's API is. A query string is kept."""
    extra_headers: Mapping[str, str] | None
    """Headers that join or replace ours."""
    extra_body: Mapping[str, Any] | None
    """Merged into each request: objects merge, lists extend, and `None` removes a field."""
    http_client: httpx.Client | httpx.AsyncClient | None
    """Your own client, which you also close."""


def openai(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """OpenAI, over the Responses API. Reads `OPENAI_API_KEY`."""
    return _model(presets.OPENAI, model_id, options)


def openai_chat(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """OpenAI, over Chat Completions. Reads `OPENAI_API_KEY`."""
    return _model(presets.OPENAI_CHAT, model_id, options)


def anthropic(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """Anthropic, over the Messages API. Reads `ANTHROPIC_API_KEY`."""
    return _model(presets.ANTHROPIC, model_id, options)


def google(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """Google's Gemini API. Reads `GOOGLE_API_KEY`, else `GEMINI_API_KEY`."""
    return _model(presets.GOOGLE, model_id, options)


def openrouter(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """OpenRouter. Reads `OPENROUTER_API_KEY`."""
    return _model(presets.OPENROUTER, model_id, options)


def openai_compatible(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """Any Chat Completions server, at `base_url=`. Reads no key from the environment."""
    return _model(presets.OPENAI_COMPATIBLE, model_id, options)


def azure(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """A deployment on Azure OpenAI. Reads `AZURE_OPENAI_ENDPOINT` and `AZURE_OPENAI_API_KEY`."""
    return _model(presets.AZURE, model_id, options)


def groq(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """Groq. Reads `GROQ_API_KEY`."""
    return _model(presets.GROQ, model_id, options)


def mistral(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """Mistral. Reads `MISTRAL_API_KEY`."""
    return _model(presets.MISTRAL, model_id, options)


def deepseek(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """DeepSeek. Reads `DEEPSEEK_API_KEY`."""
    return _model(presets.DEEPSEEK, model_id, options)


def xai(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """xAI. Reads `XAI_API_KEY`."""
    return _model(presets.XAI, model_id, options)


def ollama(model_id: str, **options: Unpack[ModelOptions]) -> Model:
    """Ollama, on this machine by default. Its cloud needs `OLLAMA_API_KEY`."""
    return _model(presets.OLLAMA, model_id, options)


def model_from_string(text: str, *, base_url: str | None = None) -> Model:
    """The model that `"provider:model"` names. The provider is the name of a factory."""
    provider, _, model_id = text.partition(":") if isinstance(text, str) else ("", "", "")
    preset = PRESETS.get(provider.strip().lower().replace("-", "_"))
    if preset is None or not model_id.strip():
        raise bad_option("model", f'"provider:model", with one of {", ".join(PRESETS)}')
    return _model(preset, model_id, {"base_url": base_url})


def _model(preset: Preset, model_id: str, options: ModelOptions) -> Model:
    for name in options.keys() - ModelOptions.__optional_keys__:
        raise bad_option(name, f"one of the options {', '.join(ModelOptions.__annotations__)}")
    if not isinstance(model_id, str) or not model_id.strip() or not model_id.strip().isprintable():
        raise bad_option("model_id", "the name of a model")
    if not isinstance(options.get("http_client"), httpx.Client | httpx.AsyncClient | None):
        raise bad_option("http_client", "an httpx.Client or httpx.AsyncClient")
    base_url = _base_url(preset, options.get("base_url"))
    if preset is presets.OPENAI_COMPATIBLE:
        preset = _habits_at(base_url)
    headers = Headers(preset, options.get("api_key"), options.get("extra_headers"))
    extra_body = _extra_body(options.get("extra_body"))
    return HttpModel(
        preset, model_id.strip(), base_url, headers, extra_body, options.get("http_client")
    )


def _extra_body(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy, so that later changes to the caller's own do not reach requests."""
    with suppress(TypeError, ValueError, RecursionError):
        copy = msgspec.json.decode(msgspec.json.encode(dict(given or {})), type=dict[str, Any])
        if copy.keys().isdisjoint(("messages", "input", "contents", "stream")):
            return copy
    raise bad_option("extra_body", 'a mapping of JSON data, without the conversation or "stream"')


def _base_url(preset: Preset, given: str | None) -> str:
    expected = "the server's URL, such as http://localhost:8000/v1"
    if given is None and preset is presets.AZURE:
        expected = "https://<resource>.openai.azure.com/openai/v1, or set AZURE_OPENAI_ENDPOINT"
        if endpoint := os.environ.get("AZURE_OPENAI_ENDPOINT", "").strip().rstrip("/"):
            given = endpoint.removesuffix("/v1").removesuffix("/openai") + "/openai/v1"
    base_url = preset.base_url if given is None else given
    if not isinstance(base_url, str):
        raise bad_option("base_url", expected)
    return base_url.strip()


def _habits_at(base_url: str) -> Preset:
    """A known provider reached as `openai_compatible` keeps its habits, but not its key."""
    for known in PRESETS.values():
        if known.dialect == "chat" and known.base_url == base_url.rstrip("/"):
            return known._replace(name="openai_compatible", variables=(), key_page=None)
    return presets.OPENAI_COMPATIBLE
