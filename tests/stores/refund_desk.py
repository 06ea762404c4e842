"""A refund tool whose effects any process can count, and stores that fail on cue."""

import json
from pathlib import Path

from surefoot import Allow, RequireApproval, Toolset, tool


class Desk:
    """Each refund that takes effect is one line in a file."""

    def __init__(self, folder):
        self.book = Path(folder) / "refunds"
        self.book.touch()
        self.after_paying = lambda: None
        self.receipt = "refunded {}".format

    def paid(self, order):
        return self.book.read_text().split().count(order)

    def router(self, client, store):
        @tool
        def refund(order: str) -> str:
            """Refund an order."""
            with self.book.open("a") as book:
                book.write(f"{order}\n")
            self.after_paying()
            return self.receipt(order)

        def policy(action):
            large = action.arguments["order"].startswith("large")
            return RequireApproval("a large refund") if large else Allow()

        return client.router(tools=[Toolset("billing", [refund])], policy=policy, store=store)


def refund(router, order):
    return router.execute("billing.refund", {"order": order}, idempotency_key=order)


MOMENTS = ["before_intent", "after_intent", "in_tool", "before_outcome", "after_outcome"]
_STEPS = {"claimed": "claim", "running": "intent", "executed": "outcome"}


def sabotaged(location, desk, moment, strike):
    """A store on which `strike()` is called once, at that moment of the next call.

    Before all `MOMENTS`, `execute` takes its key, between `before_claim` and `after_claim`.
    """
    strikes = {moment: strike}

    def reach(now):
        strikes.pop(now, lambda: None)()

    class Sabotaged(location.store_class):
        def write(self, *changes):
            step = _STEPS.get(json.loads(changes[0].row.body).get("status", "claimed"))
            reach(f"before_{step}")
            written = super().write(*changes)
            reach(f"after_{step}")
            return written

    desk.after_paying = lambda: reach("in_tool")
    return location.open(Sabotaged)
