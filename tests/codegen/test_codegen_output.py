"""What the generated module, page and JSON say."""

import html
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from surefoot.errors import AgentError, ModuleError, NetworkError, RateLimitError

AWKWARD = [
    'say "hi" and \'bye\' """ and end with "',
    "C:\\new\\N{ DASH }\\",
    '{"a": {"b": 1}} } { {}',
    "a | b \\| c",
    "one\ntwo\n# three",
    "{{ 7 * 7 }} {% raise %} {# note #}",
    "支払い مرفوض привет 🙂",
    "<b>x</b> *y* __z__ `w` [a](b) &amp; ~~v~~",
    '"""\nraise SystemExit\n"""',
]


def dump(*entries):
    return yaml.safe_dump({"errors": list(entries)}, sort_keys=False)


def with_text(text, number=1501):
    texts = dict.fromkeys(("summary", "message", "hint"), text)
    return {"name": f"ODD_{number}", "number": number, **texts}


def test_classes_enum_and_factories(payments):
    error = payments.insufficient_funds("4242", 2.5)
    assert isinstance(error, payments.CardDeclinedError)
    assert isinstance(error, ModuleError)
    assert error.code == payments.PaymentCode.INSUFFICIENT_FUNDS == "insufficient_funds"
    assert error.number == payments.PaymentCode("insufficient_funds").number == 7002
    assert (error.last4, error.short_by, error.reason) == ("4242", 2.5, None)
    assert str(error) == "Card 4242 is short by 2.5 €"
    assert error.to_result()["metadata"] == {"last4": "4242", "short_by": 2.5}
    assert str(payments.card_declined("4242")).startswith("Card 4242 was declined\n\n→ Ask")


def test_a_child_takes_its_parents_flags_and_none_of_its_text(payments):
    error = payments.GatewayDownError()
    assert isinstance(error, NetworkError)
    assert (error.retryable, error.side_effect_state) == (True, "unknown")
    assert str(error) == "The payment gateway did not answer."


def test_importing_registers_the_classes(payments):
    error = payments.card_declined("4242", "stolen")
    for back in (
        pickle.loads(pickle.dumps(error)),
        AgentError.from_dict(error.to_dict()),
        ModuleError.from_result(error.to_result()),
        ModuleError(payments.PaymentCode.CARD_DECLINED, None, error.metadata),
    ):
        assert (type(back), str(back), back.reason) == (type(error), str(error), "stolen")


def test_two_catalogues_that_share_a_code_keep_their_own_classes(generate):
    modules = [generate(dump({"name": "SHARED", "number": number})) for number in (1501, 1502)]
    for module in modules:
        assert type(AgentError.from_dict(module.SharedError().to_dict())) is module.SharedError
        assert type(ModuleError(module.ErrorCode.SHARED)) is module.SharedError


def test_a_parent_may_follow_its_child(generate):
    child = {"name": "CHILD", "number": 4501, "parent": "SlowError"}
    module = generate(dump(child, {"name": "SLOW", "number": 4502, "parent": "RateLimitError"}))
    assert issubclass(module.ChildError, RateLimitError)


def test_the_json_has_every_default_filled_in(payments):
    data = json.loads(Path("out.json").read_bytes())
    assert data["version"] == 1
    assert [each["name"] for each in data["ranges"]] == ["upstream", "payments"]
    gateway, declined, _ = data["errors"]
    assert (gateway["code"], gateway["class"]) == ("gateway_down", "GatewayDownError")
    assert (gateway["retryable"], gateway["side_effect_state"]) == (True, "unknown")
    assert declined["fields"][1] == {"name": "reason", "type": "str", "optional": True}


def test_a_deprecation_shows_in_every_output(generate):
    module = generate(dump({"name": "OLD", "number": 1501, "deprecated": "Use NEW."}))
    assert "Deprecated: Use NEW." in module.OldError.__doc__
    assert "| Deprecated | Use NEW. |" in Path("out.md").read_text("utf-8")
    assert json.loads(Path("out.json").read_bytes())["errors"][0]["deprecated"] == "Use NEW."


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text(generate, text):
    kind = generate(dump(with_text(text))).Odd1501Error
    assert kind.__doc__ == kind.summary == kind().what_happened == kind().hint == text
    assert json.loads(Path("out.json").read_bytes())["errors"][0]["message"] == [text]
    page = MarkdownIt().enable(["table", "strikethrough"]).render(Path("out.md").read_text("utf-8"))
    cell = html.escape(text).replace("&#x27;", "'").replace("\n", "<br>")
    assert page.count(f"<td>{cell}</td>") == 4


