"""A hand-written tool loop on streamed chat completions, under Traceloop's decorators."""

import json
import os
from http import HTTPStatus

os.environ.update(TRACELOOP_TELEMETRY="false")

from capture import main
from chat_loop import FUNCTIONS, chat
from hand_loop import HOW
from loopback import serve
from openai import AsyncOpenAI
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from traceloop.sdk import Traceloop
from traceloop.sdk.decorators import tool, workflow
from vendors import PROMPT, TOOLS, failure, function, openai_chat, script

# Traceloop joins the harness's tracer provider, which already exports each span. Its own exporter
# is there only to replace the default one, which sends to Traceloop's service.
Traceloop.init(app_name="release-bot", exporter=InMemorySpanExporter(), telemetry_enabled=False)


def pieces(text):
    return [text[i : i + 8] for i in range(0, len(text), 8)]


def chunks(completion):
    """A completion as OpenAI streams it: text and arguments in pieces, and the usage last."""
    choice = completion["choices"][0]
    text, calls = choice["message"]["content"], choice["message"].get("tool_calls", [])
    deltas = [{"role": "assistant", "content": None if calls else "", "refusal": None}]
    deltas += [{"content": piece} for piece in pieces(text or "")]
    for index, call in enumerate(calls):
        parts = [call | {"function": call["function"] | {"arguments": ""}}]
        parts += [{"function": {"arguments": p}} for p in pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index} | part]} for part in parts]
    chunk = completion | {"object": "chat.completion.chunk", "usage": None}
    for delta in [*deltas, {}]:
        reason = None if delta else choice["finish_reason"]
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    yield chunk | {"choices": [], "usage": completion["usage"]}


def streaming(model):
    async def respond(request):
        try:
            completion = openai_chat(request, await model(request))
        except RuntimeError as error:
            body = json.dumps(failure(openai_chat, str(error)))
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"Content-Type": "application/json"}, body
        events = [*map(json.dumps, chunks(completion)), "[DONE]"]
        body = "".join(f"data: {event}\n\n" for event in events)
        return HTTPStatus.OK, {"Content-Type": "text/event-stream"}, body

    return respond


async def review(run):
    tools = {name: tool(name=name)(function(run, name)) for name in TOOLS}

    async def complete(messages):
        stream = await client.chat.completions.create(
            model="gpt-4.1-mini",
            tools=FUNCTIONS,
            messages=messages,
            stream=True,
            stream_options={"include_usage": True},
        )
        text, calls = "", {}
        async for chunk in stream:
            for choice in chunk.choices:
                text += choice.delta.content or ""
                for part in choice.delta.tool_calls or []:
                    if part.id:
                        called = {"name": part.function.name, "arguments": ""}
                        calls[part.index] = {"id": part.id, "type": "function", "function": called}
                    calls[part.index]["function"]["arguments"] += part.function.arguments or ""
        message = {"role": "assistant", "content": text or None}
        return message | ({"tool_calls": list(calls.values())} if calls else {})

    @workflow(name="release_review")
    async def release_review(prompt):
        return await chat(run, prompt, complete, tools)

    async with (
        serve(streaming(script(run))) as url,
        AsyncOpenAI(base_url=url, api_key="unused", max_retries=0) as client,
    ):
        await release_review(PROMPT)


main(
    "openai_traceloop",
    review,
    # traceloop-sdk imports httpx, which neither it nor openai installs.
    ["openai", "traceloop-sdk", "opentelemetry-instrumentation-openai", "httpx"],
    HOW,
)
