"""smolagents + OpenInference: a ToolCallingAgent with three managed agents."""

import asyncio
import os
from uuid import uuid4

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

from capture import BRANCHES, main
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import LogLevel, Model, ToolCallingAgent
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


async def review(run):
    turns = run.turns()
    agents = [agent(name, lambda name=name: asyncio.run(run.work(name))) for name in BRANCHES]
    parent = agent(
        "release_review", lambda: turns.pop(0) if turns else run.finish(), managed_agents=agents
    )
    await asyncio.to_thread(parent.run, "Review the release")


main(
    "smolagents_openinference",
    review,
    ["smolagents", "openinference-instrumentation-smolagents"],
    {
        "ok": "The model calls three managed agents in one step.",
        "skipped": "The model calls two managed agents.",
        "swallowed": "The managed agent raises; the SDK by default shows the model the error.",
        "retried": "As swallowed, and the model calls the managed agent again.",
        "parent_error": "The parent's last model call raises.",
        "concurrent": "Two run() calls in threads (asyncio.to_thread).",
    },
)
