"""Every row of docs/router-outcomes.md, really produced."""

import itertools
import re
import socket
import ssl
import threading
import time
from pathlib import Path
from typing import get_args

import pytest
import trustme
from router_support import Desk, FaultyStore, facts_of, never

from support import eventually, in_thread
from surefoot import (
    AgentError,
    ApprovalRequiredError,
    CancelToken,
    Deny,
    ErrorCode,
    ExecutionResult,
    ModuleError,
    Tool,
    errors,
    tool,
)
from surefoot.mcp import MCPServer
from surefoot.providers import openai_compatible
from surefoot.stores import MemoryStore
from surefoot.testing import ScriptedModel, call, hang, http_error, reply

ROOT = Path(__file__).parents[2]
ORDER = {"order_id": "1042"}
SECRET = "matrix-canary-77120"


def documented():
    page = (ROOT / "docs" / "router-outcomes.md").read_text(encoding="utf-8")
    for line in re.findall(r"(?m)^\| `.*", page):
        status, stages, code, retryable, state, _ = line.replace("`", "")[2:].split(" | ")
        code = None if code == "None" else code.split()[0]
        for stage in stages.split(", "):
            yield (status, stage, code, state), retryable


ROWS = dict(documented())


class Scenes(Desk):
    """The method named `STAGE_CODE` gives that row's outcome."""

    effect = "write"

    def run(self, then=None, options=None, **call_options):
        self.then = then or self.then
        router = self.router(tool_options={"effect": self.effect}, **options or {})
        return router.execute("refund", ORDER, **call_options)

    def proposed(self, **options):
        router = self.asking(**options)
        return router, router.execute("refund", ORDER).operation_id

    def select_no_match(self):
        return self.router(call("no_match")).call("Book a flight")

    def select_needs_input(self):
        return self.router(call("ask_user", question="Which order?")).call("Refund it")

    def select_tool_not_found(self):
        return self.router(call("wire_money")).call("Refund order 1042")

    def policy_policy_denied(self):
        return self.run(options={"policy": lambda action: Deny("No")})

    def approval_approval_required(self):
        return self.asking().execute("refund", ORDER)

    def approval_approval_rejected(self):
        router, proposal = self.proposed()
        return router.reject(proposal, by="dana")

    def approval_approval_expired(self):
        router, proposal = self.proposed(approval_ttl=0.001)
        time.sleep(0.01)
        return router.approve(proposal, by="dana")

    def approval_not_found(self):
        return self.router().approve("op_0", by="dana")

    def approval_conflict(self):
        store, tools = MemoryStore(), [tool(self.refund, needs_approval=True)]
        model = ScriptedModel(call("refund", **ORDER))
        with pytest.raises(ApprovalRequiredError) as raised:
            self.client.agent(model=model, tools=tools, store=store).run("Refund")
        return self.client.router(store=store).approve(raised.value.proposals[0].id, by="dana")

    def validate_invalid_tool_input(self):
        return self.router().execute("refund", {})

    def approval_invalid_tool_input(self):
        self.run(lambda ctx: ctx.secret("KEY"), {"secrets": {"KEY": SECRET}})
        self.paid.clear()
        return self.asking().execute("refund", {"order_id": SECRET})

    def discover_catalogue_stale(self):
        return self.router(tools=[MCPServer.stdio("gone", "/no/such/program")]).call("Refund")

    def embedded(self, embedder):
        tools = [tool(self.refund, name=name) for name in "ab"]
        return self.router(tools=tools, shortlist=1, embedder=embedder).call("Refund")

    def discover_internal_error(self):
        return self.embedded(lambda texts: 1 / 0)

    def discover_configuration_error(self):
        return self.embedded(lambda texts: [])

    def validate_tool_not_found(self):
        return self.router().execute("wire_money")

    def validate_unsupported_schema(self):
        odd = Tool.from_schema("odd", "", {"type": "array"}, self.paid.append)
        return self.router(tools=[odd]).execute("odd")

    def validate_stale_tool(self):
        selection = self.router(call("refund", **ORDER)).select("Refund order 1042")
        return self.router(tool_options={"description": "Charge again."}).execute(selection)

    def validate_limit_exceeded(self):
        return self.run(options={"max_argument_bytes": 5})

    def keyed(self, store):
        router = self.asking(store=store)
        return router, router.execute("refund", ORDER, idempotency_key="k").operation_id

    def validate_conflict(self):
        return self.keyed(MemoryStore())[0].execute("refund", {}, idempotency_key="k")

    def validate_capacity_exceeded(self):
        router, _ = self.keyed(MemoryStore(max_records=2))
        return router.execute("refund", ORDER, idempotency_key="other")

    def record_capacity_exceeded(self):
        self.keyed(store := MemoryStore(max_records=2))
        return self.run(options={"store": store})

    def validate_store_unreadable(self):
        router, _ = self.keyed(store := FaultyStore())
        store.damaged = True
        return router.execute("refund", ORDER, idempotency_key="k")

    def approval_store_unreadable(self):
        router, proposal = self.keyed(store := FaultyStore())
        store.damaged = True
        return router.approve(proposal, by="dana")

    def outage(self):
        store = FaultyStore()
        store.down = True
        return {"store": store}

    def validate_store_unavailable(self):
        return self.run(options=self.outage(), idempotency_key="k")

    def approval_store_unavailable(self):
        return self.asking(**self.outage()).execute("refund", ORDER)

    def record_store_unavailable(self):
        return self.run(options=self.outage())

    def queued(self, max_wait, **options):
        router = self.router(max_concurrency=1, max_wait=max_wait)
        with self.busy(router.execute, "refund", ORDER):
            self.paid.clear()
            return router.execute("refund", ORDER, **options)

    def run_capacity_exceeded(self):
        return self.queued(0.01)

    def run_never_started(self):
        self.then = lambda ctx: 1 / 0
        router, proposal = self.proposed()
        router.approve(proposal, by="dana")
        router.reconcile(proposal, state="not_started")
        self.paid.clear()
        return router.approve(proposal, by="dana")

    def run_None(self):
        return self.run()

    def record_None(self):
        store = FaultyStore()
        return self.run(lambda ctx: setattr(store, "down", True), {"store": store})

    def record_limit_exceeded(self):
        return self.run(options={"max_result_bytes": 5})

    def run_limit_exceeded(self):
        def endless():
            self.paid.append(None)
            return itertools.count()

        return self.router(tools=[endless], max_result_bytes=100).execute("endless")

    def run_tool_execution_error(self):
        return self.run(lambda ctx: 1 / 0)

    def stopped(self, stage, code, state):
        """A call that is cancelled, or meets its deadline, at this stage."""
        for seconds in (0.03, 0.5, 5):  # a busy machine may need longer to get that far
            outcome = self.stopped_after(seconds, stage, code, state)
            if (outcome.stage, outcome.side_effect_state) == (stage, state):
                break
        return outcome

    def stopped_after(self, seconds, stage, code, state):
        token, at_once = CancelToken(), stage in ("discover", "validate", "approval")
        seconds = 1e-9 if at_once else seconds
        if code != "aborted":
            stop = {"timeout" if code == "deadline_exceeded" else "tool_timeout": seconds}
        else:
            stop = {"cancel": token}
            token.cancel() if at_once else threading.Timer(seconds, token.cancel).start()
        if stage in ("discover", "select"):
            return self.router(hang()).call("Refund order 1042", **stop)
        if stage == "approval":
            return self.asking().execute("refund", ORDER, **stop)
        if stage == "run" and state == "not_started":
            return self.queued(30, **stop)
        release = threading.Event()
        try:
            options = {"policy": never} if stage == "policy" else {}
            return self.run(lambda ctx: release.wait(30), options, **stop)
        finally:
            release.set()

    def repeated(self, stage, dead):
        """A repeat, while the first call is held in the model or in the handler."""
        store, asked, release = FaultyStore(), threading.Event(), threading.Event()

        def wait(_):
            asked.set()
            release.wait(30)
            return call("refund", **ORDER)

        self.then = wait
        router = self.router(wait if stage == "validate" else call("refund", **ORDER), store=store)
        first = in_thread(router.call, "Refund order 1042", idempotency_key="k")
        assert asked.wait(30)
        store.dead = dead
        try:
            return router.call("Refund order 1042", idempotency_key="k")
        finally:
            release.set()
            first.result(30)

    def raising(self, code):
        def fail(ctx):
            raise ModuleError(code, "It went wrong")

        return self.run(fail)

    def from_the_model(self, code):
        options = {"max_retries": 0}
        if code == "network_error":
            with socket.socket() as unheard:  # bound, so that the port is ours, but not listening
                unheard.bind(("127.0.0.1", 0))
                url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
                model = openai_compatible("m", base_url=url)
                return self.router(model=model, **options).call("Refund")
        if code == "certificate_rejected":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
            server = self.serve("Hello", tls=context)
        else:
            server = self.serve(REPLIES[code])
        if code == "timeout_error":
            options["model_timeout"] = 0.1
        return self.router(model=server.model(), **options).call("Refund")


