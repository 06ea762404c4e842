"""A run's events as OpenTelemetry spans, named by the GenAI semantic conventions.

Rules:
- The caller's context is read and never changed, since a stream's run and its reader share one.
- Open spans are kept per call, and the end of a run ends whatever is still open under it.
- Without `content=True` a span holds no error message either, since one may quote a prompt.
"""

from __future__ import annotations

import copy
import json
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Self

from surefoot import events
from surefoot.errors import AgentError, MissingExtraError
from surefoot.errors.options import bad_option
from surefoot.messages import Usage
from surefoot.redaction import redact, redact_text

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai_chat": "openai",
    "xai": "x_ai",
}
# Questions and answers for the host. An alert on failed spans should not fire for them.
_NO_FAILURES = ("approval_required", "needs_input", "no_match")
_LONGEST_NAME = 200
_RUN, _MODEL = "run", "model"


class OpenTelemetryTracer(events._Follower):
    """Pass it as `on_event=` for a span per run, router call, model attempt and tool call.

    `tracer_provider` defaults to the global one. `content=True` adds prompts, replies, tool
    arguments, tool results and error messages, redacted. Needs the `otel` extra.
    """

    def __init__(
        self, tracer_provider: TracerProvider | None = None, *, content: bool = False
    ) -> None:
        try:
            from opentelemetry import trace
        except ImportError as error:
            raise MissingExtraError(feature="OpenTelemetryTracer", extra="otel") from error
        if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
            raise bad_option("tracer_provider", "an OpenTelemetry TracerProvider, or None")
        if not isinstance(content, bool):
            raise bad_option("content", "True or False")
        self._api = trace
        self._tracer = trace.get_tracer("surefoot", tracer_provider=tracer_provider)
        self._content = content
        # By run, then `_RUN`, `_MODEL` or a tool's operation id. One run's events come in order,
        # so no two threads share an inner dictionary.
        self._open: dict[str, dict[str, Span]] = {}

    def _for_call(self) -> Self:
        own = copy.copy(self)
        own._open = {}
        return own

    def _around_tool(self, run_id: str, operation_id: str) -> AbstractContextManager[object]:
        if (span := self._open.get(run_id, {}).get(operation_id)) is None:
            return nullcontext()
        return self._api.use_span(span, record_exception=False, set_status_on_exception=False)

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.RunStart):
            self._begin_run(event)
        elif isinstance(event, events.RouterStart):
            about = {"surefoot.operation_id": event.run_id}
            self._open[event.run_id] = {_RUN: self._start(f"router.{event.method}", None, about)}
        elif (spans := self._open.get(event.run_id)) is not None:
            self._follow(event, spans)

    def _follow(self, event: events.Event, spans: dict[str, Span]) -> None:
        match event:
            case events.ModelRequested():
                spans[_MODEL] = self._begin_attempt(event, spans[_RUN])
            case events.ModelResponded():
                said = {"gen_ai.output.messages": _reply(event)} if self._content else {}
                self._end(spans.pop(_MODEL), None, _usage(event.usage) | said)
            case events.ModelFailed():
                self._end(spans.pop(_MODEL), event.error, {})
            case events.ToolStart():
                spans[event.operation_id] = self._begin_tool(event, spans[_RUN])
            case events.ToolEnd():
                about = _outcome(event.status, event.side_effect_state)
                if self._content and event.error is None:
                    about["gen_ai.tool.call.result"] = _json(event.result)
                self._end(spans.pop(event.operation_id), event.error, about)
            case events.RunFinish():
                about = _outcome("finished", event.side_effect_state) | _usage(event.usage)
                self._end_run(event, None, about)
            case events.RunError(error=error):
                status = "pending_approval" if error.code == "approval_required" else "stopped"
                usage = _usage(error.run.usage) if error.run else {}
                self._end_run(event, error, _outcome(status, error.side_effect_state) | usage)
            case events.RouterEnd():
                self._end_run(event, event.error, _outcome(event.status, event.side_effect_state))

    def _begin_run(self, event: events.RunStart) -> None:
        about = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": _name(event.agent),
            "gen_ai.request.model": _name(event.model_id),
            "gen_ai.conversation.id": event.session_id and _name(event.session_id),
            "surefoot.run_id": _name(event.run_id),
            "surefoot.resumed": event.resumed,
        }
        if self._content and event.prompt is not None:
            prompt = [{"role": "user", "parts": [{"type": "text", "content": event.prompt}]}]
            about["gen_ai.input.messages"] = _json(prompt)
        tool = self._open.get(event.parent_run_id or "", {}).get(event.parent_operation_id or "")
        name = f"invoke_agent {_name(event.agent)}"
        self._open[event.run_id] = {_RUN: self._start(name, tool, about)}

    def _begin_attempt(self, event: events.ModelRequested, run: Span) -> Span:
        operation = "generate_content" if event.provider == "google" else "chat"
        provider = _PROVIDER_NAMES.get(event.provider, event.provider)
        about = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": _name(event.model_id),
            "surefoot.attempt": event.attempt,
        }
        return self._start(f"{operation} {_name(event.model_id)}", run, about, "CLIENT")

    def _begin_tool(self, event: events.ToolStart, run: Span) -> Span:
        about = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": _name(event.tool_id),
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": event.call_id and _name(event.call_id),
            "surefoot.operation_id": event.operation_id,
        }
        if self._content:
            about["gen_ai.tool.call.arguments"] = _json(event.arguments)
        return self._start(f"execute_tool {_name(event.tool_id)}", run, about)

    def _start(
        self, name: str, parent: Span | None, about: dict[str, Any], kind: str = "INTERNAL"
    ) -> Span:
        context = None if parent is None else self._api.set_span_in_context(parent)
        return self._tracer.start_span(name, context, self._api.SpanKind[kind], _known(about))

    def _end_run(
        self, event: events.Event, error: AgentError | None, about: dict[str, Any]
    ) -> None:
        spans = self._open.pop(event.run_id)
        run = spans.pop(_RUN)
        for cut_short in spans.values():
            self._end(cut_short, error, {})
        self._end(run, error, about)

    def _end(self, span: Span, error: AgentError | None, about: dict[str, Any]) -> None:
        span.set_attributes(_known(about))
        if error is not None and error.code not in _NO_FAILURES:
            code = _name(str(error.code))
            span.set_attributes({"error.type": code, "surefoot.retryable": error.retryable})
            said = _name(error.what_happened) if self._content else code
            span.set_status(self._api.StatusCode.ERROR, said)
        span.end()


def _known(about: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in about.items() if value is not None}


def _outcome(status: str, side_effect_state: str) -> dict[str, Any]:
    return {"surefoot.status": status, "surefoot.side_effect_state": side_effect_state}


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }


def _reply(event: events.ModelResponded) -> str:
    parts = [{"type": "text", "content": event.text}] if event.text else []
    parts += [{"type": "tool_call", "name": name} for name in event.tool_names]
    reason = "tool_call" if event.tool_names else "stop"
    return _json([{"role": "assistant", "parts": parts, "finish_reason": reason}])


def _json(value: Any) -> str:
    return json.dumps(redact(value), default=lambda other: redact_text(str(other)))


def _name(text: str) -> str:
    """One short, printable line: a model may call a tool by any name at all."""
    text = redact_text(text)[:_LONGEST_NAME]
    return text if text.isprintable() else text.encode("unicode_escape").decode()
