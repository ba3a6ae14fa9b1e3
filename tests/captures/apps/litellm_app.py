"""A hand-written tool loop on litellm.acompletion, traced by LiteLLM's "otel" callback."""

import asyncio
import os

# Before the import, which would download the table of model prices.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True")

import litellm
from capture import main
from chat_loop import FUNCTIONS, chat
from hand_loop import HOW, plain_span
from vendors import PROMPT, TOOLS, function, openai_chat, script, serve

litellm.callbacks = ["otel"]


async def review(run):
    async def complete(messages):
        reply = await litellm.acompletion(
            model="openai/gpt-4.1-mini",
            tools=FUNCTIONS,
            messages=messages,
            api_base=url,
            api_key="unused",
            max_retries=0,
        )
        return reply.choices[0].message.model_dump(exclude_none=True)

    async with serve(openai_chat, script(run)) as url:
        try:
            with plain_span():
                await chat(run, PROMPT, complete, {name: function(run, name) for name in TOOLS})
        finally:
            await asyncio.sleep(1)  # LiteLLM runs its callbacks in the background


main("litellm", review, ["litellm", "openai"], HOW)
