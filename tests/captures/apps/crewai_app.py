"""CrewAI + OpenInference: a Crew with three asynchronous tasks and a last task that decides.

In the TOOL_LOOP scenarios the Crew has only that last task, and the branches are its tools.
"""

import asyncio
import os
from typing import Any

os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_TESTING="true",  # stops the trace collection of a first run
    ANONYMIZED_TELEMETRY="False",  # chromadb
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)

import scripted_openai
from capture import BRANCHES, TOOL_LOOP, main
from crewai import LLM, Agent, BaseLLM, Crew, Task
from crewai.tools import tool
from openinference.instrumentation.crewai import CrewAIInstrumentor

CrewAIInstrumentor().instrument()


class Scripted(BaseLLM):
    """`reply` returns text, or a list of tool calls."""

    reply: Any = None

    def call(self, messages, *args, **kwargs):
        return self.reply()

    def supports_function_calling(self):
        return True


def answer(text):
    return f"Thought: I know the answer.\nFinal Answer: {text}"


def task(name, role, reply, tools=(), retries=0, **options):
    agent = Agent(
        role=role,
        goal="Review.",
        backstory="A reviewer.",
        tools=list(tools),
        llm=Scripted(model="scripted", reply=reply),
        max_retry_limit=retries,
    )
    return Task(
        name=name,
        description="Review the release.",
        expected_output="A verdict.",
        agent=agent,
        **options,
    )


def branch(run, name):
    def work():
        return asyncio.run(run.work(name))

    if (run.kind, name) != ("swallowed", "security_review"):
        return task(name, name, lambda: answer(work()), retries=2, async_execution=True)

    # A task that raises fails the whole Crew. What a Crew does swallow is the error of a tool.
    @tool("scan")
    def scan() -> str:
        """Scan the release."""
        return work()

    turns = [[{"id": "call-1", "function": {"name": "scan", "arguments": "{}"}}], "could not scan"]
    return task(name, name, lambda: turns.pop(0), tools=[scan], async_execution=True)


def task_with_tools(run):
    def branch_tool(name):
        # CrewAI runs the calls of a turn in order if a tool has a usage limit.
        @tool(name, max_usage_count=10 if run.kind == "siblings" else None)
        def work() -> str | dict:
            """A reviewer."""
            return asyncio.run(run.work(name))

        return work

    # The real OpenAI class, since Scripted has no finish reason.
    llm = LLM(model="openai/gpt-4o-mini", api_key="unused", base_url="http://model.invalid/v1")
    llm._client = scripted_openai.client(run, {})
    agent = Agent(
        role="release_manager",
        goal="Review.",
        backstory="A reviewer.",
        tools=[branch_tool(name) for name in BRANCHES],
        llm=llm,
        max_iter=3,
    )
    return Task(
        name="decide", description="Review the release.", expected_output="A verdict.", agent=agent
    )


async def review(run):
    if run.kind in TOOL_LOOP:
        tasks = [task_with_tools(run)]
    else:
        tasks = [branch(run, name) for name in run.planned]
        tasks.append(
            task("decide", "release_manager", lambda: answer(run.finish()), context=list(tasks))
        )
    crew = Crew(name="release_review", agents=[t.agent for t in tasks], tasks=tasks, tracing=False)
    await asyncio.sleep(0)  # building is slow: let a concurrent run build too, so that they overlap
    await crew.kickoff_async()


main(
    "crewai_openinference",
    review,
    ["crewai", "openinference-instrumentation-crewai"],
    {
        "ok": (
            "Three tasks with async_execution, "
            "then a task `decide`. Task name and agent role are the same."
        ),
        "skipped": "The Crew is built without the security_review task.",
        "swallowed": (
            "The agent's tool `scan` raises; "
            "the SDK gives the model the error, and the task ends well."
        ),
        "retried": "The agent's model raises once; the SDK retries the agent (max_retry_limit).",
        "parent_error": "The model of the last task, `decide`, raises.",
        "concurrent": "asyncio.gather of two kickoff_async() calls.",
        "error_as_data": "One agent with three tools; security_review returns the mapping.",
        "siblings": (
            "One agent with three tools, which max_usage_count makes run in order; the first call "
            "raises."
        ),
        "step_limit": (
            "One agent with three tools and max_iter=3; the SDK then forces a reply without tools,"
            " and the Crew returns it."
        ),
        "cut_off": (
            "One agent with three tools; the last reply has finish_reason='length'; the Crew "
            "returns its text."
        ),
    },
)
