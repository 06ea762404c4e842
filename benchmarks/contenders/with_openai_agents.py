from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI
from workloads import KEY, PROMPT

from contenders.typed import Answer, text_of


def build(url, workload, tools, history):
    if not workload.is_async and (workload.deltas or workload.at_once > 1):
        return None  # it has no blocking stream, and its client is bound to one thread's loop
    agent = Agent(
        name="agent",
        model=OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key=KEY)),
        tools=[function_tool(each) for each in tools],
        output_type=Answer if workload.typed else None,
    )
    messages = [{"role": role, "content": text} for role, text in (*history, ("user", PROMPT))]
    arguments = (agent, messages if history else PROMPT)
    limit = workload.turns + 2

    def run():
        return text_of(Runner.run_sync(*arguments, max_turns=limit).final_output)

    async def run_async():
        if not workload.deltas:
            return text_of((await Runner.run(*arguments, max_turns=limit)).final_output)
        events = Runner.run_streamed(*arguments, max_turns=limit).stream_events()
        raw = (event.data async for event in events if event.type == "raw_response_event")
        return "".join([e.delta async for e in raw if e.type == "response.output_text.delta"])

    return run_async if workload.is_async else run