REPLIES = {
    "authentication_error": http_error(401),
    "model_access_denied": http_error(403),
    "model_not_found": http_error(404, code="model_not_found"),
    "invalid_request": http_error(400),
    "context_length_exceeded": http_error(400, code="context_length_exceeded"),
    "content_filtered": reply("", finish="filtered"),
    "output_truncated": reply("", [call("refund", **ORDER)], finish="length"),
    "limit_exceeded": [call("refund", **ORDER)] * 129,
    "quota_exceeded": http_error(429, code="insufficient_quota"),
    "rate_limit_error": http_error(429),
    "provider_error": http_error(500),
    "overloaded": http_error(529),
    "timeout_error": hang(),
}


def produce(scenes, status, stage, code, state):
    if status in ("cancelled", "timed_out"):
        return scenes.stopped(stage, code, state)
    if code in ("in_progress", "outcome_unknown"):
        return scenes.repeated(stage, dead=code == "outcome_unknown")
    if scene := getattr(scenes, f"{stage}_{code}", None):
        return scene()
    return scenes.from_the_model(code) if stage == "select" else scenes.raising(code)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(map(str, row)))
def test_the_row_is_produced(client, serve, row):
    status, _, code, state = row
    flags = {"yes": {"write": True}, "no": {"write": False}}
    flags["unless a write"] = {"write": False, "read": True, "idempotent": True}
    for effect, retryable in flags[ROWS[row]].items():
        scenes = Scenes(client)
        scenes.effect, scenes.serve = effect, serve
        outcome = produce(scenes, *row)
        assert (facts_of(outcome), outcome.retryable) == (row, retryable)
        eventually(lambda paid=scenes.paid: len(paid) == (state != "not_started"))
        assert outcome.to_dict()["code"] == code
        if status != "executed":
            with pytest.raises(AgentError) as raised:
                outcome.unwrap()
            assert (raised.value.code, raised.value.side_effect_state) == (code, state)


def test_the_matrix_has_every_status():
    assert {status for status, *_ in ROWS} == {kind.status for kind in get_args(ExecutionResult)}


def test_every_code_is_produced_here_or_used_by_the_source():
    files = [path for path in (ROOT / "src").rglob("*.py") if path.name != "generated.py"]
    # ruff refuses an import that is not used.
    used = {word for path in files for word in re.findall(r"\w+Error\b", path.read_text("utf-8"))}
    codes = {getattr(errors, name).code for name in used if name in errors.__all__}
    assert set(ErrorCode) - codes - {code for _, _, code, _ in ROWS} == set()
