from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI
from workloads import KEY, PROMPT

from contenders.typed import Answer, text_of


def build(url, workload, tools, history):
    agent = create_agent(
        ChatOpenAI(model="m", base_url=url, api_key=KEY),
        tools,
        response_format=ProviderStrategy(Answer) if workload.typed else None,
    )
    earlier = convert_to_messages(history)
    config = {"recursion_limit": 2 * workload.turns + 10}

    def start():
        return {"messages": [*earlier, ("user", PROMPT)]}

    def final(state):
        return text_of(state.get("structured_response") or state["messages"][-1].content)

    def run():
        if not workload.deltas:
            return final(agent.invoke(start(), config))
        chunks = agent.stream(start(), config, stream_mode="messages")
        return "".join(chunk.content for chunk, _ in chunks if chunk.type != "tool")

    async def run_async():
        if not workload.deltas:
            return final(await agent.ainvoke(start(), config))
        chunks = agent.astream(start(), config, stream_mode="messages")
        return "".join([chunk.content async for chunk, _ in chunks if chunk.type != "tool"])

    return run_async if workload.is_async else run
