"""No validation, retries, deadlines or threads. In a crowd, each run borrows its own client."""

import json

import httpx
from workloads import KEY

from contenders.by_hand import Conversation, request_fields


def take(conversation, data, part):
    for choice in data["choices"]:
        call = (choice[part].get("tool_calls") or [{"function": {}}])[0]
        text = choice[part].get("content")
        conversation.take(text, call.get("id"), call["function"].get("arguments"))


def take_line(conversation, line):
    if line.startswith("data: {"):
        take(conversation, json.loads(line[6:]), "delta")


def build(url, workload, tools, history):
    url += "/chat/completions"
    fields, idle = request_fields(workload, tools), []
    options = {"headers": {"authorization": f"Bearer {KEY}"}, "timeout": 600}
    options["verify"] = httpx.create_ssl_context() if workload.tls else False

    def run():
        conversation, answer = Conversation(workload, tools, history), None
        client = idle.pop() if idle else httpx.Client(**options)
        while answer is None:
            body = {**fields, "messages": conversation.messages}
            if workload.deltas:
                with client.stream("POST", url, json=body) as response:
                    for line in response.iter_lines():
                        take_line(conversation, line)
            else:
                take(conversation, client.post(url, json=body).json(), "message")
            answer = conversation.answer()
        idle.append(client)
        return answer

    async def run_async():
        conversation, answer = Conversation(workload, tools, history), None
        client = idle.pop() if idle else httpx.AsyncClient(**options)
        while answer is None:
            body = {**fields, "messages": conversation.messages}
            if workload.deltas:
                async with client.stream("POST", url, json=body) as response:
                    async for line in response.aiter_lines():
                        take_line(conversation, line)
            else:
                take(conversation, (await client.post(url, json=body)).json(), "message")
            answer = conversation.answer()
        idle.append(client)
        return answer

    return run_async if workload.is_async else run
