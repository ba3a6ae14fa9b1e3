"""A hand-written tool loop on the Anthropic client, traced by OpenLLMetry."""

from anthropic import AsyncAnthropic
from capture import main
from hand_loop import HOW, SCHEMA, loop, plain_span
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor
from vendors import INSTRUCTIONS, PROMPT, TOOLS, anthropic, script, serve

AnthropicInstrumentor().instrument()


async def review(run):
    tools = [{"name": n, "description": d, "input_schema": SCHEMA} for n, d in TOOLS.items()]
    messages = [{"role": "user", "content": PROMPT}]

    async def ask():
        reply = await client.messages.create(
            model="claude-haiku-4-5",
            max_tokens=1024,
            system=INSTRUCTIONS,
            tools=tools,
            messages=messages,
        )
        messages.append({"role": "assistant", "content": reply.content})
        return reply.content[0].text, [
            (b.id, b.name) for b in reply.content if b.type == "tool_use"
        ]

    def tell(results):
        blocks = [
            {"type": "tool_result", "tool_use_id": call_id, "content": text}
            | ({"is_error": True} if failed else {})
            for call_id, text, failed in results
        ]
        messages.append({"role": "user", "content": blocks})

    async with (
        serve(anthropic, script(run)) as url,
        AsyncAnthropic(base_url=url, api_key="unused", max_retries=0) as client,
    ):
        with plain_span():
            await loop(run, ask, tell)


main("anthropic_traceloop", review, ["anthropic", "opentelemetry-instrumentation-anthropic"], HOW)
