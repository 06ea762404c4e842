"""What goes out: settings, attachments, tool names and schemas, as the official SDKs type them."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal, NotRequired

import jsonschema_rs
import msgspec
import pytest
from official_types import check_request
from recorded import values_of, walk
from typing_extensions import TypedDict

from support import ask
from surefoot import AgentError, Attachment, Tool
from surefoot.errors import UnsupportedSchemaError
from surefoot.testing import call

OFFICIAL = ["openai_chat", "openai", "anthropic", "google"]


def look(city: str, days: int = 1) -> str:
    """Forecast for a city."""
    return "Rain"


def sent(client, serve, factory, model_id="m", answer="Done", **options):
    server = serve(answer)
    client.agent(model=server.model(factory, model_id=model_id), **options).run("Hi")
    if factory in OFFICIAL:
        check_request(server.requests[0])
    return server.requests[0].json


@pytest.mark.parametrize("factory", OFFICIAL)
def test_a_request_with_everything_fits_the_official_types(client, serve, streamed, factory):
    files = [Attachment("image/png", b"png"), Attachment("application/pdf", b"pdf", name="a.pdf")]
    links = [
        Attachment("image/png", url="https://a.test/i"),
        Attachment("application/pdf", url="u"),
    ]
    server = serve(call("look", city="Oslo"), "Done")
    settings = {"temperature": 0.5, "max_output_tokens": 4000, "reasoning_effort": "high"}
    agent = client.agent(
        model=server.model(factory), instructions="Hi", tools=[look], prompt_cache=True, **settings
    )
    ask(agent, streamed, ["What is this?", *files, *links])

    for request in server.requests:
        check_request(request)
        text = request.body.decode()
        assert all(part in text for part in (*map(Attachment.base64, files), "a.test/i", '"u"'))
        assert values_of("temperature", request.json) == [0.5]


def test_the_check_against_official_types_can_fail(client, serve):
    for factory in OFFICIAL:
        server = serve("Done")
        extra = {"generationConfig": {"misspelt": 1}}
        client.agent(model=server.model(factory, extra_body=extra)).run("Hi")
        with pytest.raises((AssertionError, ValueError), match=r"generationConfig|misspelt"):
            check_request(server.requests[0])


@pytest.mark.parametrize(
    ("factory", "field"),
    [
        *((name, "max_completion_tokens") for name in ("openai_chat", "azure")),
        *((name, "max_tokens") for name in ("deepseek", "ollama", "mistral", "anthropic")),
        ("openai", "max_output_tokens"),
        ("google", "maxOutputTokens"),
    ],
)
def test_the_output_cap_has_each_vendors_name(client, serve, factory, field):
    body = sent(client, serve, factory, max_output_tokens=77)
    assert [name for name, value in walk(body) if value == 77] == [field]


@pytest.mark.parametrize(
    ("factory", "model_id", "effort", "field", "value"),
    [
        ("openai_chat", "m", "low", "reasoning_effort", "low"),
        ("openrouter", "m", "low", "reasoning", {"effort": "low"}),
        ("openai", "m", "xhigh", "reasoning", {"effort": "xhigh"}),
        ("anthropic", "claude-opus-5", "minimal", "output_config", {"effort": "low"}),
        ("anthropic", "claude-opus-5", "none", "thinking", {"type": "disabled"}),
        ("anthropic", "claude-haiku-4-5-20251001", "medium", "budget_tokens", 8192),
        ("anthropic", "claude-sonnet-4-20250514", "max", "budget_tokens", 24_000),
        ("google", "gemini-3-pro", "max", "thinkingLevel", "HIGH"),
        ("google", "gemini-2.5-flash", "none", "thinkingBudget", 0),
    ],
)
def test_reasoning_effort(client, serve, factory, model_id, effort, field, value):
    body = sent(client, serve, factory, model_id, reasoning_effort=effort)
    assert values_of(field, body) == [value]


@pytest.mark.parametrize(
    ("factory", "forms"),
    [
        ("openai_chat", ["none", "required", {"type": "function", "function": {"name": "look"}}]),
        ("openai", ["none", "required", {"type": "function", "name": "look"}]),
        ("anthropic", [{"type": "none"}, {"type": "any"}, {"type": "tool", "name": "look"}]),
        (
            "google",
            [{"mode": "NONE"}, {"mode": "ANY"}, {"mode": "ANY", "allowedFunctionNames": ["look"]}],
        ),
    ],
)
def test_tool_choice(client, serve, factory, forms):
    field = "functionCallingConfig" if factory == "google" else "tool_choice"
    for choice, form in zip(["none", "required", "look"], forms, strict=True):
        body = sent(client, serve, factory, tools=[look], tool_choice=choice)
        assert values_of(field, body) == [form]


@pytest.mark.parametrize("factory", ["anthropic", "openrouter", "openai", "mistral"])
def test_prompt_caching_is_asked_for_only_on_request(client, serve, factory):
    one, same = (sent(client, serve, factory, prompt_cache=True) for _ in range(2))
    assert one.keys() & {"cache_control", "prompt_cache_key"}
    assert one == same
    assert "cache" not in json.dumps(sent(client, serve, factory))


def test_awkward_tool_names_are_adapted_and_mapped_back(client, serve, dialect):
    names, ran = ["a.b", "a_b", "a/b", "7up", "x" * 70, "x" * 71], []
    tools = [
        Tool.from_schema(name, "Do.", {"type": "object"}, lambda _, name=name: ran.append(name))
        for name in names
    ]
    server = serve(lambda request: list(map(call, values_of("name", request.json["tools"]))), "Ok")
    client.agent(model=server.model(dialect), tools=tools).run("Go")

    assert ran == names
    for name in values_of("name", server.requests[1].json):
        assert name.isidentifier()
        assert len(name) <= 64


def offered(client, serve, dialect, schema):
    body = sent(client, serve, dialect, tools=[Tool.from_schema("odd", "Do.", schema, print)])
    fields = ("parameters", "input_schema", "parametersJsonSchema")
    return next(value for name, value in walk(body) if name in fields)


def test_a_root_of_alternatives_becomes_one_object_that_admits_them_all(client, serve, dialect):
    card = {"properties": {"by": {"const": "card"}, "number": {}}, "required": ["by", "number"]}
    cash = {"properties": {"by": {"const": "cash"}, "notes": {"type": "array"}}, "required": ["by"]}
    schema = {"type": "object", "oneOf": [{"$ref": "#/$defs/Card"}, cash], "$defs": {"Card": card}}
    before = json.dumps(schema)

    adapted = offered(client, serve, dialect, schema)

    assert "oneOf" not in adapted
    assert adapted["properties"]["notes"] == {"type": "array", "items": {}}
    assert jsonschema_rs.is_valid(adapted, {"by": "card", "number": 1})
    assert jsonschema_rs.is_valid(adapted, {"by": "cash"})
    assert not jsonschema_rs.is_valid(adapted, {"by": "cheque"})
    assert json.dumps(schema) == before


def test_a_schema_that_cannot_be_adapted_names_its_tool_before_any_request(client, serve, dialect):
    with pytest.raises(UnsupportedSchemaError, match='"odd"'):
        offered(client, serve, dialect, {"anyOf": [{"type": "string"}, {"type": "integer"}]})


@dataclass
class Line:
    kind: Literal["goods", "work"]
    cents: Annotated[int, msgspec.Meta(ge=1)]
    note: str = "none"


@dataclass
class Invoice:
    title: Annotated[str, msgspec.Meta(min_length=2)]
    lines: list[Line]
    due: str | None = None


@dataclass
class Tree:
    children: list["Tree"]


@dataclass
class Tally:
    counts: dict[str, int]


class Sparse(TypedDict):
    maybe: NotRequired[int]


INVOICE = {"title": "May", "lines": [{"kind": "work", "cents": 5, "note": "x"}], "due": None}


def output_forms(body):
    """The schema in the native mode, if any, and whether the prompt holds one too."""
    native = values_of("schema", body) + values_of("responseJsonSchema", body)
    return next(iter(native), None), "JSON Schema" in json.dumps(body)


@pytest.mark.parametrize("factory", OFFICIAL)
def test_typed_output_uses_the_native_mode_together_with_tools(client, serve, factory):
    options = {"answer": json.dumps(INVOICE), "output_type": Invoice, "tools": [look]}
    body = sent(client, serve, factory, **options)
    schema, _ = output_forms(body)

    assert body["tools"]
    assert "tool_choice" not in body
    assert schema["type"] == "object"
    assert jsonschema_rs.is_valid(schema, INVOICE)
    for wrong in ({"note": None}, {"kind": "other"}, {"surprise": 1}):
        lines = [INVOICE["lines"][0] | wrong]
        assert not jsonschema_rs.is_valid(schema, INVOICE | {"lines": lines})
    assert values_of("minLength", schema) == []
    assert "minLength" in schema["properties"]["title"]["description"]
    assert values_of("minimum", schema) == ([] if factory == "anthropic" else [1])
    if factory.startswith("openai"):
        assert True in values_of("strict", body)
        assert schema["required"] == list(schema["properties"])


@pytest.mark.parametrize(
    ("kind", "answer", "strict", "in_prompt_only"),
    [
        (Tree, {"children": []}, True, {"anthropic", "google"}),
        (Tally, {"counts": {"a": 1}}, False, {"anthropic"}),
        (Sparse, {}, False, set()),
    ],
)
def test_a_schema_beyond_a_native_mode_is_not_narrowed(
    client, serve, kind, answer, strict, in_prompt_only
):
    for factory in OFFICIAL:
        body = sent(client, serve, factory, answer=json.dumps(answer), output_type=kind)
        schema, in_prompt = output_forms(body)
        if factory in in_prompt_only:
            assert (schema, in_prompt) == (None, True)
        else:
            assert jsonschema_rs.is_valid(schema, answer)
        assert values_of("strict", body) == ([strict] if factory.startswith("openai") else [])


@pytest.mark.parametrize(
    ("factory", "model_id"),
    [("openai_compatible", "m"), ("groq", "m"), ("google", "gemini-2.5-flash")],
)
def test_where_a_native_schema_shuts_out_tools_it_goes_in_the_prompt(
    client, serve, factory, model_id
):
    options = {"answer": json.dumps(INVOICE), "output_type": Invoice}
    with_tools = sent(client, serve, factory, model_id, tools=[look], **options)
    assert output_forms(with_tools) == (None, True)
    assert output_forms(sent(client, serve, factory, model_id, **options))[0]


def test_a_repair_uses_the_native_mode_in_place_of_the_tools(client, serve):
    server = serve("An invoice for May", json.dumps(INVOICE))
    client.agent(model=server.model("groq"), tools=[look], output_type=Invoice).run("Hi")
    assert server.requests[1].json.keys() & {"tools", "response_format"} == {"response_format"}


def test_deepseek_gets_json_mode_and_the_schema_in_the_prompt(client, serve):
    body = sent(client, serve, "deepseek", answer=json.dumps(INVOICE), output_type=Invoice)
    assert body["response_format"] == {"type": "json_object"}
    assert output_forms(body) == (None, True)


def test_a_failure_to_connect_still_names_the_model(client, serve):
    server = serve()
    server.close()
    with pytest.raises(AgentError) as caught:
        client.agent(model=server.model("groq"), max_retries=0).run("Hi")
    assert caught.value.code == "network_error"
    assert (caught.value.details["provider"], caught.value.details["status"]) == ("groq", None)
