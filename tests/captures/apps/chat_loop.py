"""Shared by the hand-written loops on chat completions that call their tools as functions."""

import json
from types import SimpleNamespace

from hand_loop import SCHEMA, loop
from vendors import INSTRUCTIONS, TOOLS

FUNCTIONS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": SCHEMA}}
    for name, text in TOOLS.items()
]


async def chat(run, prompt, complete, tools):
    """`complete(messages)` returns the model's next message as a dict."""
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": prompt}]

    async def ask():
        message = await complete(messages)
        messages.append(message)
        calls = message.get("tool_calls") or []
        return message.get("content"), [(call["id"], call["function"]) for call in calls]

    def work(function):
        return tools[function["name"]](**json.loads(function["arguments"]))

    def tell(results):
        for call_id, text, failed in results:
            content = f"Error: {text}" if failed else text
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})

    # Given the run itself, the loop would call the branches and miss the tools' decorators.
    return await loop(SimpleNamespace(kind=run.kind, work=work), ask, tell)
