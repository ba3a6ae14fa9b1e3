"""LangChain's create_agent with function tools, traced by LangSmith's OpenTelemetry export."""

import os

from capture import main
from flushing import on_flush
from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_openai import ChatOpenAI
from vendors import HOW, INSTRUCTIONS, PROMPT, TOOLS, function, openai_chat, script, serve

# In this mode LangSmith uses the global tracer provider, and sends nothing to its own service.
os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
on_flush(wait_for_all_tracers)


def on_error(error, request):
    return f"`{request.tool_call['name']}` failed: {error}"


async def review(run):
    # By default a tool's error ends the run, so these three need LangChain's own opt-in.
    carries_on = run.kind in ("swallowed", "retried", "siblings")
    async with serve(openai_chat, script(run)) as url:
        agent = create_agent(
            ChatOpenAI(model="gpt-4.1-mini", base_url=url, api_key="unused", max_retries=0),
            tools=[function(run, name) for name in TOOLS],
            system_prompt=INSTRUCTIONS,
            middleware=[ToolErrorMiddleware(on_error)] if carries_on else [],
            name="release_review",
        )
        config = {"recursion_limit": 6} if run.kind == "step_limit" else {}
        await agent.ainvoke({"messages": [{"role": "user", "content": PROMPT}]}, config)


main(
    "langgraph_langsmith",
    review,
    ["langchain", "langsmith", "langgraph", "langchain-core", "langchain-openai"],
    HOW
    | {
        "swallowed": "The tool raises; ToolErrorMiddleware tells the model, which answers.",
        "retried": "The tool raises; ToolErrorMiddleware tells the model, which calls it again.",
        "siblings": HOW["siblings"] + " ToolErrorMiddleware tells the model.",
        "step_limit": "recursion_limit=6, which is 3 turns; ainvoke() raises.",
    },
)
