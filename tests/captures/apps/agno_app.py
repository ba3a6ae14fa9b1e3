"""Agno: an Agent with function tools, traced by OpenInference."""

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.run.base import RunStatus
from capture import main
from openinference.instrumentation.agno import AgnoInstrumentor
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
)

AgnoInstrumentor().instrument()


async def review(run):
    scripted = script(run)

    async def model(request):
        # Agno's limit refuses calls but does not end the loop: only the model can do that.
        if "Tool call limit reached" in request["messages"][-1]["content"]:
            return Reply(text=GIVING_UP)
        return await scripted(request)

    async with serve(openai_chat, model) as url:
        chat = OpenAIChat(id="gpt-4.1-mini", base_url=url, api_key="unused", max_retries=0)
        agent = Agent(
            name="release_review",
            model=chat,
            instructions=INSTRUCTIONS,
            tools=[function(run, name) for name in TOOLS],
            tool_call_limit=5 if run.kind == "step_limit" else None,
            telemetry=False,
        )
        async with chat.get_async_client():
            result = await agent.arun(PROMPT)
    if result.status == RunStatus.error:  # arun() returns a failed run and raises nothing
        raise RuntimeError(result.content)


main(
    "agno_openinference",
    review,
    ["agno", "openinference-instrumentation-agno", "openai"],
    HOW
    | {
        "parent_error": "The last model call gets an HTTP 500; arun() returns a failed run.",
        "step_limit": (
            "tool_call_limit=5, spent in 3 turns; Agno refuses the next call; the model gives up."
        ),
    },
)
