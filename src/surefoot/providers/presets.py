"""What sets each provider apart, as data."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Preset(NamedTuple):
    """A provider's address, key and habits. The defaults suit any Chat Completions server."""

    name: str
    base_url: str | None = None
    variables: tuple[str, ...] = ()
    """Environment variables that may hold the key, in order."""
    key_page: str | None = None
    """Where keys are made. A provider without one works without a key."""
    dialect: Literal["chat", "responses", "anthropic", "gemini"] = "chat"
    key_header: str = "authorization"
    headers: tuple[tuple[str, str], ...] = ()
    many_vendors: bool = False
    """Its models come from several vendors, who must not get each other's reasoning state."""
    overloaded_statuses: tuple[int, ...] = ()
    shows_schema: bool = False
    """Its model sees a native output schema, so the prompt need not repeat it."""

    # The rest is about Chat Completions only.
    cap_field: str = "max_tokens"
    call_id: str = r".{1,40}"
    output_mode: Literal["json_schema", "json_object"] = "json_schema"
    schema_with_tools: tuple[str, ...] = ()
    """Prefixes of the models that can still call tools under a native output schema."""
    cache_field: Literal["prompt_cache_key", "cache_control"] | None = None
    nests_effort: bool = False
    needs_usage_option: bool = True
    needs_reasoning_content: bool = False
    needs_reply_to_results: bool = False
    """A user message may not follow a tool result."""
    takes_document_url: bool = False


_EVERY_MODEL = ("",)

OPENAI_COMPATIBLE = Preset("openai_compatible", many_vendors=True)
OPENAI_CHAT = Preset(
    "openai_chat",
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    "https://platform.openai.com/api-keys",
    shows_schema=True,
    cap_field="max_completion_tokens",
    schema_with_tools=_EVERY_MODEL,
    cache_field="prompt_cache_key",
)
OPENAI = OPENAI_CHAT._replace(name="openai", dialect="responses")
AZURE = OPENAI_CHAT._replace(
    name="azure",
    base_url=None,
    variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    key_page="https://portal.azure.com",
    key_header="api-key",
)
ANTHROPIC = Preset(
    "anthropic",
    "https://api.anthropic.com",
    ("ANTHROPIC_API_KEY",),
    "https://platform.claude.com/settings/keys",
    dialect="anthropic",
    key_header="x-api-key",
    headers=(("anthropic-version", "2023-06-01"),),  # later versions refuse `temperature`
    shows_schema=True,
)
GOOGLE = Preset(
    "google",
    "https://generativelanguage.googleapis.com/v1beta",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "https://aistudio.google.com/apikey",
    dialect="gemini",
    key_header="x-goog-api-key",
    shows_schema=True,
)
OPENROUTER = Preset(
    "openrouter",
    "https://openrouter.ai/api/v1",
    ("OPENROUTER_API_KEY",),
    "https://openrouter.ai/keys",
    many_vendors=True,
    overloaded_statuses=(408, 502, 503),
    schema_with_tools=("openai/", "anthropic/"),
    cache_field="cache_control",
    nests_effort=True,
)
GROQ = Preset(
    "groq",
    "https://api.groq.com/openai/v1",
    ("GROQ_API_KEY",),
    "https://console.groq.com/keys",
    many_vendors=True,
    overloaded_statuses=(503,),
)
MISTRAL = Preset(
    "mistral",
    "https://api.mistral.ai/v1",
    ("MISTRAL_API_KEY",),
    "https://console.mistral.ai/api-keys",
    overloaded_statuses=(502, 503, 504),
    call_id=r"[A-Za-z0-9]{9}",
    cache_field="prompt_cache_key",
    needs_usage_option=False,
    needs_reply_to_results=True,
    takes_document_url=True,
)
DEEPSEEK = Preset(
    "deepseek",
    "https://api.deepseek.com",
    ("DEEPSEEK_API_KEY",),
    "https://platform.deepseek.com/api_keys",
    overloaded_statuses=(503,),
    output_mode="json_object",
    needs_reasoning_content=True,
)
XAI = Preset(
    "xai",
    "https://api.x.ai/v1",
    ("XAI_API_KEY",),
    "https://console.x.ai",
    schema_with_tools=_EVERY_MODEL,
)
OLLAMA = Preset(
    "ollama",
    "http://localhost:11434/v1",
    ("OLLAMA_API_KEY",),
    many_vendors=True,
    needs_reasoning_content=True,
)

PRESETS = {
    preset.name: preset
    for preset in (
        *(OPENAI, ANTHROPIC, GOOGLE, OPENROUTER, OPENAI_COMPATIBLE, OPENAI_CHAT),
        *(AZURE, GROQ, MISTRAL, DEEPSEEK, XAI, OLLAMA),
    )
}
