"""Spans, as the real OpenTelemetry SDK exports them."""

import asyncio
import gc
import json
import sys
import threading
import weakref
from contextlib import suppress

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from support import ask, eventually, in_thread, unwrapped
from surefoot import (
    AbortError,
    AgentError,
    ApprovalRequiredError,
    AsyncAgent,
    AsyncRouter,
    CancelToken,
    ConfigurationError,
    ConflictError,
    MissingExtraError,
    ModuleError,
    ToolCall,
    Usage,
    tool,
)
from surefoot.testing import ScriptedModel, call, hang, http_error, reply, skip_backoff
from surefoot.tracing import OpenTelemetryTracer

SECRET = "sk-canary-0123456789abcdefghij"


class Spans(SpanProcessor):
    """A provider with an in-memory exporter, which also knows the spans that are still alive."""

    def __init__(self):
        self.exporter, self.alive, self.started = InMemorySpanExporter(), weakref.WeakSet(), []
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.provider.add_span_processor(self)
        self.tracer = OpenTelemetryTracer(self.provider)
        self.own = self.provider.get_tracer("host").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.alive.add(span)
        self.started.append(span.context.span_id)

    def all(self):
        ended = {span.context.span_id: span for span in self.exporter.get_finished_spans()}
        return [ended[span_id] for span_id in self.started]  # fails on one that is still open

    def named(self, prefix):
        return [span for span in self.all() if span.name.startswith(prefix)]

    def tree(self, parent=None):
        """Names in order of starting, each followed by a list of its children, if it has any."""
        names = []
        for span in self.all():
            if (span.parent and span.parent.span_id) == parent:
                children = self.tree(span.context.span_id)
                names += [span.name, children] if children else [span.name]
        return names

    def text(self):
        return "\n".join(span.to_json() for span in self.all())


@pytest.fixture
def spans(caplog):
    spans = Spans()
    yield spans
    assert len(spans.exporter.get_finished_spans()) == len(spans.started)
    complaints = [record.getMessage() for record in caplog.get_records("call")]
    assert [each for each in complaints if "listener" in each or "context" in each] == []


@tool
def refund(order_id: str) -> str:
    """Refund an order."""
    return f"refunded {order_id}"


def model(*script, **options):
    made = ScriptedModel(*script, **options)
    made.model_id = "m"
    return made


def test_a_run_nests_under_the_callers_span(client, serve, spans, streamed):
    first = reply(calls=ToolCall("c1", "refund", {"order_id": "7"}), usage=Usage(30, 4, 20))
    server = serve(http_error(529), first, "Done.")
    agent = client.agent(
        name="support", model=server.model("anthropic", model_id="m"), tools=[refund]
    )
    with spans.own("request"), skip_backoff():
        result = ask(agent, streamed, session_id="s1", on_event=spans.tracer)

    steps = ["chat m", "chat m", "execute_tool refund", "chat m"]
    assert spans.tree() == ["request", ["invoke_agent support", steps]]
    _, run, failed, answered, refunded, _ = spans.all()
    assert (run.kind, answered.kind) == (SpanKind.INTERNAL, SpanKind.CLIENT)
    assert run.status.status_code is StatusCode.UNSET
    assert run.attributes.items() >= {
        ("gen_ai.operation.name", "invoke_agent"),
        ("gen_ai.agent.name", "support"),
        ("gen_ai.conversation.id", "s1"),
        ("gen_ai.usage.input_tokens", 40),
        ("gen_ai.usage.output_tokens", 9),
        ("surefoot.run_id", result.run_id),
        ("surefoot.side_effect_state", "completed"),
    }
    assert failed.status.status_code is StatusCode.ERROR
    assert failed.attributes["error.type"] == "overloaded"
    assert answered.attributes.items() >= {
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.request.model", "m"),
        ("gen_ai.usage.input_tokens", 30),
        ("gen_ai.usage.cache_read.input_tokens", 20),
        ("surefoot.attempt", 2),
    }
    assert refunded.attributes.items() >= {
        ("gen_ai.tool.name", "refund"),
        ("gen_ai.tool.call.id", "c1"),
        ("surefoot.status", "executed"),
        ("surefoot.side_effect_state", "completed"),
    }


