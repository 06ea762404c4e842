import gc
import io
import json
import logging
import sys
import uuid
from urllib.parse import quote

import pytest

from support import every_view, in_thread
from surefoot import ConsoleTracer, ToolContext, errors, redact, redact_headers
from surefoot.testing import ScriptedModel, call, drop, http_error, raw, skip_backoff

SHAPED = "sk-proj-" + "A1b2" * 8


@pytest.fixture
def secret():
    """A value that only its being configured can mark as secret."""
    return uuid.uuid4().hex


@pytest.mark.parametrize(
    "key",
    [
        SHAPED,
        "sk-ant-api03-" + "x9" * 20,
        "sk-or-v1-" + "0a" * 32,
        "gsk_" + "Q7" * 20,
        "AIza" + "B" * 35,
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln",
    ],
)
def test_a_key_is_known_by_its_shape(key):
    assert redact(f"sent ({key}) twice") == "sent ([redacted]) twice"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Authorization: Bearer abc123def456", "Authorization: Bearer [redacted]"),
        ("postgres://app:hunter2@db/shop", "postgres://app:[redacted]@db/shop"),
        ("/v1/models?key=abc123&page=2", "/v1/models?key=[redacted]&page=2"),
        ('{"password": "two words"}', '{"password": "[redacted]"}'),
        ("retry with api_key=abc123, please", "retry with api_key=[redacted], please"),
    ],
)
def test_a_secret_is_known_by_its_label(text, expected):
    assert redact(text) == expected
    assert redact(expected) == expected


@pytest.mark.parametrize(
    "name", ["api_key", "apiKey", "OPENAI_API_KEY", "password", "client_secret", "access_token"]
)
def test_a_field_is_known_by_its_name(name):
    given = {"rows": [{name: "abc", "id": 7}]}
    assert redact(given) == {"rows": [{name: "[redacted]", "id": 7}]}
    assert given["rows"][0][name] == "abc"


@pytest.mark.parametrize(
    "ordinary",
    [
        {"input_tokens": 950, "max_tokens": 10, "idempotency_key": "r-1042", "author": "Ada"},
        {"commit": "3f786850e387550fdab836ed7e6dc881de23001b", "api_key": None},
        "The bearer of this task-force-assignment-letter needs basic training",
        "Set the variable, or pass api_key=. Then try again",
        [1.5, True, None, ("a", "b"), uuid.UUID(int=7)],
    ],
    ids=range(5),
)
def test_ordinary_data_is_left_alone(ordinary):
    assert redact(ordinary) == ordinary


def test_cycles_depth_and_a_broken_repr_are_survived():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    loop, deep = {"key": SHAPED}, [SHAPED]
    loop["self"] = loop
    for _ in range(5000):
        deep = [deep]
    shown = json.dumps(redact([loop, deep, Broken()]))
    assert SHAPED not in shown
    assert all(mark in shown for mark in ("[cycle]", "[too deep]", "<Broken>"))


def test_headers_keep_their_names_and_harmless_values():
    secret = {"Authorization": "x", "X-Api-Key": "x", "x-goog-api-key": "x", "Set-Cookie": "x"}
    harmless = {"Content-Type": "text/plain", "Idempotency-Key": "r-1", "x-request-id": "req_1"}
    expected = dict.fromkeys(secret, "[redacted]") | harmless
    assert redact_headers(secret | harmless) == expected
    assert redact_headers(list((secret | harmless).items())) == expected


def test_a_configured_key_is_known_in_each_spelling(serve, secret):
    key = f'{secret}/"+='
    model = serve().model(api_key=key)
    for spelling in (key, quote(key, safe=""), json.dumps(key)[1:-1]):
        assert redact({spelling: f"<{spelling}>"}) == {"[redacted]": "<[redacted]>"}
    assert secret not in repr(model)


def use(value):
    """Make `value` a known secret, for at least as long as the result lives."""
    context = ToolContext(None, secrets={"KEY": value})
    context.secret("KEY")
    return context


def test_among_many_secrets_each_is_found_at_every_offset():
    values = [uuid.uuid4().hex[: 12 + number % 20] for number in range(800)]
    values += [f"{value}-and-longer" for value in values[:50]]
    owners = list(map(use, values))
    for number, value in enumerate(values):
        for offset in range(9):
            before, after = "." * offset, "." * (number % 9)
            assert redact(before + value + after) == f"{before}[redacted]{after}"
    assert redact(" ".join(values)).split() == ["[redacted]"] * len(owners)


def test_rotating_keys_take_bounded_memory_and_push_out_none_in_use(secret):
    def rotate(times):
        for _ in range(times):
            owner = use(key := uuid.uuid4().hex)
            assert redact(f"{key} {secret}") == "[redacted] [redacted]"
        return owner

    in_use = use(secret)
    rotate(2000)
    before = sys.getallocatedblocks()
    for rotation in [in_thread(rotate, 5000) for _ in range(4)]:
        rotation.result()
    # A key that is kept takes about twenty blocks, so keeping them all would take 400,000.
    assert sys.getallocatedblocks() - before < 40_000
    assert in_use.secret("KEY") == secret


