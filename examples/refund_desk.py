"""A refund desk that ends in each of the router's nine outcomes. It needs no key.

    python examples/refund_desk.py

A script stands in for the model. For a real one, pass model="openai:gpt-5" to `open_desk`.
"""

import tempfile
from pathlib import Path
from typing import Annotated, assert_never

from msgspec import Meta

from surefoot import (
    Action,
    Allow,
    Cancelled,
    CancelToken,
    Denied,
    Deny,
    Executed,
    ExecutionResult,
    Failed,
    InvalidArguments,
    ModuleError,
    NeedsInput,
    NoMatch,
    PendingApproval,
    RequireApproval,
    Router,
    TimedOut,
    ToolCall,
    ToolContext,
    Toolset,
    tool,
)
from surefoot.stores import SQLiteStore
from surefoot.testing import ScriptedModel, call

OWNERS = {"1042": "ann", "1043": "ann", "1044": "ann", "1045": "ann", "2001": "bob"}
UNPAID, SLOW = "1044", "1045"
bank: dict[str, int] = {}  # the cents paid out, by the reference that we gave


@tool(timeout=1)
def refund(order_id: str, cents: Annotated[int, Meta(gt=0)], ctx: ToolContext) -> str:
    """Give a customer money back on an order."""
    if order_id == UNPAID:
        raise ModuleError.validation_error("It was never paid for", {"order_id": order_id})
    bank[ctx.operation_id] = cents
    if order_id == SLOW:  # the bank has paid, but its answer never comes
        ctx.cancel.wait()
        raise ModuleError.network_error("The bank did not answer")
    return f"Refunded {cents} cents on order {order_id}"


def policy(action: Action) -> Allow | Deny | RequireApproval:
    if OWNERS.get(action.arguments["order_id"]) != action.principal:
        return Deny("That is not your order")
    if action.arguments["cents"] > 10_000:
        return RequireApproval("Over $100")
    return Allow()


def open_desk(model: ScriptedModel | str, path: Path) -> Router:
    tools = [Toolset("billing", [refund])]
    return Router(model=model, tools=tools, policy=policy, store=SQLiteStore(path))


def answer(outcome: ExecutionResult) -> str:
    """What to tell the customer. A type checker sees to it that no outcome is forgotten."""
    match outcome:
        case Executed(result=result, replayed=replayed):
            return f"{result} (already done)" if replayed else result
        case NoMatch():
            return "This desk only does refunds"
        case NeedsInput(question=question):
            return question
        case Denied(reason=reason):
            return reason
        case PendingApproval(proposal=proposal):
            return f"A manager will look at it: {proposal.reason}"
        case InvalidArguments(issues=issues):
            return f"Please check {', '.join(issue.path for issue in issues)}"
        case Failed() | Cancelled() | TimedOut():
            if outcome.side_effect_state == "unknown":
                return "We are checking with the bank; do not ask again"
            return outcome.error.what_happened
        case _:
            assert_never(outcome)


def show(what: str, outcome: ExecutionResult) -> None:
    print(f"{outcome.status:<18}{outcome.side_effect_state:<13}{what} -> {answer(outcome)}")


def refunds(order_id: str, cents: int) -> ToolCall:
    return call("billing.refund", order_id=order_id, cents=cents)


# Each request, and what the model makes of it.
REQUESTS = {
    "Refund $5 on order 1042": refunds("1042", 500),
    "Book me a flight": call("no_match"),
    "Refund my last order": refunds("1043", 500),  # a guess, which the router will not act on
    "Refund $5 on order 2001": refunds("2001", 500),
    "Refund $250 on order 1043": refunds("1043", 25_000),
    "Refund -$5 on order 1042": refunds("1042", -500),
    "Refund $5 on order 1044": refunds(UNPAID, 500),
    "Refund $5 on order 1045": refunds(SLOW, 500),
}


def main() -> None:
    model = ScriptedModel(*REQUESTS.values())
    with tempfile.TemporaryDirectory() as folder, open_desk(model, Path(folder, "ops.db")) as desk:
        for ticket, request in enumerate(REQUESTS):
            show(request, desk.call(request, principal="ann", idempotency_key=f"t-{ticket}"))

        first = next(iter(REQUESTS))
        show("The first again", desk.call(first, principal="ann", idempotency_key="t-0"))

        hung_up = CancelToken()
        hung_up.cancel()
        show("A caller who hung up", desk.call(first, principal="ann", cancel=hung_up))

        for proposal in desk.pending():
            show("A manager approves", desk.approve(proposal.id, by="dana"))

        for operation in desk.unresolved():
            paid = operation.id in bank
            known = desk.reconcile(operation.id, state="completed" if paid else "not_started")
            order, state = known.arguments["order_id"], known.side_effect_state
            print(f"The bank says that the refund on {order} is {state}")

    print(f"Paid out {sum(bank.values())} cents in {len(bank)} refunds")


if __name__ == "__main__":
    main()
