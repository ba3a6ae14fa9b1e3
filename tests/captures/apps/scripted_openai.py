"""An OpenAI client with scripted replies, for a framework's real OpenAI model class.

In some frameworks only that class makes a model span or reads a finish reason. The transport is a
mock, so the client opens no socket.
"""

import json
from importlib import import_module
from uuid import uuid4

import openai

# openai 3 moved to httpx2, and CrewAI still needs openai 2.
httpx = import_module("httpx" if openai.__version__.startswith("2.") else "httpx2")


def completion(calls, text, reason):
    calls = [{"id": uuid4().hex, "type": "function", "function": call} for call in calls]
    message = {"role": "assistant", "content": text, "tool_calls": calls or None}
    return {
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }


def response(calls, text, reason):
    status = "incomplete" if reason == "length" else "completed"
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "content": [part]}
    output = [{"type": "function_call", "call_id": uuid4().hex, **call} for call in calls]
    return {
        "object": "response",
        "created_at": 0,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reason == "length" else None,
        "output": [item | {"status": status} for item in output or [message]],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def client(run, arguments, answer_tool=None, asynchronous=False):
    """Asks for the run's turns, then answers: in text, or by a call of `answer_tool`."""
    turns = run.turns()

    def handle(request):
        tools = json.loads(request.content).get("tools")
        calls, text = [], None
        reason = "length" if run.kind == "cut_off" else "stop"
        if tools and turns:
            calls = [{"name": name, "arguments": json.dumps(arguments)} for name in turns.pop(0)]
            reason = "tool_calls"
        elif tools and answer_tool:
            whole = json.dumps({"answer": run.finish()})
            cut = reason == "length"
            calls = [{"name": answer_tool, "arguments": whole.removesuffix('"}') if cut else whole}]
            reason = "length" if cut else "tool_calls"
        else:
            text = run.finish()
        shape = response if request.url.path.endswith("/responses") else completion
        body = {"id": uuid4().hex, "model": "scripted", **shape(calls, text, reason)}
        return httpx.Response(200, json=body)

    api, http = (
        (openai.AsyncOpenAI, httpx.AsyncClient) if asynchronous else (openai.OpenAI, httpx.Client)
    )
    return api(
        api_key="unused",
        base_url="http://model.invalid/v1",
        http_client=http(transport=httpx.MockTransport(handle)),
    )
