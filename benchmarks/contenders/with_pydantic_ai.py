from pydantic_ai import Agent, NativeOutput, UsageLimits
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from workloads import KEY, PROMPT

from contenders.typed import Answer, text_of


def build(url, workload, tools, history):
    if not workload.is_async and workload.at_once > 1:
        return None  # its client is bound to one thread's loop
    agent = Agent(
        OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key=KEY)),
        tools=tools,
        output_type=NativeOutput(Answer) if workload.typed else str,
    )
    earlier = [
        ModelRequest([UserPromptPart(text)]) if role == "user" else ModelResponse([TextPart(text)])
        for role, text in history
    ]
    options = {"message_history": earlier, "usage_limits": UsageLimits(request_limit=None)}

    def run():
        if not workload.deltas:
            return text_of(agent.run_sync(PROMPT, **options).output)
        stream = agent.run_stream_sync(PROMPT, **options)
        return "".join(stream.stream_text(delta=True, debounce_by=None))

    async def run_async():
        if not workload.deltas:
            return text_of((await agent.run(PROMPT, **options)).output)
        async with agent.run_stream(PROMPT, **options) as stream:
            return "".join([p async for p in stream.stream_text(delta=True, debounce_by=None)])

    return run_async if workload.is_async else run
