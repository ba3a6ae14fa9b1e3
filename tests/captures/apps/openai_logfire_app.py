"""A hand-written tool loop on OpenAI's chat completions, traced by Logfire."""

import json

import logfire
from capture import main, provider
from hand_loop import HOW, SCHEMA, loop
from openai import AsyncOpenAI
from vendors import INSTRUCTIONS, PROMPT, TOOLS, openai_chat, script, serve

logfire.configure(
    send_to_logfire=False,
    console=False,
    service_name="release-bot",
    resource_attributes=dict.fromkeys(["host.name", "host.id", "os.version"], "<removed>"),
    # Logfire makes a tracer provider of its own, so it has to be lent the harness's processors.
    additional_span_processors=[provider._active_span_processor],
)
logfire.instrument_openai()


async def review(run):
    tools = [
        {"type": "function", "function": {"name": n, "description": d, "parameters": SCHEMA}}
        for n, d in TOOLS.items()
    ]
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": PROMPT}]

    async def ask():
        reply = await client.chat.completions.create(
            model="gpt-4.1-mini", tools=tools, messages=messages
        )
        message = reply.choices[0].message
        messages.append(message)
        return message.content, [(call.id, call.function.name) for call in message.tool_calls or []]

    def tell(results):
        for call_id, text, failed in results:
            content = json.dumps({"error": text}) if failed else text
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})

    async with (
        serve(openai_chat, script(run)) as url,
        AsyncOpenAI(base_url=url, api_key="unused", max_retries=0) as client,
    ):
        with logfire.span("release_review"):
            await loop(run, ask, tell)


main("openai_logfire", review, ["openai", "logfire"], HOW)
