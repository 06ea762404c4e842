import openai
from workloads import KEY

from contenders.by_hand import Conversation, request_fields


def take(conversation, reply, part):
    for choice in reply.choices:
        message = getattr(choice, part)
        call = message.tool_calls[0] if message.tool_calls else None
        conversation.take(message.content, call and call.id, call and call.function.arguments)


def build(url, workload, tools, history):
    kind = openai.AsyncOpenAI if workload.is_async else openai.OpenAI
    create = kind(base_url=url, api_key=KEY).chat.completions.create
    fields = request_fields(workload, tools)

    def run():
        conversation, answer = Conversation(workload, tools, history), None
        while answer is None:
            reply = create(messages=conversation.messages, **fields)
            if workload.deltas:
                for chunk in reply:
                    take(conversation, chunk, "delta")
            else:
                take(conversation, reply, "message")
            answer = conversation.answer()
        return answer

    async def run_async():
        conversation, answer = Conversation(workload, tools, history), None
        while answer is None:
            reply = await create(messages=conversation.messages, **fields)
            if workload.deltas:
                async for chunk in reply:
                    take(conversation, chunk, "delta")
            else:
                take(conversation, reply, "message")
            answer = conversation.answer()
        return answer

    return run_async if workload.is_async else run
