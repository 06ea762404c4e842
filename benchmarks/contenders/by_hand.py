"""The least that a hand-written Chat Completions loop must do, whatever sends its requests."""

import json

from workloads import PROMPT


class Conversation:
    def __init__(self, workload, tools, history):
        self.workload, self.tool = workload, tools[0]
        self.messages = [{"role": role, "content": text} for role, text in history]
        self.messages.append({"role": "user", "content": PROMPT})
        self.pieces, self.call_id = [], None

    def take(self, text, call_id, arguments):
        """A whole reply, or one piece of it."""
        self.call_id = self.call_id or call_id
        self.pieces.append(text or arguments or "")

    def answer(self):
        """The answer, or `None` after running the tool that the reply called."""
        text, call_id = "".join(self.pieces), self.call_id
        self.pieces, self.call_id = [], None
        if call_id is None:
            return json.loads(text)["text"] if self.workload.typed else text
        function = {"name": "get_weather", "arguments": text}
        call = {"id": call_id, "type": "function", "function": function}
        self.messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": self.tool(**json.loads(text))},
        ]
        return None


def request_fields(workload, tools):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    described = [
        {"name": t.__name__, "description": t.__doc__, "parameters": schema} for t in tools
    ]
    specs = [{"type": "function", "function": each} for each in described]
    return {"model": "m", "tools": specs, "stream": bool(workload.deltas)}
