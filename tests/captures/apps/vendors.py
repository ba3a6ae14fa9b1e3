"""A scripted model behind a loopback server, so that each vendor's real client can be used."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from uuid import uuid4

PROMPT = "Review release 2.4.0 of the api."
INSTRUCTIONS = "Run the checks that the release needs, then say whether it can ship."
TOOLS = {
    "tests": "Run a component's test suite.",
    "security_review": "Scan a component for vulnerabilities.",
    "docs": "Check a component's documentation.",
}
GIVING_UP = "I have no steps left, so I cannot give a verdict."


@dataclass
class Reply:
    calls: list[tuple[str, dict]] = field(default_factory=list)
    text: str | None = None
    cut: bool = False


def script(run, one_by_one=False):
    """The parent's model: a function from a request to its reply."""
    turns = run.turns()
    if run.kind == "hung":  # last, or a stack that runs tools in order would never reach docs
        turns = [["tests", "docs", "security_review"]]
    if one_by_one:
        turns = [[name] for turn in turns for name in turn]

    async def model(request):
        if turns:
            turn = turns.pop(0)
            # Two calls to one tool in a turn are about different things, as a real model's are.
            parts = ["worker" if name in turn[:i] else "api" for i, name in enumerate(turn)]
            return Reply([(n, {"component": p}) for n, p in zip(turn, parts, strict=True)])
        if run.kind == "cut_off":
            return Reply(text="Having read the three reports, I think that the", cut=True)
        return Reply(text=run.finish())

    return model


def specialist(run, name):
    """A sub-agent's model. If the branch raises, the sub-agent gets an HTTP 500."""

    async def model(request):
        return Reply(text=as_text(await run.work(name)))

    return model


def function(run, name):
    """A branch as a plain function, for the stacks that read a tool's name and signature."""

    async def tool(component: str):
        return await run.work(name)

    tool.__name__ = tool.__qualname__ = name
    tool.__doc__ = TOOLS[name]
    return tool


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def new_id(prefix):
    return prefix + uuid4().hex[:24]


def openai_chat(request, reply):
    message = {"role": "assistant", "content": reply.text, "refusal": None}
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": new_id("call_"),
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in reply.calls
        ]
    reason = "tool_calls" if reply.calls else "length" if reply.cut else "stop"
    return {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": "gpt-4.1-mini-2025-04-14",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": reason}],
        "usage": {"prompt_tokens": 120, "completion_tokens": 30, "total_tokens": 150},
    }


def openai_responses(request, reply):
    status = "incomplete" if reply.cut else "completed"
    output = [
        {
            "type": "function_call",
            "id": new_id("fc_"),
            "call_id": new_id("call_"),
            "name": name,
            "arguments": json.dumps(arguments),
            "status": status,
        }
        for name, arguments in reply.calls
    ]
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": new_id("msg_"), "role": "assistant"}
        output.append(message | {"status": status, "content": content})
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": "gpt-4.1-mini-2025-04-14",
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut else None,
        "instructions": request.get("instructions"),
        "previous_response_id": request.get("previous_response_id"),
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.get("tools", []),
        "usage": {
            "input_tokens": 120,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 30,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 150,
        },
    }


def anthropic(request, reply):
    calls = [
        {"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": arguments}
        for name, arguments in reply.calls
    ]
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": "claude-haiku-4-5-20251001",
        "content": [{"type": "text", "text": reply.text or "I will run the checks."}, *calls],
        "stop_reason": "tool_use" if calls else "max_tokens" if reply.cut else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 120, "output_tokens": 30},
    }


def gemini(request, reply):
    # Gemini 2.5 gives its calls no id, and says STOP after them too.
    calls = [{"functionCall": {"name": name, "args": args}} for name, args in reply.calls]
    content = {"role": "model", "parts": calls or [{"text": reply.text}]}
    reason = "MAX_TOKENS" if reply.cut else "STOP"
    usage = {"promptTokenCount": 120, "candidatesTokenCount": 30, "totalTokenCount": 150}
    return {
        "responseId": new_id(""),
        "modelVersion": "gemini-2.5-flash",
        "candidates": [{"index": 0, "content": content, "finishReason": reason}],
        "usageMetadata": usage,
    }


def failure(api, message):
    if api is anthropic:
        return {"type": "error", "error": {"type": "api_error", "message": message}}
    if api is gemini:
        return {"error": {"code": 500, "message": message, "status": "INTERNAL"}}
    return {"error": {"message": message, "type": "server_error", "param": None, "code": None}}


@asynccontextmanager
async def serve(api, model):
    """Yields the URL at which `model` answers in the format of `api`."""

    async def answer(reader, writer):
        headers = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        length = int(headers.partition("content-length:")[2].split()[0])
        request = json.loads(await reader.readexactly(length))
        try:
            status, body = HTTPStatus.OK, api(request, await model(request))
        except RuntimeError as error:
            status, body = HTTPStatus.INTERNAL_SERVER_ERROR, failure(api, str(error))
        text = json.dumps(body)
        writer.write(
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(text)}\r\nConnection: close\r\n\r\n{text}".encode()
        )
        await writer.drain()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


# What most stacks do alike. An app adds the rest.
HOW = {
    "ok": "The model calls three function tools in one turn.",
    "skipped": "The model calls two tools.",
    "swallowed": "The tool raises; the framework gives the error to the model, which answers.",
    "retried": "The tool raises; the framework gives the error to the model, which calls it again.",
    "error_as_data": "The tool returns a dict with an error key.",
    "siblings": "One turn calls the tool for two components; the first call raises.",
    "parent_error": "The last model call gets an HTTP 500, with the client's retries off.",
    "concurrent": "asyncio.gather of two runs.",
    "cut_off": "The last reply ends with the vendor's reason for a token limit; nothing raises.",
}
