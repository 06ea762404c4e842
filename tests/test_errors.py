import builtins
import copy
import json
import pickle
import subprocess
import sys
import traceback

import pytest

from surefoot import errors
from surefoot.errors import (
    AgentError,
    Attempt,
    ConfigurationError,
    ErrorCode,
    InvalidFormatError,
    ModuleError,
    is_agent_error,
)
from surefoot.redaction import remember_secret

EXPORTS = [getattr(errors, name) for name in errors.__all__]
CLASSES = [
    kind
    for kind in EXPORTS
    if isinstance(kind, type) and issubclass(kind, AgentError)
    if kind not in (AgentError, ModuleError)
]
every_class = pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)


def filled(kind, text="value", **options):
    return kind(**dict.fromkeys(kind._field_names, text), **options)


def after_a_run(kind):
    error = filled(kind, metadata={"a": [1]}, retry_after=1.5, retryable=not kind.retryable)
    error.side_effect_state, error.resumable, error.run_id = "unknown", True, "run_1"
    error.details = {"status": 500}
    error.attempts = (Attempt("model", errors.OverloadedError()),)
    error.run = lambda: "the whole conversation"
    return error


def test_every_code_has_one_exported_class():
    assert sorted((kind.code, kind.number) for kind in CLASSES) == sorted(
        (code, code.number) for code in ErrorCode
    )
    assert not set(errors.__all__) & set(dir(builtins))
    assert ErrorCode("rate_limit_error") is ErrorCode.RATE_LIMIT_EXCEEDED
    assert pickle.loads(pickle.dumps(ErrorCode.TIMEOUT)) is ErrorCode.TIMEOUT


@every_class
def test_it_survives_pickle_copy_and_json(kind):
    error = after_a_run(kind)
    data = json.loads(json.dumps(error.to_dict(), allow_nan=False))
    pickled = pickle.loads(pickle.dumps(error))
    for back in (pickled, copy.copy(error), copy.deepcopy(error), AgentError.from_dict(data)):
        assert (type(back), str(back), back.to_dict()) == (kind, str(error), data)
        assert all(getattr(back, name) == "value" for name in kind._field_names)
        assert type(back.attempts[0].error) is errors.OverloadedError
    assert pickled.run is None
    assert "run" not in data


@every_class
def test_its_text_is_what_happened_then_the_hint(kind):
    assert str(kind("It broke", hint="Mend it.")) == "It broke\n\n→ Mend it."
    assert kind().what_happened
    error = filled(kind)
    assert error.message == str(error)
    assert "[redacted]" not in json.dumps([str(error), error.to_dict()])


@every_class
def test_a_known_secret_shows_nowhere(kind):
    secret = "plainLookingValue42"
    remember_secret(secret)
    given = filled(kind, secret, metadata={"deep": [{secret: secret}]})
    for error in (given, kind(f"saw {secret}", hint=secret)):
        shown = [repr(error), error.args, vars(error), error.to_dict(), pickle.dumps(error)]
        shown += traceback.format_exception(error)
        shown += [error.to_result()] if isinstance(error, ModuleError) else []
        assert secret not in repr(shown)


@pytest.mark.parametrize(
    ("factory", "arguments", "number", "message"),
    [
        ("missing_field", {"field_name": "x"}, 1002, 'Required field "x" is missing'),
        ("missing_secret", {"secret_name": "X"}, 2001, 'Required secret "X" is not configured'),
        ("invalid_secret", {"secret_name": "X", "reason": "y"}, 2002, 'Secret "X" is invalid: y'),
        ("invalid_secret", {"secret_name": "X"}, 2002, 'Secret "X" is invalid'),
        ("timeout", {"operation": "x", "seconds": 3}, 3003, 'Operation "x" timed out'),
        ("not_found", {"resource": "Order", "identifier": "42"}, 3004, 'Order "42" not found'),
        ("not_found", {"resource": "Order"}, 3004, "Order not found"),
        ("rate_limit_error", {"retry_after": 0}, 4001, "Rate limit exceeded"),
        ("rate_limit_error", {}, 4001, "Rate limit exceeded"),
        ("quota_exceeded", {"quota_type": "x"}, 4002, "x quota exceeded"),
        ("quota_exceeded", {}, 4002, "Quota exceeded"),
        ("not_implemented", {"feature": "x"}, 5002, 'Feature "x" is not implemented'),
    ],
)  # fmt: skip
def test_factories_that_take_fields(factory, arguments, number, message):
    make = getattr(ModuleError, factory)
    wire = {"success": False, "error": message, "code": number}
    wire |= {"metadata": arguments} if arguments else {}
    assert make(*arguments.values()).to_result() == make(**arguments).to_result() == wire
    back = ModuleError.from_result(wire)
    assert type(back) is type(make(**arguments))
    assert {name: getattr(back, name) for name in arguments} == arguments


