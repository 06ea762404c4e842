"""Secrets and terminal commands, planted wherever text enters, show nowhere that text leaves."""

import io
import json
import logging
import traceback
import uuid
from collections import UserDict
from contextlib import suppress
from urllib.parse import quote

import attrs
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support import ask, every_view
from surefoot import AgentError, ConsoleTracer, Deny, ModuleError, RequireApproval, ToolContext
from surefoot.messages import ToolCall
from surefoot.stores import SQLiteStore
from surefoot.testing import ScriptedModel, call, cut, http_error, raw, reply
from surefoot.tracing import OpenTelemetryTracer

COMMANDS = "\x1b[2J\x1b]0;title\x07\x9b1A\r\x08\u202e"


class Watch:
    """Everything that a client lets out, and a canary that must be in none of it."""

    def __init__(self, caplog, folder):
        self.core = uuid.uuid4().hex
        self.secret = f"{self.core}/\"'+\\="
        """Each way of quoting changes its end, and none its core."""
        self.bait = f"bait {self.secret} {COMMANDS}"
        self.prompt = f"Use {self.secret}"
        self.events, self.errors, self.other = [], [], []
        self._log, self._folder = caplog, folder
        self._trace, self._spans = io.StringIO(), InMemorySpanExporter()
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._spans))
        tracers = [ConsoleTracer(self._trace), OpenTelemetryTracer(provider, content=True)]
        self.store = SQLiteStore(folder / "canary.db")
        self.options = {
            "on_event": [self.events.append, *tracers],
            "secrets": {"KEY": self.secret},
            "store": self.store,
            "retry_delay": 0,
        }

    def run(self, agent, streamed=False, **options):
        with suppress(AgentError):  # it is in the `run.error` event
            self.other.append(repr(ask(agent, streamed, self.prompt, **options)))

    def route(self, router):
        outcome = router.call(self.prompt, idempotency_key=uuid.uuid4().hex)
        self.other += [repr(outcome), json.dumps(outcome.to_dict())]
        self.errors += filter(None, [outcome.error])

    def check(self):
        errors = [*self.errors, *filter(None, (getattr(e, "error", None) for e in self.events))]
        spans = self._spans.get_finished_spans()
        self.store.close()
        printed = {
            "trace": self._trace.getvalue(),
            "log": "\n".join(map(logging.Formatter().format, self._log.records)),
            "tracebacks": "".join(line for e in errors for line in traceback.format_exception(e)),
            "span names": " ".join(f"{s.name} {s.status.description}" for s in spans),
            "results": " ".join(self.other),
        }
        views = printed | {
            "errors": "".join(map(every_view, errors)),
            "events": repr([attrs.astuple(event, recurse=False) for event in self.events]),
            "spans": "".join(span.to_json() for span in spans),
            "store": (self._folder / "canary.db").read_bytes().decode("latin-1"),
        }
        assert spans
        assert "A listener failed" not in views["log"]
        assert [name for name, text in views.items() if self.core in text] == []
        assert [
            name for name, text in printed.items() if set(text) & set("\x1b\x07\x9b\r\b\u202e")
        ] == []


@pytest.fixture
def watch(caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "surefoot")
    return Watch(caplog, tmp_path)


def from_a_provider(watch):
    bait, header = watch.bait, watch.secret
    return [
        *(http_error(status, bait, code=bait) for status in (400, 401, 429, 500)),
        http_error(503, headers={"x-request-id": header, "retry-after": header}),
        raw("", status=307, headers={"location": f"/{quote(header)}"}),
        raw(f"<title>{bait}</title>", status=502),
        raw(bait),
        raw({"error": {"message": {bait: [bait]}, "metadata": {"raw": json.dumps([bait])}}}),
        raw(f"data: {json.dumps({'error': bait})}\n\n"),
        cut(reply([bait])),
        reply([bait], finish="filtered"),
        reply([bait], reasoning=bait),
        reply([bait], ToolCall(bait, bait, {bait: bait})),
        reply([bait], ToolCall(bait, "note", {bait: bait, "text": [bait]})),
        reply([bait], ToolCall(bait, "note", {"text": bait})),
        reply([f"{bait}?"]),
    ]


def note(text: str) -> str:
    """Use a text."""
    return text


def test_a_key_that_a_provider_quotes(client, serve, watch, dialect, streamed):
    for step in from_a_provider(watch):
        model = serve(step, "Done").model(dialect, api_key=watch.secret)
        watch.run(client.agent(model=model, tools=[note], max_retries=0, **watch.options), streamed)
    watch.check()


def test_a_key_that_a_routers_provider_quotes(client, serve, watch):
    for step in from_a_provider(watch):
        model = serve(step).model(api_key=watch.secret)
        watch.route(client.router(model=model, tools=[note], max_retries=0, **watch.options))
    watch.check()


