from agno.agent import Agent
from agno.models.message import Message
from agno.models.openai.like import OpenAILike
from workloads import KEY, PROMPT

from contenders.typed import Answer, text_of


def build(url, workload, tools, history):
    agent = Agent(
        model=OpenAILike(id="m", base_url=url, api_key=KEY),
        tools=tools,
        output_schema=Answer if workload.typed else None,
        telemetry=False,
    )
    earlier = [Message(role=role, content=text) for role, text in history]
    prompt = [*earlier, Message(role="user", content=PROMPT)] if history else PROMPT

    def run():
        if workload.deltas:
            return "".join(event.content or "" for event in agent.run(prompt, stream=True))
        return text_of(agent.run(prompt).content)

    async def run_async():
        if workload.deltas:
            return "".join([event.content or "" async for event in agent.arun(prompt, stream=True)])
        return text_of((await agent.arun(prompt)).content)

    return run_async if workload.is_async else run