@pytest.mark.parametrize(
    "unit",
    [
        *(
            "sk-",
            "eyJaaaaaaaa",
            "eyJaaaaaaaa.",
            "ghp_",
            "AQ.",
            "Bearer ",
            "Bearer a",
            "://a:",
            "a:",
        ),
        *(
            "?key=",
            "password=",
            "password=.",
            'password="\\',
            '"secret":',
            "secret=[redacted",
            "\x1b",
        ),
    ],
)
def test_a_megabyte_of_near_misses_is_no_trouble(unit):
    """At this length, work that grew with its square would run into the test's timeout."""
    text = "@ " + unit * (2**20 // len(unit))
    assert str(errors.InvalidInputError(f"{text}\n{SHAPED}", hint="")).endswith("\n[redacted]")


def test_a_placeholder_key_is_no_secret(client, serve):
    server = serve(http_error(404, "Run ollama pull first"))
    with pytest.raises(errors.ModelNotFoundError, match="Run ollama pull first"):
        client.agent(model=server.model(api_key="ollama")).run("Hello")


@pytest.mark.parametrize(
    "fault",
    [
        lambda key: drop(),
        lambda key: raw(f"<p>{key}</p>", status=502),
        lambda key: raw(f'{{"choices": "{key}'),
        lambda key: raw({"error": {"message": "No", "code": key, "metadata": {"raw": key}}}),
        lambda key: http_error(500, headers={"x-request-id": key}),
        lambda key: http_error(500, headers={f"broken {key}": "header"}),
    ],
    ids=["dropped", "page", "garbled", "fields", "request id", "protocol"],
)
def test_no_failure_shows_the_key(client, serve, secret, fault):
    agent = client.agent(model=serve(fault(secret), repeat=True).model(api_key=secret))
    with skip_backoff(), pytest.raises(errors.AgentError) as caught:
        agent.run("Hello")
    assert secret not in every_view(caught.value)


def test_shortening_a_long_body_leaves_no_half_of_a_key(client, serve, secret):
    script = [raw("." * pad + f"{secret} " * 300, status=400) for pad in (0, 11, 22)]
    agent = client.agent(model=serve(*script).model(api_key=secret))
    for _ in script:
        with pytest.raises(errors.InvalidRequestError) as caught:
            agent.run("Hello")
        assert secret[:8] not in every_view(caught.value)


def test_an_error_outlives_its_model_without_showing_the_key(client, serve, secret):
    server = serve(http_error(401, f"Bad {secret}"))
    with pytest.raises(errors.AuthenticationError) as caught:
        client.agent(model=server.model(api_key=lambda: secret)).run("Hello")
    for _ in range(600):
        server.model(api_key=uuid.uuid4().hex)
    gc.collect()
    assert secret not in every_view(caught.value)


def returning(token):
    return {"note": f"used {token}"}


def refusing(token):
    raise errors.ModuleError.api_error(f"Refused {token}", {"sent": token})


def crashing(token):
    try:
        raise ConnectionError(f"GET /pay/{token}")
    except ConnectionError:
        raise RuntimeError(f"could not use {token}") from None


def refusing_after_a_crash(token):
    try:
        crashing(token)
    except RuntimeError as crash:
        raise errors.ModuleError.api_error("Refused") from crash


def agent_that_is(client, behaviour, secret, model, **options):
    def charge(ctx: ToolContext) -> dict:
        """Charge the card."""
        return behaviour(ctx.secret("BANK"))

    return client.agent(model=model, tools=[charge], secrets={"BANK": secret}, **options)


@pytest.mark.parametrize("behaviour", [returning, refusing, crashing, refusing_after_a_crash])
def test_a_tools_secret_reaches_no_model_event_log_or_trace(
    client, serve, secret, behaviour, caplog
):
    caplog.set_level(logging.DEBUG, "surefoot")
    server, events, trace = serve(call("charge"), "Done"), [], io.StringIO()
    agent = agent_that_is(client, behaviour, secret, server.model())
    result = agent.run("Charge", on_event=[events.append, ConsoleTracer(trace)])
    views = [server.requests[1].body.decode(), repr(events), trace.getvalue(), caplog.text]
    views += [every_view(event.error) for event in events if getattr(event, "error", None)]
    assert "charge" in trace.getvalue()
    assert secret not in "".join([*views, repr(result.messages)])


@pytest.mark.parametrize("behaviour", [refusing, crashing, refusing_after_a_crash])
def test_a_raised_tool_error_chains_only_a_redacted_copy(client, secret, behaviour):
    model = ScriptedModel(call("charge"))
    with pytest.raises(errors.ToolExecutionError) as caught:
        agent_that_is(client, behaviour, secret, model, on_tool_error="raise").run("Charge")
    assert "[redacted]" in every_view(caught.value)
    assert secret not in every_view(caught.value)


def test_a_providers_crash_chains_only_a_redacted_copy(client):
    agent = client.agent(model=ScriptedModel(RuntimeError(f"sent {SHAPED}")), max_retries=0)
    with pytest.raises(errors.AgentError) as caught:
        agent.run("Hello")
    assert "sent [redacted]" in every_view(caught.value)
    assert SHAPED not in every_view(caught.value)


def test_data_for_the_model_stays_whole_while_events_are_redacted(client):
    row, events = {"password": "swordfish", "example": SHAPED}, []

    def read_row() -> dict:
        """Read a row."""
        return row

    model = ScriptedModel(call("read_row"), "Done")
    client.agent(model=model, tools=[read_row]).run("Read", on_event=events.append)
    assert json.loads(model.requests[1].messages[-1].text) == row
    assert "swordfish" not in repr(events)
    assert SHAPED not in repr(events)
