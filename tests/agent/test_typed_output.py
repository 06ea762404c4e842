"""`output_type=`: the answer is a checked value, or a typed error."""

import dataclasses
import json
from typing import Literal

import attrs
import pydantic
import pytest
from bank import Bank, roles, stops
from typing_extensions import TypedDict

from support import ask, of_type
from surefoot.testing import ScriptedModel, call


@attrs.frozen
class Line:
    sku: str
    count: int = attrs.field(validator=attrs.validators.gt(0))


@dataclasses.dataclass
class Order:
    lines: list[Line]
    note: str | None = None


class Refusal(TypedDict):
    reason: str


class Person(pydantic.BaseModel):
    age: int


@dataclasses.dataclass
class Boxed:
    value: int


LINE = {"sku": "a", "count": 1}


@pytest.mark.parametrize(
    ("hint", "answer", "value"),
    [
        (Line, LINE, Line("a", 1)),
        (Order, {"lines": [LINE], "note": None}, Order([Line("a", 1)])),
        (Refusal, {"reason": "No"}, {"reason": "No"}),
        (Person, {"age": 3}, Person(age=3)),
        (list[Line], {"value": [LINE]}, [Line("a", 1)]),
        (list[int], [1, 2], [1, 2]),
        (Line | Refusal, {"value": {"reason": "No"}}, {"reason": "No"}),
        (Line | Person, {"age": 3}, Person(age=3)),
        (Line | None, {"value": None}, None),
        (Boxed | Line, {"value": 1}, Boxed(1)),
        (Literal["yes", "no"], {"value": "no"}, "no"),
        (bool, {"value": False}, False),
    ],
)
def test_each_kind_of_type(client, serve, dialect, hint, answer, value):
    server = serve(json.dumps(answer))
    output = client.agent(model=server.model(dialect), output_type=hint).run("Go").output
    assert (output, type(output)) == (value, type(value))


def test_it_works_with_tools_and_code_fences(client, streamed):
    bank = Bank()
    model = ScriptedModel(call("pay", amount=1), f"Here:\n```json\n{json.dumps(LINE)}\n```")
    result = ask(client.agent(model=model, tools=bank.tools), streamed, output_type=Line)
    assert (result.output, bank.paid) == (Line("a", 1), [1])
    assert model.requests[0].output_schema["required"] == ["sku", "count"]


@pytest.mark.parametrize(
    "wrong", ['{"sku": "a", "count": "1"}', '{"sku": "a", "count": 0}', "No", "[" * 5000]
)
def test_a_wrong_answer_is_repaired(client, wrong):
    model = ScriptedModel(wrong, json.dumps(LINE))
    result = client.agent(model=model, output_type=Line, max_history_messages=1).run("Go")
    assert (result.output, model.requests[1].tool_choice) == (Line("a", 1), "none")
    assert roles(model.requests[1].messages) == "uau"


def test_after_the_last_repair_the_error_has_the_paths(client, store):
    wrong = json.dumps({"lines": [LINE, {"sku": 5, "count": 1}]})
    model = ScriptedModel(call("pay", amount=1), wrong, wrong, wrong, '{"lines": []}')
    agent = client.agent(model=model, tools=Bank().tools, store=store, output_type=Order)
    error = stops("invalid_output", agent.run, "Go", max_output_retries=2)
    assert [each.path for each in error.issues] == ["lines[1].sku"]
    assert "lines[1].sku" in model.requests[2].messages[-1].text
    assert (error.retryable, error.side_effect_state) == (False, "completed")
    assert agent.resume(error.run_id).output == Order([])


@pytest.mark.parametrize("restart", [False, True])
def test_a_reader_never_keeps_a_wrong_answer(client, restart):
    agent = client.agent(model=ScriptedModel("Not JSON", json.dumps(LINE)), output_type=Line)
    with agent.stream("Go", restart=restart) as stream:
        events = list(stream)
        assert stream.result.output == Line("a", 1)
    shown = "".join(getattr(e, "text", "|") for e in events if e.type.startswith("text."))
    assert shown == ("Not JSON|" if restart else "") + json.dumps(LINE)
    assert (len(of_type("text.delta", events)) > 1) == restart


@pytest.mark.parametrize("hint", [object(), "Line", [Line], lambda: None, complex])
def test_a_type_that_json_cannot_describe_is_refused_at_once(client, hint):
    stops("configuration_error", client.agent, model=ScriptedModel(), output_type=hint)
