"""smolagents + OpenInference: a ToolCallingAgent with three managed agents."""

import asyncio
import os
from uuid import uuid4

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import scripted_openai
from capture import BRANCHES, TOOL_LOOP, main
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import LogLevel, Model, OpenAIModel, ToolCallingAgent, tool
from smolagents.models import ChatMessage, ChatMessageToolCall, ChatMessageToolCallFunction
from smolagents.monitoring import TokenUsage

SmolagentsInstrumentor().instrument()


class Scripted(Model):
    """`reply` returns text, or a list of managed agents to call."""

    def __init__(self, reply):
        super().__init__(model_id="scripted")
        self.reply = reply

    def generate(self, messages, **kwargs):
        reply = self.reply()
        if isinstance(reply, str):
            calls = [ChatMessageToolCallFunction(name="final_answer", arguments={"answer": reply})]
        else:
            calls = [
                ChatMessageToolCallFunction(name=name, arguments={"task": "go"}) for name in reply
            ]
        return ChatMessage(
            role="assistant",
            tool_calls=[
                ChatMessageToolCall(function=c, id=uuid4().hex, type="function") for c in calls
            ],
            token_usage=TokenUsage(1, 1),
        )


def agent(name, reply, **options):
    return ToolCallingAgent(
        tools=[],
        model=Scripted(reply),
        name=name,
        description="A reviewer.",
        verbosity_level=LogLevel.OFF,
        **options,
    )


def parent_with_openai_model(run, agents):
    """Scripted makes no model span and has no finish reason, so this uses the real class."""

    @tool
    def security_review(task: str) -> dict:
        """A reviewer.

        Args:
            task: What to review.
        """
        return asyncio.run(run.work("security_review"))

    plain = run.kind == "error_as_data"
    model = OpenAIModel("scripted", api_key="unused")
    model.client = scripted_openai.client(run, {"task": "go"}, answer_tool="final_answer")
    return ToolCallingAgent(
        tools=[security_review] if plain else [],
        managed_agents=[a for a in agents if not (plain and a.name == "security_review")],
        model=model,
        name="release_review",
        verbosity_level=LogLevel.OFF,
        max_steps=3,
        max_tool_threads=1 if run.kind == "siblings" else None,
    )


async def review(run):
    turns = run.turns()
    agents = [agent(name, lambda name=name: asyncio.run(run.work(name))) for name in BRANCHES]
    if run.kind in TOOL_LOOP:
        parent = parent_with_openai_model(run, agents)
    else:
        parent = agent(
            "release_review", lambda: turns.pop(0) if turns else run.finish(), managed_agents=agents
        )
    await asyncio.to_thread(parent.run, "Review the release")


main(
    "smolagents_openinference",
    review,
    ["smolagents", "openai", "openinference-instrumentation-smolagents"],
    {
        "ok": "The model calls three managed agents in one step.",
        "skipped": "The model calls two managed agents.",
        "swallowed": "The managed agent raises; the SDK by default shows the model the error.",
        "retried": "As swallowed, and the model calls the managed agent again.",
        "parent_error": "The parent's last model call raises.",
        "concurrent": "Two run() calls in threads (asyncio.to_thread).",
        "error_as_data": "OpenAIModel; security_review is a plain tool that returns the mapping.",
        "siblings": "OpenAIModel and max_tool_threads=1; the first call's managed agent raises.",
        "step_limit": (
            "OpenAIModel and max_steps=3; the SDK then forces a reply without tools, and run() "
            "returns it."
        ),
        "cut_off": (
            "OpenAIModel; the final_answer call is cut off with finish_reason='length'; run() "
            "returns the broken JSON as the answer."
        ),
    },
)