@pytest.mark.parametrize(
    ("factory", "number", "state"),
    [
        ("validation_error", 1001, "completed"),
        ("api_error", 3001, "unknown"),
        ("network_error", 3002, "unknown"),
        ("internal_error", 5001, "unknown"),
        ("configuration_error", 5003, "completed"),
    ],
)
def test_factories_that_take_a_message(factory, number, state):
    make = getattr(ModuleError, factory)
    assert make("No {x}").to_result() == {"success": False, "error": "No {x}", "code": number}
    assert make("No", {"a": 1}).to_result()["metadata"] == {"a": 1}
    assert make("No").side_effect_state == state


@pytest.mark.parametrize("code", [ErrorCode.UNAUTHORIZED, "unauthorized", 2003])
def test_module_error_gives_the_class_of_its_code(code):
    error = ModuleError(code, "Only owners", {"role": "viewer"}, side_effect_state="not_started")
    assert type(pickle.loads(pickle.dumps(error))) is errors.UnauthorizedError
    assert (error.args, error.side_effect_state) == (("Only owners",), "not_started")
    wire = {"success": False, "error": "Only owners", "code": 2003, "metadata": {"role": "viewer"}}
    assert error.to_result() == wire


def test_a_subclass_written_by_hand_keeps_its_class():
    class ClosedError(ModuleError):
        pass

    assert str(ClosedError("We are closed")) == "We are closed"
    error = ClosedError(ErrorCode.API_ERROR, "Down")
    assert (type(error), error.number, error.side_effect_state) == (ClosedError, 3001, "unknown")


def test_another_class_cannot_take_a_code_of_ours():
    class LookalikeError(AgentError):
        code, number = "not_found", 3004

    assert type(ModuleError(3004, "Gone")) is errors.NotFoundError


@pytest.mark.parametrize(
    ("misuse", "path"),
    [
        (lambda: ModuleError("Only a message"), "code"),
        (lambda: ModuleError([], "x"), "code"),
        (lambda: ModuleError(ErrorCode.MAX_TURNS, "x"), "code"),
        (lambda: ModuleError(ErrorCode.NOT_FOUND, "x", "text"), "metadata"),
        (lambda: errors.ApiError(retryable="false"), "retryable"),
        (lambda: errors.ApiError(side_effect_state="done"), "side_effect_state"),
    ],
)
def test_misuse_is_typed_and_claims_nothing_about_effects(misuse, path):
    with pytest.raises(ConfigurationError) as caught:
        misuse()
    assert (caught.value.path, caught.value.side_effect_state) == (path, "unknown")


def test_retry_after_is_a_number_or_nothing():
    assert ModuleError(4001, "Slow down", {"retry_after": 3}).retry_after == 3
    error = ModuleError.rate_limit_error("tomorrow")
    assert (error.retry_after, error.metadata) == (None, {"retry_after": "tomorrow"})


def test_a_model_reads_data_whole_while_a_log_does_not():
    error = ModuleError.api_error("No", {"password": "hunter2", "input_tokens": 5})
    assert error.to_result()["metadata"] == {"password": "hunter2", "input_tokens": 5}
    assert error.to_dict()["metadata"] == {"password": "[redacted]", "input_tokens": 5}


def test_to_dict_is_json_whatever_the_metadata():
    metadata = {"nan": float("nan"), "set": {1}, "bytes": b"x", (1, 2): object()}
    metadata["self"] = metadata
    text = json.dumps(ModuleError.api_error("No", metadata).to_dict(), allow_nan=False)
    assert json.loads(text)["metadata"]["set"] == [1]


def test_an_unknown_code_is_kept():
    data = errors.ApiError("Later").to_dict() | {"code": "from.the_future", "number": 9001}
    error = AgentError.from_dict(data)
    assert (type(error), error.retryable, error.to_dict()) == (AgentError, True, data)
    wire = {"success": False, "error": "Later", "code": 9001}
    assert ModuleError.from_result(wire).to_result() == wire


@pytest.mark.parametrize("read", [AgentError.from_dict, ModuleError.from_result])
@pytest.mark.parametrize(
    "data",
    [
        None,
        {},
        {"code": []},
        {"code": 1001, "metadata": 5},
        {"code": "x", "retryable": "no"},
        {"code": "x", "side_effect_state": "done"},
        {"code": "x", "attempts": [1]},
    ],
)
def test_malformed_data_is_a_typed_error(read, data):
    with pytest.raises(InvalidFormatError):
        read(data)


def test_a_missing_keys_hint_says_where_to_get_one():
    error = errors.MissingApiKeyError(provider="p", variable="P_KEY", key_page="https://p.test/k")
    assert all(part in str(error) for part in ("P_KEY", "api_key=", "https://p.test/k"))


def test_the_type_guard():
    assert is_agent_error(errors.AbortError())
    assert not any(map(is_agent_error, (ValueError(), AgentError, None)))


def test_errors_import_nothing_of_the_generator():
    code = "import sys, surefoot.errors; assert not {'yaml', 'jinja2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
