"""Making tools from functions, methods and docstrings, with postponed annotations."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Annotated

import pydantic
import pytest

from surefoot import ConfigurationError, Tool, ToolContext, Toolset, tool

if TYPE_CHECKING:
    from sqlite3 import Connection

DOCSTRINGS = {
    "google": """Refund an order.

    Args:
        order_id (str): As printed
            on the receipt.
        cents: How much.

    Returns:
        A receipt.
    """,
    "numpy": """Refund an order.

    Parameters
    ----------
    order_id : str
        As printed
        on the receipt.
    cents : int
        How much.

    Returns:
        A receipt.
    """,
    "sphinx": """Refund an order.

    :param str order_id: As printed
        on the receipt.
    :param cents: How much.
    Returns:
        A receipt.
    """,
}


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_the_schema_comes_from_hints_and_docstring(style):
    def refund(order_id: str, ctx: ToolContext[Connection], cents: int = 500) -> Connection: ...

    refund.__doc__ = DOCSTRINGS[style]
    made = tool(refund)
    assert made.description == "Refund an order.\n\nReturns:\n    A receipt."
    assert made.schema == {
        "type": "object",
        "properties": {
            "order_id": {"type": "string", "description": "As printed on the receipt."},
            "cents": {"type": "integer", "description": "How much.", "default": 500},
        },
        "required": ["order_id"],
        "additionalProperties": False,
    }
    assert (made.id, made.effect, made.needs_approval) == ("refund", "write", False)


def test_a_local_class_and_given_words(client):
    @dataclasses.dataclass
    class Line:
        sku: str

    @tool(name="order", description="Place an order.")
    def place(line: Annotated[Line, "What to buy."], note=None):
        return line, note

    assert place.description == "Place an order."
    assert place.schema["properties"]["line"]["description"] == "What to buy."
    outcome = client.router(tools=[place]).execute("order", {"line": {"sku": "a"}, "note": [1]})
    assert outcome.result == place(Line("a"), [1]) == (Line("a"), [1])


class Till:
    rate = 2

    def plain(self, n: int):
        return n * self.rate

    @tool(effect="read")
    def decorated(self, n: int):
        return n * self.rate

    async def __call__(self, n: int):
        return n * self.rate


def times(n: int, rate: int):
    return n * rate


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@logged
async def wrapped(n: int):
    return n * 2


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (Till().plain, "plain"),
        (Till().decorated, "decorated"),
        (Till(), "Till"),
        (functools.partial(times, rate=2), "times"),
        (wrapped, "wrapped"),
    ],
)
def test_any_callable_is_a_tool(client, function, name):
    router = client.router(tools=[Toolset("till", [function])])
    assert router.execute(f"till.{name}", {"n": 21}).result == 42
    assert router.execute(f"till.{name}", {"n": 21, "rate": 0}).status == "invalid_arguments"
    assert router.execute(name, {"n": 21}).code == "tool_not_found"


@pytest.mark.parametrize("wrap", [logged, functools.partial])
def test_wrapping_a_tool_does_not_shed_its_approval(client, wrap):
    router = client.router(tools=[wrap(tool(times, needs_approval=True))])
    assert router.execute("times", {"n": 1, "rate": 1}).status == "pending_approval"


def test_the_context_is_the_hosts_and_not_the_callers(client):
    def who(ctx: ToolContext):
        return ctx.deps, ctx.principal, ctx.operation_id, ctx.secret("PIN")

    router = client.router(tools=[who], secrets={"PIN": "definition-canary-31"})
    outcome = router.execute("who", deps="db", principal="ann")
    assert outcome.result == ("db", "ann", outcome.operation_id, "definition-canary-31")
    assert router.store.operations()[0].result[-1] == "[redacted]"
    assert router.execute("who", {"ctx": {}}).status == "invalid_arguments"
    assert client.router(tools=[who], secrets={}).execute("who").code == "missing_secret"


def generator():
    yield


def starred(*args): ...
def open_ended(**kwargs): ...
def positional(a, /): ...
def unresolved(connection: Connection): ...
def field_default(n: int = pydantic.Field(gt=0)): ...


@pytest.mark.parametrize(
    ("make", "path"),
    [
        *(
            (functools.partial(tool, each), each.__name__)
            for each in (generator, starred, open_ended, positional, unresolved, field_default)
        ),
        (lambda: tool(lambda: 1), "name"),
        (lambda: tool("times"), "tool"),
        (lambda: tool(tool(times)), "tool"),
        (lambda: tool(times, effect="reed"), "times.effect"),
        (lambda: tool(times, needs_aproval=True), "times.needs_aproval"),
        (lambda: tool(times, needs_approval="no"), "times.needs_approval"),
        (lambda: tool(times, timeout=0), "times.timeout"),
        (lambda: tool(times, grounded="n"), "times.grounded"),
        (lambda: tool(times, grounded=["m"]), "times.grounded"),
        (lambda: Toolset("a.b", []), "name"),
        (lambda: Toolset("a", times), "a.tools"),
        (lambda: Toolset("a", [Till.decorated]), "decorated"),
        (lambda: Tool.from_schema("raw", "", "{}", print), "raw.schema"),
        (lambda: Tool.from_schema("raw", "", {}, None), "raw.handler"),
        (lambda: Tool.from_schema("raw", None, {}, print), "raw.description"),
        (
            lambda: Tool.from_schema("raw", "", {"properties": {"n": {}}}, print, grounded=["m"]),
            "raw.grounded",
        ),
    ],
)
def test_a_bad_definition_names_what_is_wrong(make, path):
    with pytest.raises(ConfigurationError) as raised:
        make()
    assert raised.value.path == path
