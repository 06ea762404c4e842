"""An asyncio program in which one agent streams answers to several questions at once.

    python examples/asyncio_app.py --model openai:gpt-5
    python examples/asyncio_app.py --model openai_compatible:local --base-url URL

The key comes from the provider's usual environment variable.
"""

import argparse
import asyncio
import os
import sys

from surefoot import AgentError, AsyncAgent, ConsoleTracer, ModuleError, tool
from surefoot.errors import MaxTurnsError
from surefoot.providers import model_from_string

FORECASTS = {"paris": "18 C and sunny", "oslo": "4 C with sleet"}
QUESTIONS = ["What is the weather in Paris?", "What is the weather in Oslo?"]


@tool(effect="read")
async def get_weather(city: str) -> str:
    """Get the weather in a city."""
    await asyncio.sleep(0.05)  # where a real tool would call a weather service
    if city.lower() not in FORECASTS:
        raise ModuleError.not_found("City", city)  # the model reads this, and goes on
    return f"It is {FORECASTS[city.lower()]} in {city}."


async def answer(agent: AsyncAgent, question: str) -> None:
    try:
        async with agent.stream(question, max_turns=3) as stream:
            output = "".join([text async for text in stream.text()])  # or forward each piece
    except MaxTurnsError as stopped:
        # A small model may never stop calling tools: have it answer from what it has by now.
        result = await agent.run(question, history=stopped.run.messages, tool_choice="none")
        output = result.output
    print(question, output)


async def main() -> None:
    parser = argparse.ArgumentParser(description="Ask about the weather.")
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--model", default=os.getenv("SUREFOOT_MODEL", "openai:gpt-5"))
    parser.add_argument("--base-url", default=os.getenv("SUREFOOT_BASE_URL"))
    options = parser.parse_args()

    model = model_from_string(options.model, base_url=options.base_url)
    async with AsyncAgent(
        name="weather", model=model, tools=[get_weather], timeout=120, on_event=ConsoleTracer()
    ) as agent:
        await asyncio.gather(*(answer(agent, question) for question in options.questions))


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except AgentError as error:
        sys.exit(f"{error}\n\nretryable: {error.retryable}, effect: {error.side_effect_state}")
