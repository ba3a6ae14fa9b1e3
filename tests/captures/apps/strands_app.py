"""Strands: the parent agent has three agents as tools; variants use a Graph."""

import json
from uuid import uuid4

from capture import BRANCHES, main, within_limit
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.models import Model
from strands.multiagent import GraphBuilder
from strands.tools.executors import SequentialToolExecutor


class Scripted(Model):
    """`reply` returns text, or a list of tools to call."""

    def __init__(self, reply, ending):
        self.reply, self.ending, self.config = reply, ending, {"model_id": "scripted"}

    def get_config(self):
        return self.config

    update_config = structured_output = None

    async def stream(self, *args, **kwargs):
        reply = await self.reply()
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(reply, str):
            yield {"contentBlockDelta": {"delta": {"text": reply}}}
            yield {"contentBlockStop": {}}
        else:
            for name in reply:
                yield {
                    "contentBlockStart": {
                        "start": {"toolUse": {"name": name, "toolUseId": uuid4().hex}}
                    }
                }
                yield {
                    "contentBlockDelta": {
                        "delta": {"toolUse": {"input": json.dumps({"input": "go"})}}
                    }
                }
                yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": self.ending if isinstance(reply, str) else "tool_use"}}


def agent(name, reply, ending="end_turn", **options):
    return Agent(name=name, model=Scripted(reply, ending), callback_handler=None, **options)


async def review_graph(run, agents):
    async def plan():
        return "go"

    builder = GraphBuilder()
    builder.set_graph_id("release_review")
    builder.set_max_node_executions(10)
    builder.add_node(agent("plan", plan), "plan")
    for name in BRANCHES:
        builder.add_node(agents[name], name)
        builder.add_edge("plan", name, condition=lambda state, name=name: name in run.planned)
    await builder.build().invoke_async("Review the release")


async def review(run):
    agents = {name: agent(name, lambda name=name: run.work(name)) for name in BRANCHES}
    if run.scenario.endswith("__graph"):
        await review_graph(run, agents)
        return
    turns = run.turns()

    async def reply():
        return turns.pop(0) if turns else run.finish()

    def gate(event):
        if event.tool_use["name"] == "security_review" and event.interrupt("approval") != "paused":
            event.cancel_tool = "refused"

    async def security_review(input: str) -> str:
        return await within_limit(agents["security_review"].invoke_async(input))

    @tool(name="security_review")
    async def plain(input: str) -> dict:
        return await run.work("security_review")

    # Right after a failure, an as_tool() agent refuses the next call as "already processing".
    @tool(name="security_review")
    async def fresh(input: str) -> str:
        sub_agent = agent("security_review", lambda: run.work("security_review"))
        return str(await sub_agent.invoke_async(input))

    tools = {name: agents[name].as_tool() for name in BRANCHES}
    if run.kind == "cancelled":
        tools["security_review"] = tool(security_review)
    if run.kind == "error_as_data":
        tools["security_review"] = plain
    if run.kind == "siblings":
        tools["security_review"] = fresh
    parent = agent(
        "release_review",
        reply,
        ending="max_tokens" if run.kind == "cut_off" else "end_turn",
        tools=list(tools.values()),
        tool_executor=SequentialToolExecutor() if run.kind == "siblings" else None,
    )
    if run.kind in ("paused", "denied"):
        parent.hooks.add_callback(BeforeToolCallEvent, gate)
    # The sub-agents' turns count too: eight in all leave the parent three.
    limits = {"turns": 8} if run.kind == "step_limit" else None
    with run.named():
        result = await parent.invoke_async("Review the release", limits=limits)
    if result.stop_reason == "interrupt":
        run.parent.append("paused")
        with run.named():
            await parent.invoke_async(
                [
                    {"interruptResponse": {"interruptId": i.id, "response": run.kind}}
                    for i in result.interrupts
                ]
            )


main(
    "strands",
    review,
    ["strands-agents"],
    {
        "ok": "The model calls three Agent.as_tool() tools in one turn.",
        "skipped": "The model calls two tools.",
        "swallowed": "The sub-agent raises; the SDK by default gives the model an error result.",
        "retried": "As swallowed, and the model calls the tool again.",
        "cancelled": (
            "The tool runs the sub-agent under asyncio.wait_for and returns text on a timeout."
        ),
        "parent_error": "The parent's last model call raises.",
        "paused": "A BeforeToolCallEvent hook interrupts; a second invoke_async() answers.",
        "denied": "As paused, but the hook then cancels the tool.",
        "concurrent": "asyncio.gather of two invoke_async() calls.",
        "error_as_data": "security_review is a plain tool that returns the mapping.",
        "siblings": "SequentialToolExecutor; each call runs a new sub-agent, and the first raises.",
        "step_limit": (
            "limits={'turns': 8}, of which the sub-agents use five; invoke_async() returns with "
            "stop_reason 'limit_turns'."
        ),
        "cut_off": (
            "The last reply has stopReason 'max_tokens'; invoke_async() raises "
            "MaxTokensReachedException."
        ),
        "ok__graph": "A Graph with id release_review: a plan node, then three agent nodes.",
        "skipped__graph": "The condition on the edge to security_review is false.",
    },
)
