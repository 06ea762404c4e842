"""Seeded runs are stopped at every point, in every way, and resumed to their end.

A point is an event, either side of a store write, or either side of a tool's effect.
SUREFOOT_SEEDS=50 tries more runs.
"""

import itertools
import json
import os
import random
import time

import pytest
from bank import assert_valid_everywhere, outage, roles, store_is_down, told, watch_writes
from forked import Child, die

from support import Client, ask
from surefoot import Agent, AgentError, AsyncAgent, CancelToken, ToolCall, stores, tool
from surefoot.testing import ScriptedModel

WAYS = ["outage", "store", "cancel", "deadline", "kill"]
WRITES = ("pay", "async_pay", "refund", "lose")
DEADLINE = 0.06


class Trial:
    """One run, with a file for the world so that a killed process's effects are seen."""

    def __init__(self, seed, folder, durable):
        self.folder, self.durable = folder, durable
        folder.mkdir()
        self.world = folder / "world"
        self.world.touch()
        dice, numbers = random.Random(seed), itertools.count()
        kinds = [*WRITES, "look", "put"]
        dice.shuffle(kinds)
        calls = [(kind, next(numbers)) for kind in kinds]
        outer = [*calls[:4], ("clerk", None)]
        dice.shuffle(outer)
        split = dice.randint(1, 4)
        self.plans = {"Go": [outer[:split], outer[split:]], "Help": [calls[4:]]}
        self.child_kind, self.streamed = dice.choice([Agent, AsyncAgent]), seed % 2 == 1
        self.arm(None, None)

    def arm(self, way, at):
        self.way, self.at, self.points, self.fired = way, at, itertools.count(), False
        self.token = CancelToken()

    def point(self, kind="other"):
        if self.way in ("outage", "store") and kind != self.way:
            return  # only a model or a store can fail in these ways
        if next(self.points) != self.at:
            return
        self.fired = True
        {
            "outage": self.fail,
            "store": store_is_down,
            "cancel": self.token.cancel,
            "deadline": lambda: time.sleep(DEADLINE),
            "kill": die,
        }[self.way]()

    def fail(self):
        raise outage()

    def effects(self):
        return [tuple(json.loads(line)) for line in self.world.read_text().splitlines()]

    def act(self, name, n):
        self.point()
        with self.world.open("a") as file:
            file.write(json.dumps([name, n]) + "\n")
        self.point()
        return f"{name} {n}"

    def answer(self, request):
        """Follow the plan, then ask once more for every write that is in doubt."""
        self.point("outage")
        messages = request.messages
        plan, turn = self.plans[messages[0].text], roles(messages).count("a")
        asked = [each for message in messages for each in message.tool_calls]
        wanted = plan[turn] if turn < len(plan) else []
        if turn == len(plan):
            wanted = [
                (each.name, each.arguments["n"])
                for each, result in zip(asked, told(messages), strict=True)
                if each.name in WRITES and "'unknown'" in str(result)
            ]
        return [
            ToolCall(f"c{turn}_{at}", name, {"request": "Help"} if n is None else {"n": n})
            for at, (name, n) in enumerate(wanted)
        ] or "Done"

    def agent(self, client):
        def acting(name, **options):
            def act(n: int) -> str:
                return self.act(name, n)

            return tool(act, name=name, **options)

        async def async_pay(n: int) -> str:
            return self.act("async_pay", n)

        def lose(n: int) -> str:
            raise ConnectionResetError(self.act("lose", n))

        @tool(effect="read")
        def look(n: int) -> int:
            self.point()
            return n

        tools = [acting("pay"), acting("refund", needs_approval=True), async_pay, lose, look]
        tools.append(acting("put", effect="idempotent"))
        model = ScriptedModel(self.answer, repeat=True)
        clerk = self.child_kind(name="clerk", model=model, tools=tools).as_tool()
        store = stores.SQLiteStore(self.folder / "db") if self.durable else stores.MemoryStore()
        watch_writes(store, *[lambda changes: self.point("store")] * 2)
        options = {"store": store, "on_event": lambda event: self.point()}
        return client.agent(model=model, tools=[*tools, clerk], **options)

    def go(self, agent):
        """Start or resume, approving everything, until the run ends or the fault stops it."""
        while True:
            options = {"cancel": self.token, "timeout": DEADLINE if self.way == "deadline" else 30}
            try:
                for proposal in agent.pending():
                    agent.approve(proposal.id, by="dana")
                if agent.read_session("s"):
                    return agent.resume("r", **options)
                return ask(agent, self.streamed, "Go", run_id="r", session_id="s", **options)
            except AgentError as error:
                if error.run_id:
                    self.check_report(error)
                if error.code != "approval_required":
                    return error

    def check_report(self, report):
        done = self.effects()
        if report.side_effect_state == "not_started":
            assert not done, report
        if report.side_effect_state == "completed":
            assert done, report
            assert "lose" not in dict(done), report
        if isinstance(report, AgentError) and report.retryable:
            assert not dict(done).keys() & WRITES, report

    def check_end(self, agent):
        """Returns the history."""
        operations = agent.store.operations(limit=None)
        writes = [each for each in self.effects() if each[0] in WRITES]
        assert len(writes) == len(set(writes))
        states = {}
        for each in operations:
            if each.tool_id in WRITES:
                call = (each.tool_id, each.arguments["n"])
                states.setdefault(call, set()).add(each.side_effect_state)
        for call, seen in states.items():
            assert "unknown" in seen or (call in writes) == ("completed" in seen), (call, seen)
        assert states.keys() >= set(writes)
        history = agent.read_session("s")
        assert (roles(history).count("u"), history[-1].text) == (1, "Done")
        return history


def is_over(agent):
    history = agent.read_session("s")
    return bool(history) and history[-1].text == "Done"


@pytest.mark.parametrize("seed", range(int(os.environ.get("SUREFOOT_SEEDS", "1"))))
@pytest.mark.parametrize("way", WAYS)
def test_a_run_stopped_at_any_point_goes_on_and_tells_the_truth(client, tmp_path, way, seed):
    seed, histories = 2 * seed + client.is_async, {}
    dice = random.Random(seed)
    # Waiting out deadlines is slow, and each seed takes other points.
    for at in itertools.count(seed % 5, 5) if way == "deadline" else itertools.count():
        trial = Trial(seed, tmp_path / str(at), way in ("kill", "store") or dice.random() < 0.3)
        trial.arm(way, at)
        if way == "kill":
            child = Child(lambda trial=trial: bool(trial.go(trial.agent(Client(client.kind)))))
            child.process.join()
            trial.fired = child.process.exitcode != 0
            child.wait_for_death() if trial.fired else child.result()
        agent = trial.agent(client)
        outcome = None if way == "kill" else trial.go(agent)
        was_stopped = trial.fired
        for again in (dice.choice(WAYS[:3]), None):
            if outcome is None or isinstance(outcome, AgentError):
                trial.arm(again if trial.durable or again != "store" else None, dice.randrange(20))
                trial.at = trial.at if trial.way else None
                outcome = trial.go(agent)
        trial.arm(None, None)
        if isinstance(outcome, AgentError):  # it had ended, just before the kill
            assert (outcome.code, way, is_over(agent)) == ("conflict", "kill", True), outcome
        else:
            trial.check_report(outcome)
        agent.close()
        history = trial.check_end(agent)
        histories[roles(history), *(each.is_error for each in history)] = history
        if not was_stopped and at > 4:
            break
    assert_valid_everywhere(*histories.values())