@pytest.mark.parametrize(
    "place",
    [
        lambda url, secret: {"api_key": lambda: secret},
        lambda url, secret: {"extra_headers": {"X-Gateway-Key": secret}},
        lambda url, secret: {"extra_headers": {"Authorization": f"Token {secret}"}},
        lambda url, secret: {"base_url": f"{url}?api-key={quote(secret, safe='')}"},
    ],
    ids=["function", "header", "authorization", "query"],
)
def test_each_place_for_a_credential(client, serve, watch, place):
    def quoting(request):
        return http_error(500, f"{watch.bait} {request.path} {request.headers}")

    watch.prompt = "Hello"  # a function's key is not known before it is called
    server = serve(quoting, repeat=True)
    model = server.model(**place(server.url, watch.secret))
    watch.run(client.agent(model=model, fallbacks=[model], **watch.options))
    assert len(server.requests) == 6
    watch.check()


class Telling:
    def __init__(self, text):
        self.text = text

    def __repr__(self):
        return self.text


class Raising(Telling):
    def __repr__(self):
        raise ValueError(self.text)


class Endless(Telling):
    def __repr__(self):
        return f"{self.text}{self!r}"


class Unlistable(UserDict):
    def __iter__(self):
        raise ValueError(self.data)


class Slippery(str):
    def replace(self, *_):
        return self

    def __contains__(self, _):
        return False


def cyclic(text):
    loop = {text: [text]}
    loop[text].append(loop)
    return loop


def deep(text, levels=10_000):
    value = text
    for _ in range(levels):
        value = [value]
    return [text, value]


VALUES = {
    "text": str,
    "quoted twice": lambda text: {"body": json.dumps({"echo": text}), "call": repr([text])},
    "url": lambda text: f"https://bank.test/{quote(text)}",
    "cycle": cyclic,
    "200 deep": lambda text: deep(text, 200),
    "10,000 deep": deep,
    "odd keys": lambda text: {(text,): {text}, Telling(text): 1},
    "telling": Telling,
    "raising": Raising,
    "endless": Endless,
    "unlistable": lambda text: Unlistable(text=text),
    "subclass": Slippery,
    "exception": ValueError,
}


def chained(value):
    error = OSError(2, "No such file", value)
    error.add_note(str.__str__(value) if isinstance(value, str) else "a note")
    for _ in range(50):
        error, earlier = RuntimeError(value), error
        error.__cause__, error.__context__ = earlier, KeyError(value)
    earlier.__cause__ = error
    return error


def throw(error):
    raise error


USES = [
    lambda value: value,
    lambda value: {"success": False, "error": value},
    lambda value: throw(ValueError(value)),
    lambda value: throw(chained(value)),
    lambda value: throw(ExceptionGroup("both", [KeyError(value), chained(value)])),
    lambda value: throw(ModuleError.api_error(value, {"sent": value})),
    lambda value: throw(ModuleError.not_found("Order", value)),
]


@pytest.mark.parametrize("shape", VALUES)
def test_a_secret_that_a_tool_returns_or_raises(client, watch, shape):
    def charge(ctx: ToolContext, use: int) -> object:
        """Use the card."""
        assert ctx.secret("KEY") == watch.secret
        return USES[use](VALUES[shape](watch.bait))

    ToolContext(None, secrets=watch.options["secrets"]).secret("KEY")
    for use in range(len(USES)):
        model = ScriptedModel(call("charge", use=use), "Done", repeat=True)
        agent = client.agent(model=model, tools=[charge], **watch.options)
        watch.run(agent)
        assert watch.events[-1].type == "run.finish"
        assert watch.core not in "".join(message.text for message in model.requests[1].messages)
        watch.run(agent, on_tool_error="raise")
    watch.check()


@pytest.mark.parametrize("make", ["agent", "router"])
@pytest.mark.parametrize(
    "option",
    [
        lambda bait: {"policy": lambda action: Deny(bait)},
        lambda bait: {"policy": lambda action: RequireApproval(bait)},
        lambda bait: {"policy": lambda action: throw(chained(bait))},
        lambda bait: {"model": ScriptedModel(chained(bait), repeat=True)},
        lambda bait: {
            "model": ScriptedModel(ModuleError.network_error(bait)),
            "retry_on": lambda error: throw(chained(bait)),
        },
    ],
    ids=["denial", "approval", "policy", "provider", "retry_on"],
)
def test_a_secret_in_the_hosts_other_code(client, watch, make, option):
    ToolContext(None, secrets=watch.options["secrets"]).secret("KEY")
    options = {"model": ScriptedModel(call("note", text=watch.bait), "Done"), **option(watch.bait)}
    made = getattr(client, make)(tools=[note], **options, **watch.options)
    watch.run(made) if make == "agent" else watch.route(made)
    watch.check()
