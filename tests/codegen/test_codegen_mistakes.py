import re
from pathlib import Path

import pytest

import surefoot.errors


def entry(**keys):
    keys = {"name": "ONE", "number": 1501, **keys}
    return "  - " + "    ".join(f"{key.rstrip('_')}: {value}\n" for key, value in keys.items())


def catalogue(*entries, top=""):
    return f"{top}errors:\n{''.join(entries)}"


def one(**keys):
    return catalogue(entry(**keys))


def two(**keys):
    first = entry(factory="make", fields="{size: int}")
    return catalogue(first, entry(**{"name": "TWO", "number": 1502, **keys}))


# Each has exactly one mistake, and ^ stands just before the place that must be reported.
MISTAKES = [
    (one() + "    ^number: 1502\n", 'duplicate key "number", first on line 3'),
    (one(fields="{a: str, ^a: int}"), 'duplicate key "a"'),
    (one(fields="{a: str}", attributes="[^a]"), 'duplicate field "a"'),
    (two(name="^ONE"), 'duplicate name "ONE", first on line 2'),
    (two(number="^1501"), 'duplicate number "1501"'),
    (two(code="^one"), 'duplicate code "one"'),
    (two(class_="^OneError"), 'duplicate class "OneError"'),
    (two(name="^ONE_ERROR"), 'duplicate class "OneError"'),
    (two(factory="^make"), 'duplicate factory "make"'),
    (one(number="^8001"), "outside every range; add {name: ..., start: 8000}"),
    (one(number="^12"), "numbers start at 1000"),
    (one(number="^4001"), "reserved for the SDK; use 4500 to 4999"),
    (one(number="^1499"), "reserved for the SDK"),
    (catalogue(entry(number="^1501"), top="sdk: true\n"), "left to users"),
    (catalogue(entry(number="^1501"), top="retired: [1501]\n"), "never reused"),
    (one(number="^15.5"), "whole number"),
    (one(number="^" + "9" * 5000), "at most 9 digits"),
    (one(code="^rate_limit_error"), "clashes with the SDK's RateLimitError"),
    (one(class_="^RateLimitError"), "hides a name of ours"),
    (one(class_="^ErrorCode"), "hides a name of ours"),
    (one(class_="^Mapping"), "hides a name of ours"),
    (one(name="^VALUE"), 'the class "ValueError" hides a Python builtin'),
    (one(class_="^None"), "is a Python keyword"),
    (one(name="^card declined"), "written like CARD_DECLINED"),
    (one(factory="^import"), "is a Python keyword"),
    (one(factory="^print"), "hides a Python builtin"),
    (one(fields="{^from: str}"), "is a Python keyword"),
    (one(fields="{^id: str}"), "hides a Python builtin"),
    (one(fields="{^__class__: str}"), "written like"),
    (one(fields="{^retry_after: str}"), "must be float"),
    (two(parent="OneError", fields="{^size: str}"), "is int in a parent"),
    (one() + "    ^retriable: true\n", 'unknown key "retriable"; did you mean "retryable"?'),
    (one(parent="^RateLimitEror"), 'did you mean "RateLimitError"?'),
    (one(parent="^OneError"), "parent cycle: OneError -> OneError"),
    (
        catalogue(entry(parent="^TwoError"), entry(name="TWO", number=1502, parent="OneError")),
        "parent cycle: OneError -> TwoError -> OneError",
    ),
    (one(fields="{a: ^string}", message="'{a}'"), 'field type "string"; did you mean "str"?'),
    (one(fields="^[a]", message="'{a}'"), "a mapping from names to types"),
    (one(retryable="^maybe"), "true or false"),
    (one(side_effect_state="^unkown"), 'did you mean "unknown"?'),
    (one(fields="{amount: int}", message="^Over {amont}"), 'did you mean "amount"?'),
    (one(hint="[Fine, ^'Use {card}']"), 'add it under "fields"'),
    (one(fields="{a: str}", message="^x {a.__class__}"), "only a field's bare name"),
    (one(fields="{a: str}", message="^x {a[0]}"), "only a field's bare name"),
    (one(fields="{a: str}", message="^x {a!r}"), "only a field's bare name"),
    (one(fields="{a: str}", message="^x {a:>999999999}"), "only a field's bare name"),
    (one(fields="{a: str?}", message="^['{a}', 'x {a}']"), "can leave no message"),
    (one(message="^[]"), "one or more"),
    (one(message="^' '"), "not blank"),
    (one(message="^{a}"), "put it in quotes"),
    (one(message="Failed^: twice"), "must be in quotes"),
    (one(summary="^!!python/name:os.getcwd x"), "is not allowed"),
    (one(summary="^*nowhere"), "no finished anchor"),
    ("errors: [^{name: ONE}]", 'an entry needs the key "number"'),
    ("errors: [^ONE]", "an entry must be a mapping"),
    ("^- ONE", "a catalogue must be a mapping"),
    ("^# nothing yet", "the file is empty"),
    (one() + "---\n^errors: []", "one document"),
    (catalogue(entry(), top="ranges: [{name: a, start: 7000}, {name: b, start: ^7000}]\n"), "dupl"),
]


@pytest.mark.parametrize(("marked", "expected"), MISTAKES, ids=[text for _, text in MISTAKES])
def test_a_mistake_is_located_and_explained(codegen, marked, expected):
    before = marked[: marked.index("^")].split("\n")
    result = codegen(marked.replace("^", ""), "--python", "out.py")
    assert result.status == 1
    [line] = result.err.splitlines()
    assert line.startswith(f"errors.yaml:{len(before)}:{len(before[-1]) + 1}: error: ")
    assert expected in line
    assert not Path("out.py").exists()


def test_one_run_reports_every_mistake_in_order(codegen):
    text = catalogue(
        entry(name="bad name", number=9, parent="Nobody", colour="red", message="x {y}"),
        entry(name="TWO", fields="{a: text, class: str}"),
        entry(name="THREE") + "    name: FOUR\n",
    )
    lines = re.findall(r"^errors\.yaml:(\d+):", codegen(text).err, re.MULTILINE)
    assert [int(line) for line in lines] == [2, 3, 4, 5, 6, 9, 9, 11, 12]


def test_no_field_can_hide_an_attribute_of_ours(codegen):
    error = surefoot.errors.UnauthorizedError()
    names = {name for name in dir(error) if not name.startswith("_")} - {"retry_after"}
    result = codegen(one(fields="{" + ", ".join(f"{name}: str" for name in names) + "}"))
    assert set(re.findall(r'field "(\w+)" hides an attribute of ours', result.err)) == names


def test_a_mistake_cannot_steer_the_terminal(codegen):
    assert r'"\x1b[2J\n"' in codegen(one() + '    "\\e[2J\\n": 1\n').err


def test_an_overlong_line_of_ancestors_is_refused(codegen):
    entries = [entry(name=f"E{n}", number=1500 + n, parent=f"E{n + 1}Error") for n in range(150)]
    result = codegen(catalogue(*entries, entry(name="E150", number=1650)))
    assert "at most 100 ancestors" in result.err
