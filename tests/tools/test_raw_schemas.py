"""Raw JSON Schema. Where work is unbounded a test here never ends, so none of them is timed."""

import pytest

from surefoot import Tool
from surefoot.testing import call

NODE = {"$ref": "#/$defs/node"}
DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}


def raw(schema, name="raw"):
    return Tool.from_schema(name, "", schema, lambda arguments: arguments)


def holding(value, **definitions):
    return {"type": "object", "properties": {"value": value}, "$defs": definitions}


def nested(depth, value=1):
    for _ in range(depth):
        value = [value]
    return value


def issues(client, schema, value):
    outcome = client.router(tools=[raw(schema)]).execute("raw", {"value": value})
    return [(issue.path, issue.code) for issue in getattr(outcome, "issues", None) or ()] or (
        outcome.status
    )


def test_the_handler_gets_what_matched_the_schema_as_it_was_given(client):
    schema = holding({"type": "string"})
    router = client.router(tools=[raw(schema)])
    schema["properties"]["value"]["type"] = "integer"
    assert router.execute("raw", {"value": "a", "more": 1}).result == {"value": "a", "more": 1}
    assert router.execute("raw", {"value": 1}).status == "invalid_arguments"


UNSUPPORTED = {
    "array": {"type": "array"},
    "no object among its branches": {"anyOf": [{"type": "string"}]},
    "malformed": holding({"type": "text"}),
    "dangling": holding({"$ref": "#/nowhere"}),
    "broken pattern": holding({"pattern": "("}),
    "enormous pattern": holding({"pattern": "((a{100}){100}){100}"}),
    "root loop": {"$ref": "#"},
    "loop": holding(NODE, node={"anyOf": [NODE, {"type": "string"}]}),
    "doubling": holding({"$ref": "#/$defs/d0"}, **DOUBLING, d60={}),
    "doubling at the root": {"$ref": "#/$defs/d0", "$defs": {**DOUBLING, "d60": {}}},
}


@pytest.mark.parametrize("flaw", UNSUPPORTED)
def test_an_unsupported_schema_fails_that_tool_alone(client, serve, flaw):
    server = serve(call("sound"))
    tools = [raw(UNSUPPORTED[flaw], "flawed"), raw({}, "sound")]
    router = client.router(tools=tools, model=server.model())
    assert router.execute("flawed").code == "unsupported_schema"
    assert router.call("Do it").status == "executed"
    assert b"flawed" not in server.requests[0].body


def test_a_remote_reference_is_not_fetched(client, serve, tmp_path):
    server, file = serve(), tmp_path / "schema.json"
    file.write_text("{}")
    for address in (f"{server.url}/schema.json", file.as_uri()):
        router = client.router(tools=[raw(holding({"$ref": address}))])
        assert router.execute("raw").code == "unsupported_schema"
    assert server.requests == []


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(a+)+\1(?=b)$"])
def test_a_pattern_that_backtracks_is_cut_short(client, pattern):
    assert issues(client, holding({"pattern": pattern}), "a" * 5000 + "!") == [("value", "pattern")]


def test_a_union_that_doubles_at_each_level_is_cut_short(client):
    lists = [{"type": "array", "items": NODE}, {"type": "array", "items": NODE, "minItems": 1}]
    schema = holding(NODE, node={"anyOf": lists})
    assert issues(client, schema, nested(60, [])) == "executed"
    assert issues(client, schema, nested(60)) == [("$", "invalid")]


@pytest.mark.parametrize("draft", ["draft-04/schema#", "draft-07/schema#", "draft/2020-12/schema"])
def test_ordinary_recursion_is_enforced_in_full(client, draft):
    node = {"anyOf": [{"type": "integer"}, {"type": "array", "items": NODE}]}
    scheme = "https" if "2020" in draft else "http"
    schema = {"$schema": f"{scheme}://json-schema.org/{draft}", **holding(NODE, node=node)}
    assert issues(client, schema, [[1]] * 60_000) == "executed"
    assert issues(client, schema, [1, ["a"]]) == [("value[1][0]", "type")]


def test_a_property_may_be_named_like_a_keyword(client):
    schema = holding({"properties": {"$ref": {"type": "string"}, "default": NODE}}, node=False)
    assert issues(client, schema, {"$ref": 1}) == [("value.$ref", "type")]
    assert issues(client, schema, {"default": 1}) == [("value.default", "falseSchema")]


def test_json_may_be_64_levels_deep(client):
    cycle = []
    cycle.append(cycle)
    assert issues(client, {}, nested(63)) == "executed"
    assert issues(client, {}, nested(64)) == [("value", "depth")]
    assert issues(client, {}, nested(100_000)) == issues(client, {}, cycle) == [("$", "depth")]


@pytest.mark.parametrize("value", [object(), "\ud800", {(1,): 2}, 10**5000], ids=range(4))
def test_what_json_cannot_hold_is_an_issue(client, value):
    assert issues(client, {}, value) == [("$", "type")]


def test_issues_are_bounded(client):
    schema = holding({"items": {"type": "string"}})
    assert len(issues(client, schema, [1] * 100)) == 20
    assert issues(client, schema, [1] * 100_000) == [("$", "invalid")]
