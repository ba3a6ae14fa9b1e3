"""A hand-written tool loop on OpenAI's Responses API, traced by OpenInference."""

from capture import main
from hand_loop import HOW, SCHEMA, loop, plain_span
from openai import AsyncOpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from vendors import INSTRUCTIONS, PROMPT, TOOLS, openai_responses, script, serve

OpenAIInstrumentor().instrument()


async def review(run):
    tools = [
        {"type": "function", "name": n, "description": d, "parameters": SCHEMA, "strict": True}
        for n, d in TOOLS.items()
    ]
    items = [{"role": "user", "content": PROMPT}]
    chained = run.scenario.endswith("__chained")
    previous = {}

    async def ask():
        reply = await client.responses.create(
            model="gpt-4.1-mini", instructions=INSTRUCTIONS, tools=tools, input=items, **previous
        )
        if chained:  # the server keeps the history
            previous["previous_response_id"] = reply.id
            items.clear()
        else:
            items.extend(reply.output)
        calls = [(item.call_id, item.name) for item in reply.output if item.type == "function_call"]
        return reply.output_text, calls

    def tell(results):
        for call_id, text, failed in results:
            output = f"Error: {text}" if failed else text
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})

    async with (
        serve(openai_responses, script(run)) as url,
        AsyncOpenAI(base_url=url, api_key="unused", max_retries=0) as client,
    ):
        with plain_span():
            await loop(run, ask, tell)


main(
    "openai_openinference",
    review,
    ["openai", "openinference-instrumentation-openai"],
    HOW
    | {
        "ok__chained": "As ok, but the loop sends previous_response_id in place of the history.",
        "retried__chained": "As retried, with previous_response_id.",
    },
)