def test_doubled_braces_and_values_are_not_placeholders(generate):
    entry = {"name": "X", "number": 1501, "fields": {"a": "str"}, "message": "{{a}} is {a}"}
    assert str(generate(dump(entry)).XError(a="{a.__class__}")) == "{a} is {a.__class__}"


def test_modules_pass_ruff_and_strict_mypy(codegen, payments_text, root):
    fields = {"l": "bool?", "tags": "list[str]", "retry_after": "float?"}
    rich = {"name": "RICH", "number": 2501, "fields": fields, "message": "x", "factory": "rich"}
    odd = [with_text(text * 9, 1501 + index) for index, text in enumerate(AWKWARD)]
    late = {"name": "LATE", "number": 2502, "parent": "AgentError", "attributes": ["cause"]}
    codegen(payments_text, "--python", "payments.py")
    codegen(dump(rich, late, *odd), "--python", "odd.py")
    codegen(dump({"name": "BARE", "number": 1501}), "--python", "bare.py")
    for command in (
        ["ruff", "check", "--isolated"],
        ["ruff", "check", "--config", root / "pyproject.toml"],
        ["ruff", "format", "--isolated", "--check"],
        ["mypy", "--strict", "--follow-imports=silent"],
    ):
        files = ["payments.py", "odd.py", "bare.py"]
        done = subprocess.run([sys.executable, "-m", *command, *files], capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()


VALUES = {
    "str": st.text(min_size=1),
    "int": st.integers(),
    "float": st.floats(allow_nan=False),
    "bool": st.booleans(),
    "list[str]": st.lists(st.text(), max_size=2),
}
# The spaces keep a brace from joining its neighbours into a placeholder.
PLAIN = (st.text(st.characters(codec="utf-8")) | st.sampled_from(AWKWARD)).map(
    lambda text: "." + text.replace("{", "{ ") + " "
)


@st.composite
def cases(draw):
    """Entries in any order, each with field values and the message that they must give."""
    made = []
    for index in range(draw(st.integers(1, 4))):
        fields, values = {}, {}
        for position, kind in enumerate(VALUES):
            if mark := draw(st.sampled_from([None, kind, kind + "?"])):
                fields[f"f{position}"] = mark
                if mark == kind or draw(st.booleans()):
                    values[f"f{position}"] = draw(VALUES[kind])
        required = [name for name, kind in fields.items() if not kind.endswith("?")]
        templates, fillable = [], []
        for names in [list(fields)] * draw(st.integers(0, 2)) + [required]:
            used = draw(st.lists(st.sampled_from(names), max_size=3)) if names else []
            plain = draw(PLAIN)
            templates.append(plain + "".join(f"{{{name}}}{plain}" for name in used))
            if all(name in values for name in used):
                fillable.append(plain + "".join(f"{values[name]}{plain}" for name in used))
        parents = [
            "ModuleError",
            "AgentError",
            "NotFoundError",
            *(f"E{n}Error" for n in range(index)),
        ]
        entry = {"name": f"E{index}", "number": 1501 + index, "factory": f"make_{index}"}
        entry |= {"parent": draw(st.sampled_from(parents)), "summary": draw(PLAIN)}
        made.append((entry | {"fields": fields, "message": templates}, values, fillable[0]))
    return draw(st.permutations(made))


@settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(cases())
def test_any_valid_catalogue_gives_messages_that_match_its_templates(generate, made):
    module = generate(dump(*(entry for entry, _, _ in made)))
    for entry, values, expected in made:
        error = getattr(module, entry["factory"])(**values)
        assert (error.what_happened, error.summary) == (expected, entry["summary"])
        assert error.code == module.ErrorCode[entry["name"]]
        assert type(error).__base__.__name__ == entry["parent"]
        assert pickle.loads(pickle.dumps(error)).what_happened == expected
