from pathlib import Path

import pytest

GATEWAY = "  - name: GATEWAY_DOWN"


@pytest.fixture
def against(codegen):
    def run(old, new):
        Path("old.yaml").write_text(old, "utf-8")
        return codegen(new, "--against", "old.yaml", "--python", "out.py")

    return run


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("7002", "7003", "INSUFFICIENT_FUNDS (7002): number changed from 7002 to 7003"),
        ("3501", "3501\n    code: down", "code changed from gateway_down to down"),
        ("3501", "3501\n    class: DownError", "class changed"),
        ("GATEWAY_DOWN", "DOWN\n    code: gateway_down", "name changed"),
        ("GATEWAY_DOWN", "OTHER", "OTHER reuses 3501, the number of GATEWAY_DOWN"),
        ("NetworkError", "ApiError", "parent changed"),
        ("retryable: false", "retryable: true", "INSUFFICIENT_FUNDS (7002): retryable changed"),
        ("3501", "3501\n    side_effect_state: completed", "side_effect_state changed"),
        ("short_by", "gap", "the field short_by was removed"),
        ("float}", "float, bank: str}", "the field bank is newly required"),
        ('"str?"', "str", "the field reason is newly required"),
        ("float}", "int}", "changed from float to int"),
        ("last4: str, short_by: float", "short_by: float, last4: str", "parameters of the factory"),
        ("    factory: gateway_down\n", "", "the factory gateway_down was removed"),
        ("PaymentCode", "Code", "the enum was renamed"),
    ],
)
def test_a_breaking_change_fails(against, payments_text, before, after, expected):
    result = against(payments_text, payments_text.replace(before, after))
    assert result.status == 1
    assert any(line.startswith("breaking") and expected in line for line in result.out.split("\n"))
    assert not Path("out.py").exists()


def test_additions_are_listed_and_pass(against, payments_text):
    new = payments_text.replace("float}", 'float, bank: "str?"}').replace("is short", "falls short")
    result = against(payments_text, new + "    deprecated: yes\n  - {name: NEW, number: 7003}\n")
    assert result.status == 0
    assert result.out.splitlines() == [
        "added: INSUFFICIENT_FUNDS (7002): the optional field bank",
        "changed: INSUFFICIENT_FUNDS (7002): the message was reworded",
        "changed: GATEWAY_DOWN (3501): now deprecated",
        "added: NEW (7003)",
        "out.py: written",
    ]


def test_an_entry_leaves_only_by_being_deprecated_and_then_retired(against, payments_text):
    deprecated = payments_text + "    deprecated: Use NetworkError.\n"
    removed = payments_text[: payments_text.index(GATEWAY)]
    retired = removed + "retired: [3501]\n"
    assert "GATEWAY_DOWN (3501) was removed" in against(payments_text, removed).out
    assert against(payments_text, retired).status == 1
    assert against(deprecated, removed).status == 1
    assert against(deprecated, retired).status == 0
    assert against(retired, removed).status == 1
    assert "reuses 3501" in against(retired, payments_text).out


def test_our_own_catalogue_is_held_to_it(against, root):
    ours = (root / "spec/errors.yaml").read_text("utf-8")
    assert against(ours, ours).status == 0
    assert against(ours, ours.replace("number: 4001", "number: 4498")).status == 1