def test_names_are_those_of_the_conventions(client, serve, spans, dialect):
    pytest.importorskip("opentelemetry.semconv.version", minversion="0.67b0")
    server = serve(call("refund", order_id="7"), reply("Done.", usage=Usage(9, 8, 3, 2, 1)))
    tracer = OpenTelemetryTracer(spans.provider, content=True)
    client.agent(model=server.model(dialect), tools=[refund], on_event=tracer).run("Hi")
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI")}
    used = {key for span in spans.all() for key in span.attributes}
    assert {key for key in used - known if not key.startswith("surefoot.")} == set()
    provider = spans.all()[1].attributes["gen_ai.provider.name"]
    assert provider == {"google": "gcp.gemini"}.get(dialect, dialect)


@pytest.mark.parametrize("inline", [False, True])
def test_a_tools_own_spans_nest_under_it(client, spans, streamed, inline):
    @tool(effect="read", inline=inline)
    def plain() -> None:
        with spans.own("query"):
            pass

    @tool(effect="read")
    async def awaited() -> None:
        with spans.own("fetch"):
            await asyncio.sleep(0)

    script = model([call("plain"), call("awaited")], "Done.")
    ask(client.agent(model=script, tools=[plain, awaited], on_event=spans.tracer), streamed)
    tools = ["execute_tool plain", ["query"], "execute_tool awaited", ["fetch"]]
    assert spans.tree() == ["invoke_agent agent", ["chat m", *tools, "chat m"]]


def test_a_streams_reader_keeps_its_own_current_span(client, spans):
    current = set()
    agent = client.agent(
        model=model(call("refund", order_id="7"), "Done."),
        tools=[refund],
        on_event=[spans.tracer, lambda event: current.add(trace.get_current_span().name)],
    )
    with spans.own("request"):
        ask(agent, streamed=True)
    assert current == {"request"}


@pytest.mark.parametrize("child_has_it_too", [False, True])
def test_a_delegated_run_nests_under_its_tool(client, spans, child_has_it_too):
    @tool
    def pay() -> None:
        with spans.own("query"):
            pass

    child = client.agent(
        name="billing",
        model=model(call("pay"), "Paid."),
        tools=[pay],
        on_event=spans.tracer if child_has_it_too else None,
    )
    script = model(call("billing", request="Pay"), "Done.")
    client.agent(model=script, tools=[unwrapped(child).as_tool()], on_event=spans.tracer).run("Hi")
    inner = ["invoke_agent billing", ["chat m", "execute_tool pay", ["query"], "chat m"]]
    assert spans.tree() == [
        "invoke_agent agent",
        ["chat m", "execute_tool billing", inner, "chat m"],
    ]


def test_router_calls(client, spans):
    script = model(call("refund", order_id="7"), AgentError("No."))
    router = client.router(model=script, tools=[refund], on_event=spans.tracer)
    with spans.own("request"):
        done = router.call("Refund order 7")
        router.execute("refund", {})
        router.discover("refund")
        with pytest.raises(AgentError):
            router.select("Refund order 8")

    assert spans.tree()[1] == [
        *("router.call", ["chat m", "execute_tool refund"]),
        *("router.execute", ["execute_tool refund"]),
        "router.discover",
        *("router.select", ["chat m"]),
    ]
    calls = [span.attributes for span in spans.named("router.")]
    assert calls[0]["surefoot.operation_id"] == done.operation_id
    assert [
        (a["surefoot.status"], a["surefoot.side_effect_state"], "error.type" in a) for a in calls
    ] == [
        ("executed", "completed", False),
        ("invalid_arguments", "not_started", True),
        ("discovered", "not_started", False),
        ("failed", "not_started", True),
    ]


def test_a_pause_for_approval_is_no_failure(client, spans):
    guarded = tool(lambda: "paid", name="pay", needs_approval=True)
    agent = client.agent(model=model(call("pay"), "Done."), tools=[guarded], on_event=spans.tracer)
    with pytest.raises(ApprovalRequiredError) as pause:
        agent.run("Pay")
    agent.approve(pause.value.proposals[0].id, by="dana")
    agent.resume(pause.value.run_id)

    assert {span.status.status_code for span in spans.all()} == {StatusCode.UNSET}
    paused, resumed = (span.attributes for span in spans.named("invoke_agent"))
    assert paused["surefoot.status"] == "pending_approval"
    assert (resumed["surefoot.resumed"], resumed["surefoot.run_id"]) == (True, pause.value.run_id)


