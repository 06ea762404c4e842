"""A host that stops its calls at random, does as each error advises, and checks what it is told."""

import asyncio
import inspect
import threading
from contextlib import AsyncExitStack

from chaos_world import PATIENCE

from surefoot import AgentError, CancelToken

MOST_LEGS = 4


async def settled(value):
    """What either kind of client gave."""
    return await value if inspect.isawaitable(value) else value


class Host:
    """Sees one case through. Under a blocking client its coroutines never suspend."""

    def __init__(self, case, client, models, report):
        self.case, self.client, self.report = case, client, report
        self.options = {
            "fallbacks": [models[case.fallback]] * case.dice.randrange(2),
            "max_retries": case.dice.randrange(3),
            "retry_delay": 0.002,
            "model_timeout": PATIENCE,
            "tool_timeout": PATIENCE,
        }
        if not case.routed:
            self.options["model"] = models[case.dialect]
        self.untouched_until = -1
        """The last leg after which the client said that nothing had started."""
        self.doubted = False

    async def play(self):
        await (self._route() if self.case.routed else self._converse())

    async def _converse(self):
        case, run_id, step = self.case, None, "run"
        for leg in range(MOST_LEGS):
            run_id = f"{case.name}{leg}" if step == "run" else run_id
            ending = await self._leg(leg, self._ask, step, run_id)
            if ending is None:
                step = "resume"
            elif not isinstance(ending, AgentError):
                if ending.output != case.answer:
                    self.report.fault("cut answer", case, ending.output)
                return self._heard(leg, "answered", ending.side_effect_state, False)
            else:
                self._heard(leg, ending.code, ending.side_effect_state, ending.retryable)
                for proposal in getattr(ending, "proposals", ()):
                    await settled(self.client.approve(proposal.id, by="dana"))
                if not (ending.retryable or ending.resumable):
                    return None
                again = ending.retryable and (not ending.resumable or case.dice.random() < 0.5)
                step = "run" if again else "resume"
        return None

    async def _ask(self, step, run_id, **options):
        case, agent = self.case, self.client
        subject = run_id
        if step == "run":
            subject, options["run_id"] = f"Do {case.name}", run_id
        if case.mode == "run":
            return await settled(getattr(agent, step)(subject, **options))
        start = agent.stream if step == "run" else agent.resume_stream
        stream = start(subject, restart=case.mode == "restart", **options)
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context if case.is_async else stack.enter_context
            await settled(enter(stream))
            await self._read(stream, anext if case.is_async else next)
        return await settled(stream.result)

    async def _read(self, stream, advance):
        case, text = self.case, ""
        early = [0, case.dice.randrange(30), case.dice.randrange(30)]
        for _ in range(case.dice.choice([*early, *[10_000] * 9])):
            if (event := await settled(advance(stream, None))) is None:
                return
            if event.type == "text.delta":
                text += event.text
            elif event.type in ("text.discard", "model.response"):
                wholes = map(case.text_of, range(len(case.turns) + 1))
                if event.type == "model.response" and text not in wholes:
                    self.report.fault("cut answer", case, f"streamed {text!r}")
                text = ""

    async def _route(self):
        """Whatever comes of it, the request is sent again under its key."""
        proposal = None
        for leg in range(3):
            if outcome := await self._leg(leg, self._send, proposal):
                word = outcome.code or outcome.status
                self._heard(leg, word, outcome.side_effect_state, outcome.retryable)
            proposal = getattr(outcome, "proposal", None)

    async def _send(self, proposal, **options):
        case, router = self.case, self.client
        if proposal is not None:
            return await settled(router.approve(proposal.id, by="dana", **options))
        options["idempotency_key"] = case.name
        if case.mode == "call":
            return await settled(router.call(f"Handle an entry of {case.name}", **options))
        ((name, entry),) = case.turns[0]
        return await settled(router.execute(name, {"entry": entry}, **options))

    async def _leg(self, leg, work, *args):
        """How one call ended: its value, an agent's error, or `None` for a cancelled task."""
        dice, timer = self.case.dice, None
        options = {**self.options, "deps": (self.case, leg)}
        stop = dice.choice(["token", "deadline", "task", *[None] * 6])
        after = 1e-4 + 0.1 * dice.random() ** 3
        if stop == "deadline":
            options["timeout"] = after
        elif stop == "token":
            options["cancel"] = CancelToken()
            timer = threading.Timer(after, options["cancel"].cancel)
            timer.start()
        running = work(*args, **options)
        if stop == "task" and self.case.is_async:
            running = asyncio.create_task(running)
            timer = running.get_loop().call_later(after, running.cancel)
        try:
            return await running
        except AgentError as error:
            if self.case.routed:  # a router returns its failures
                raise
            return error
        except asyncio.CancelledError:
            if stop != "task":
                raise
            self.report.endings["task cancelled"] += 1
            return None
        finally:
            if timer is not None:
                timer.cancel()

    def _heard(self, leg, word, state, retryable):
        case, report = self.case, self.report
        report.endings[str(word)] += 1
        report.states[state] += 1
        if word == "internal_error":
            report.fault("foreign exception", case, "it came as internal_error")
        if case.routed and case.turns[0][0][0].startswith("look"):
            return  # a router gives a read's state too
        if state == "not_started" or retryable:
            self.untouched_until = leg
        if state == "completed" and not (case.writes and all(w.certain for w in case.writes)):
            report.fault("untrue state", case, f"{word}, completed: {case.writes}")
        self.doubted |= state == "unknown" and leg == 0

    def audit(self):
        """Call it once every handler has ended, so that a late start counts too."""
        case, entries = self.case, [write.entry for write in self.case.writes]
        if len(set(entries)) < len(entries):
            self.report.fault("write ran twice", case, case.writes)
        if "cut" in entries:
            self.report.fault("cut answer", case, "a call of a cut reply ran")
        if any(write.leg <= self.untouched_until for write in case.writes):
            said = f"not_started or retryable in leg {self.untouched_until}"
            self.report.fault("untrue state", case, f"{said}: {case.writes}")
        if self.doubted and not entries:
            self.report.fault("untrue state", case, "unknown, though no write started")
