"""The `surefoot` command: `demo`, `run` and `explain`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from difflib import get_close_matches

from surefoot import Agent, ConsoleTracer, tool
from surefoot.errors import AgentError, ErrorCode, NotFoundError
from surefoot.errors.base import class_for
from surefoot.messages import Usage
from surefoot.providers import model_from_string
from surefoot.tracing.console import show

_FAILED, _INTERRUPTED, _READER_LEFT = 1, 130, 141  # as shells report SIGINT and SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = vars(_parser().parse_args(arguments))
    try:
        options.pop("command")(**options)
    except AgentError as error:
        show(f"{error.code}: {error}\n", sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _READER_LEFT
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="surefoot", description="Try Surefoot from a terminal.")
    commands = parser.add_subparsers(title="commands", required=True)

    demo = commands.add_parser("demo", help="trace a run through faults; needs no key")
    demo.set_defaults(command=_demo)

    run = commands.add_parser("run", help="stream a model's answer to a prompt")
    run.add_argument("prompt")
    run.add_argument("--model", required=True, metavar="PROVIDER:ID", help="such as openai:gpt-5")
    run.add_argument("--base-url", metavar="URL", help="in place of the provider's own address")
    run.add_argument("--trace", action="store_true", help="show retries on standard error")
    run.set_defaults(command=_run)

    explain = commands.add_parser("explain", help="print an entry of the error catalogue")
    explain.add_argument("error", metavar="CODE_OR_NUMBER", help="such as overloaded, or 4001")
    explain.set_defaults(command=_explain)
    return parser


def _demo() -> None:
    from surefoot.testing import ScriptedServer, call, http_error, reply

    @tool(effect="read")
    def get_weather(city: str) -> str:
        """Today's weather in a city."""
        return f"18°C and sunny in {city}"

    os.environ["no_proxy"] = "127.0.0.1"  # a proxy could not reach these servers
    no_credit = http_error(429, "You exceeded your current quota", code="insufficient_quota")
    first = reply(calls=call("get_weather", city="Paris"), usage=Usage(430, 24))
    second = reply("It is 18°C and sunny in Paris.", usage=Usage(520, 47))
    with (
        ScriptedServer(http_error(529), no_credit, no_credit) as primary,
        ScriptedServer(first, second) as backup,
        Agent(
            name="demo",
            model=primary.model(model_id="primary-model"),
            fallbacks=[backup.model("anthropic", model_id="backup-model")],
            tools=[get_weather],
        ) as agent,
    ):
        show(
            "No key is needed: this is the real client, talking to a scripted server on this\n"
            "machine for each model. The primary is overloaded, then out of credit.\n\n",
            sys.stdout,
        )
        result = agent.run("What is the weather in Paris?", on_event=ConsoleTracer())
    show(f"\n{result.output}\n", sys.stdout)


def _run(prompt: str, model: str, base_url: str | None, trace: bool) -> None:
    tracers = [ConsoleTracer(sys.stderr)] if trace else []
    last = "\n"
    with Agent(model=model_from_string(model, base_url=base_url), on_event=tracers) as agent:
        try:
            with agent.stream(prompt) as stream:
                for last in stream.text():
                    show(last, sys.stdout)
        finally:
            if not last.endswith("\n"):
                show("\n", sys.stdout)


def _explain(error: str) -> None:
    kinds = {code: kind for code in ErrorCode if (kind := class_for(code))}
    codes = {
        name.lower(): code
        for code, kind in kinds.items()
        for name in (code.value, str(code.number), code.name, kind.__name__)
    }
    wanted = error.strip().lower()
    if wanted not in codes:
        nearest = get_close_matches(wanted, [code.value for code in kinds], n=1)
        hint = f'Did you mean "{nearest[0]}"?' if nearest else "Give an error's code or number."
        raise NotFoundError(resource="Error", identifier=error, hint=hint)
    code = codes[wanted]
    kind = kinds[code]
    rows = [
        ("Class", f"{kind.__name__}({kind.__bases__[0].__name__})"),
        ("Member", f"ErrorCode.{code.name}"),
        ("Retryable", "yes" if kind.retryable else "no"),
        ("Effect", f"{kind.side_effect_state}, when a tool raises it"),
        ("Fields", ", ".join(kind._field_names)),
        *(("Message", text.replace("\n", " ")) for text in kind._message_templates),
        *(("Hint", text) for text in kind._hint_templates),
    ]
    table = "".join(f"  {name:<11}{value}\n" for name, value in rows if value)
    show(f"{code.number} {code}\n{kind.summary}\n\n{table}", sys.stdout)
