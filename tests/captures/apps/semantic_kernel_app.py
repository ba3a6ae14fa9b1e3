"""Semantic Kernel: a ChatCompletionAgent with a plugin of functions, or with agents as plugins."""

import os
from contextlib import AsyncExitStack

from capture import main
from openai import AsyncOpenAI
from vendors import (
    GIVING_UP,
    HOW,
    INSTRUCTIONS,
    PROMPT,
    TOOLS,
    Reply,
    function,
    openai_chat,
    script,
    serve,
    specialist,
)

os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"


async def review(run):
    # Imported late, because Semantic Kernel reads the variable above on import.
    from semantic_kernel.agents import ChatCompletionAgent
    from semantic_kernel.connectors.ai import FunctionChoiceBehavior
    from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
    from semantic_kernel.functions import KernelPlugin, kernel_function

    delegates = run.scenario.endswith("__sub_agents")
    scripted = script(run)

    async def model(request):
        if not request.get("tools"):  # at its limit, the kernel asks once more with no tools
            return Reply(text=GIVING_UP)
        reply = await scripted(request)
        # The model is offered each function as PLUGIN-FUNCTION.
        reply.calls = [
            (f"{name}-{name}", {"messages": "Check the api."})
            if delegates
            else (f"checks-{name}", arguments)
            for name, arguments in reply.calls
        ]
        return reply

    async with AsyncExitStack() as stack:

        async def agent(name, model, **options):
            url = await stack.enter_async_context(serve(openai_chat, model))
            client = AsyncOpenAI(base_url=url, api_key="unused", max_retries=0)
            await stack.enter_async_context(client)
            service = OpenAIChatCompletion(ai_model_id="gpt-4.1-mini", async_client=client)
            return ChatCompletionAgent(name=name, service=service, **options)

        if delegates:
            plugins = [await agent(n, specialist(run, n), description=d) for n, d in TOOLS.items()]
        else:
            functions = [kernel_function(function(run, name)) for name in TOOLS]
            plugins = [KernelPlugin(name="checks", functions=functions)]
        limit = 3 if run.kind == "step_limit" else 5
        parent = await agent(
            "release_review",
            model,
            instructions=INSTRUCTIONS,
            plugins=plugins,
            function_choice_behavior=FunctionChoiceBehavior.Auto(
                maximum_auto_invoke_attempts=limit
            ),
        )
        await parent.get_response(PROMPT)


main(
    "semantic_kernel",
    review,
    ["semantic-kernel", "openai"],
    HOW
    | {
        "step_limit": (
            "maximum_auto_invoke_attempts=3; asked once more with no tools, the model gives up."
        ),
        "ok__sub_agents": "Each plugin is an agent; the model calls all three in one turn.",
        "skipped__sub_agents": "The model calls two agents.",
        "swallowed__sub_agents": "The sub-agent's model call fails; the parent's model answers.",
        "retried__sub_agents": "The sub-agent's model call fails; the parent calls it again.",
    },
)
