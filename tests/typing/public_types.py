"""The public types, as a user's type checker sees them. This file is checked and never run.

A line that must be refused has an ignore comment, which both checkers report if it is unused.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=error

from dataclasses import dataclass
from typing import Any, Literal, assert_never, assert_type

from surefoot import (
    Action,
    Agent,
    AgentError,
    Allow,
    ApprovalRequiredError,
    AsyncAgent,
    AsyncRouter,
    AsyncStream,
    Cancelled,
    ConsoleTracer,
    Denied,
    Deny,
    Email,
    ErrorCode,
    Executed,
    ExecutionResult,
    Failed,
    InvalidArguments,
    ModuleError,
    NeedsInput,
    NoMatch,
    NotFoundError,
    PendingApproval,
    Proposal,
    RateLimitError,
    Router,
    RunResult,
    Stream,
    TimedOut,
    ToolContext,
    Toolset,
    events,
    is_agent_error,
    tool,
)
from surefoot.providers import anthropic
from surefoot.stores import SQLiteStore
from surefoot.testing import ScriptedModel
from surefoot.tracing import OpenTelemetryTracer

MODEL = "openai:gpt-5"


@dataclass
class Invoice:
    cents: int


@dataclass
class Refusal:
    reason: str


@tool
def refund(order_id: str, cents: int = 0) -> Invoice:
    return Invoice(cents)


@tool(effect="read", timeout=5)
async def look_up(ctx: ToolContext[Invoice], address: Email) -> int:
    assert_type(ctx.deps, Invoice)
    assert_type(ctx.principal, str | None)
    assert_type(ctx.secret("KEY"), str)
    assert_type(address, str)
    return ctx.deps.cents


def policy(action: Action) -> Allow | Deny:
    return Allow() if action.effect == "read" else Deny("Reads only")


def blocking_outputs() -> None:
    plain = Agent(model=MODEL)
    assert_type(plain, Agent[str])
    assert_type(plain.run("Hi"), RunResult[str])
    assert_type(plain.run("Hi", output_type=Invoice).output, Invoice)
    assert_type(plain.run("Hi", output_type=Invoice | Refusal).output, Invoice | Refusal)
    assert_type(plain.resume("run_1", output_type=list[int]).output, list[int])

    assert_type(Agent(model=MODEL, output_type=Invoice).run("Hi").output, Invoice)
    assert_type(Agent(model=MODEL, output_type=list[Invoice]).run("Hi").output, list[Invoice])
    assert_type(Agent(model=MODEL, output_type=Literal["a", "b"]), Agent[Literal["a", "b"]])
    with Agent(model=MODEL, output_type=Invoice | Refusal) as either:
        assert_type(either.resume("run_1").output, Invoice | Refusal)
        assert_type(either.run("Hi", output_type=str).output, str)

    assert_type(plain.resume_stream("run_1"), Stream[str])
    with plain.stream("Hi", output_type=Invoice) as stream:
        assert_type(next(stream.text()), str)
        assert_type(next(stream), events.Event)
        assert_type(stream.result.output, Invoice)


async def async_outputs() -> None:
    plain = AsyncAgent(model=MODEL)
    assert_type(await plain.run("Hi"), RunResult[str])
    assert_type((await plain.run("Hi", output_type=list[Invoice])).output, list[Invoice])
    assert_type(plain.resume_stream("run_1", output_type=Invoice), AsyncStream[Invoice])

    async with AsyncAgent(model=MODEL, output_type=Invoice | Refusal) as either:
        assert_type((await either.resume("run_1")).output, Invoice | Refusal)
        async with either.stream("Hi") as stream:
            async for text in stream.text():
                assert_type(text, str)
            assert_type((await stream.result).output, Invoice | Refusal)
            assert_type(stream.result.output, Invoice | Refusal)
    assert_type(await AsyncRouter(tools=[refund]).execute("refund", {}), ExecutionResult)


def outcomes_narrow_by_class(router: Router) -> None:
    match outcome := router.call("Refund order 1042"):
        case Executed():
            assert_type(outcome.tool_id, str)
        case NeedsInput():
            assert_type(outcome.question, str)
        case Denied(reason=reason):
            assert_type(reason, str)
        case PendingApproval():
            assert_type(outcome.proposal, Proposal)
        case InvalidArguments():
            assert_type(outcome.issues[0].code, str)
        case NoMatch() | Failed() | Cancelled() | TimedOut():
            assert_type(outcome.error, AgentError)
        case _:
            assert_never(outcome)


def outcomes_narrow_by_status(outcome: ExecutionResult) -> None:
    _ = outcome.result  # type: ignore[union-attr]
    match outcome.status:
        case "executed":
            assert_type(outcome, Executed)
        case "pending_approval":
            assert_type(outcome, PendingApproval)
        case "cancelled" | "timed_out":
            assert_type(outcome, Cancelled | TimedOut)
        case _:
            assert_type(outcome.error, AgentError)
    if outcome.status == "needs_input":
        assert_type(outcome.question, str)


def events_narrow(event: events.Event) -> None:
    if event.type == "text.delta":
        assert_type(event.text, str)
    match event:
        case events.ToolEnd():
            assert_type(event.error, AgentError | None)
        case events.RunFinish(usage=usage):
            assert_type(usage.input_tokens, int | None)


async def tools_keep_their_signature(ctx: ToolContext[Invoice], other: ToolContext) -> None:
    assert_type(refund("1042", cents=5), Invoice)
    assert_type(await look_up(ctx, "a@example.com"), int)
    assert_type(other.deps, Any)
    refund(1042)  # type: ignore[arg-type]
    refund("1042", cent=5)  # type: ignore[call-arg]


def errors_come_from_the_top(agent: Agent, caught: object) -> None:
    try:
        agent.run("Hi")
    except ApprovalRequiredError as pause:
        assert_type(pause.run_id, str | None)
    except RateLimitError as error:
        assert_type(error.retry_after, float | None)
    except AgentError as error:
        assert_type(error.side_effect_state, Literal["not_started", "unknown", "completed"])
        assert_type(error.retryable and error.code == ErrorCode.TIMEOUT, bool)
    if is_agent_error(caught):
        assert_type(caught, AgentError)
    assert_type(ModuleError.not_found("Order", "42"), NotFoundError)


def good_options_pass() -> None:
    Agent(
        model=anthropic("claude-opus-5"),
        fallbacks=[MODEL, ScriptedModel("Hello")],
        tools=[Toolset("billing", [refund]), look_up, len, Agent(model=MODEL).as_tool()],
        policy=policy,
        store=SQLiteStore("ops.db"),
        on_event=[ConsoleTracer(), OpenTelemetryTracer(content=True), events_narrow],
    )


def bad_options_are_caught(agent: Agent, async_agent: AsyncAgent, router: Router) -> None:
    Agent(model=MODEL, max_retry=3)  # type: ignore[call-arg]
    Agent(model=MODEL, on_tool_error="ignore")  # type: ignore[arg-type]
    Agent(tools=[refund])  # type: ignore[call-arg]
    Router(tool=[refund])  # type: ignore[call-arg]
    agent.run("Hi", sesion_id="s1")  # type: ignore[call-overload]
    async_agent.stream("Hi", time_out=3)  # type: ignore[call-overload]
    router.call("Refund", fact={})  # type: ignore[call-arg]
    tool(efect="read")  # type: ignore[call-overload]
    tool(effect="reads")  # type: ignore[call-overload]
    anthropic("claude-opus-5", apikey="x")  # type: ignore[call-arg]
