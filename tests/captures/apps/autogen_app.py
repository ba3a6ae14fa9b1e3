"""AutoGen AgentChat: an AssistantAgent with function tools, or with sub-agents as tools."""

from contextlib import AsyncExitStack

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.tools import AgentTool
from autogen_ext.models.openai import OpenAIChatCompletionClient
from capture import main
from vendors import (
    HOW,
    INSTRUCTIONS,
    PROMPT,
    TOOLS,
    function,
    openai_chat,
    script,
    serve,
    specialist,
)


async def review(run):
    delegates = run.scenario.endswith("__sub_agents")
    async with AsyncExitStack() as stack:

        async def client(model, **options):
            url = await stack.enter_async_context(serve(openai_chat, model))
            made = OpenAIChatCompletionClient(
                model="gpt-4.1-mini", base_url=url, api_key="unused", max_retries=0, **options
            )
            stack.push_async_callback(made.close)
            return made

        async def sub_agent(name):
            model = await client(specialist(run, name))
            return AgentTool(AssistantAgent(name, model, description=TOOLS[name]))

        async def delegating(request):
            reply = await one_by_one(request)
            reply.calls = [(name, {"task": "Check the api."}) for name, _ in reply.calls]
            return reply

        if delegates:  # AgentTool must not be used with parallel tool calls
            one_by_one = script(run, one_by_one=True)
            model = await client(delegating, parallel_tool_calls=False)
            tools = [await sub_agent(name) for name in TOOLS]
        else:
            model = await client(script(run))
            tools = [function(run, name) for name in TOOLS]
        agent = AssistantAgent(
            "release_review",
            model,
            tools=tools,
            system_message=INSTRUCTIONS,
            max_tool_iterations=3 if run.kind == "step_limit" else 10,
        )
        await agent.run(task=PROMPT)


main(
    "autogen",
    review,
    ["autogen-agentchat", "autogen-ext", "openai"],
    HOW
    | {
        "step_limit": "max_tool_iterations=3; run() returns a summary of the last tool calls.",
        "ok__sub_agents": "Each tool is an AgentTool; the model calls one in each turn.",
        "skipped__sub_agents": "The model calls two AgentTools.",
        "swallowed__sub_agents": "The sub-agent's model call fails; the parent's model answers.",
        "retried__sub_agents": "The sub-agent's model call fails; the parent calls it again.",
    },
)
