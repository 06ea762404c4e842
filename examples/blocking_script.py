"""A script that asks a tool-using agent one question, and traces the run.

    python examples/blocking_script.py --model openai:gpt-5
    python examples/blocking_script.py --model openai_compatible:local --base-url URL

The key comes from the provider's usual environment variable.
"""

import argparse
import os
import sys

from surefoot import Agent, AgentError, ConsoleTracer, ModuleError, tool
from surefoot.errors import MaxTurnsError
from surefoot.providers import model_from_string

FORECASTS = {"paris": "18 C and sunny", "oslo": "4 C with sleet"}


@tool(effect="read")
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    if city.lower() not in FORECASTS:
        raise ModuleError.not_found("City", city)  # the model reads this, and goes on
    return f"It is {FORECASTS[city.lower()]} in {city}."


def answer(agent: Agent, question: str) -> str:
    try:
        return agent.run(question, max_turns=3).output
    except MaxTurnsError as stopped:
        # A small model may never stop calling tools: have it answer from what it has by now.
        return agent.run(question, history=stopped.run.messages, tool_choice="none").output


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask about the weather.")
    parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
    parser.add_argument("--model", default=os.getenv("SUREFOOT_MODEL", "openai:gpt-5"))
    parser.add_argument("--base-url", default=os.getenv("SUREFOOT_BASE_URL"))
    options = parser.parse_args()

    try:
        model = model_from_string(options.model, base_url=options.base_url)
        with Agent(
            name="weather", model=model, tools=[get_weather], timeout=120, on_event=ConsoleTracer()
        ) as agent:
            print(answer(agent, options.question))
    except AgentError as error:
        sys.exit(f"{error}\n\nretryable: {error.retryable}, effect: {error.side_effect_state}")


if __name__ == "__main__":
    main()