@pytest.mark.parametrize("content", [False, True])
def test_content_is_off_by_default_and_redacted_when_on(client, serve, spans, content):
    @tool
    def look(note: str, password: str) -> dict:
        if note == "again":
            raise ModuleError.not_found("private-error", SECRET)
        return {"found": f"private-result {SECRET}"}

    server = serve(
        [call("look", note=note, password="hunter2") for note in ("private-argument", "again")],
        reply(f"private-reply {SECRET}", call(f"\x1b[2J {SECRET} " + "x" * 5000)),
        http_error(400, f"private-echo {SECRET}"),
    )
    tracer = OpenTelemetryTracer(spans.provider, **({"content": True} if content else {}))
    agent = client.agent(model=server.model(), tools=[look], on_event=tracer)
    with pytest.raises(AgentError):
        agent.run(f"private-prompt {SECRET}")

    text = spans.text()
    kinds = ("prompt", "argument", "result", "error", "reply", "echo")
    assert [f"private-{kind}" in text for kind in kinds] == [content] * len(kinds)
    assert SECRET not in text and "hunter2" not in text
    assert all(span.name.isprintable() and len(span.name) < 300 for span in spans.all())
    if content:
        [message] = json.loads(spans.all()[0].attributes["gen_ai.input.messages"])
        assert message["parts"] == [{"type": "text", "content": "private-prompt [redacted]"}]


def test_cancelling_in_a_write_ends_every_span_as_unknown(client, spans):
    token, release = CancelToken(), threading.Event()

    @tool
    def pay() -> None:
        token.cancel()
        release.wait(10)

    agent = client.agent(model=model(call("pay")), tools=[pay], on_event=spans.tracer)
    with pytest.raises(AbortError):
        agent.run("Pay", cancel=token)
    release.set()
    run, _, paying = spans.all()
    for span in (run, paying):
        assert span.attributes["error.type"] == "aborted"
        assert span.attributes["surefoot.side_effect_state"] == "unknown"
    assert run.attributes["gen_ai.usage.input_tokens"] == 10


@pytest.mark.parametrize("last", ["run.start", "model.request", "text.delta", "tool.start"])
def test_a_stream_left_early_leaves_nothing(client, serve, spans, last):
    server = serve(reply("One moment.", call("refund", order_id="7")), hang())
    agent = client.agent(model=server.model(), tools=[refund], on_event=spans.tracer)
    with agent.stream("Hi") as stream:
        next(event for event in stream if event.type == last)
    assert spans.all()[0].attributes["error.type"] == "aborted"
    gc.collect()
    assert not spans.alive


@pytest.mark.parametrize("method", ["run", "call", "select"])
def test_a_cancelled_task_leaves_nothing(serve, spans, method):
    server = serve(hang())
    kind = AsyncAgent if method == "run" else AsyncRouter

    async def main():
        async with kind(model=server.model(), tools=[refund], on_event=spans.tracer) as client:
            task = asyncio.create_task(getattr(client, method)("Refund order 7"))
            await asyncio.to_thread(server.wait_for_request)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    asyncio.run(main())
    assert [span.attributes["error.type"] for span in spans.all()] == ["aborted", "aborted"]
    gc.collect()
    assert not spans.alive


def test_concurrent_runs_keep_their_own_traces(client, spans):
    together = threading.Barrier(8, timeout=30)
    meet = tool(lambda: together.wait(), name="meet")
    script = model(lambda asked: "Done." if asked.messages[1:] else call("meet"), repeat=True)
    agent = client.agent(model=script, tools=[meet], on_event=spans.tracer)

    def request():
        with spans.own("request"):
            agent.run("Hi")

    for future in [in_thread(request) for _ in range(8)]:
        future.result(60)
    run = ["invoke_agent agent", ["chat m", "execute_tool meet", "chat m"]]
    assert spans.tree() == ["request", run] * 8
    eventually(lambda: gc.collect() is not None and not spans.alive)


def test_two_calls_with_one_run_id_do_not_mix(client, spans):
    @tool
    def meddle() -> None:
        with pytest.raises(ConflictError):
            agent.resume("r1")

    agent = client.agent(
        model=model(call("meddle"), "Done."), tools=[meddle], on_event=spans.tracer
    )
    agent.run("Hi", run_id="r1")
    steps = ["chat m", "execute_tool meddle", ["invoke_agent agent"], "chat m"]
    assert spans.tree() == ["invoke_agent agent", steps]
    errors = [span.attributes.get("error.type") for span in spans.named("invoke_agent")]
    assert errors == [None, "conflict"]


@pytest.mark.parametrize("options", [{"tracer_provider": "otlp"}, {"content": "false"}])
def test_bad_options(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        OpenTelemetryTracer(**options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(MissingExtraError, match=r"surefoot\[otel\]"):
        OpenTelemetryTracer()
