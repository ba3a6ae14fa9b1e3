"""LangGraph: a graph fans out to three nodes, which meet again in `decide`.

The TOOL_LOOP scenarios use a tool-calling agent with three plain tools in place of that graph.
Traced by OpenInference, or with --traceloop by Traceloop.
"""

import operator
import os
from typing import Annotated, TypedDict
from uuid import uuid4

os.environ.update(
    LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false", LANGCHAIN_TRACING_V2="false"
)

from capture import BRANCHES, TOOL_LOOP, main, options, provider, within_limit
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command, RetryPolicy, interrupt

if not options.traceloop:
    from openinference.instrumentation.langchain import LangChainInstrumentor as Instrumentor

    FRAMEWORK, PACKAGE = "langgraph_openinference", "openinference-instrumentation-langchain"
else:
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor as Instrumentor

    FRAMEWORK, PACKAGE = "langgraph_traceloop", "opentelemetry-instrumentation-langchain"
Instrumentor().instrument(tracer_provider=provider)


class State(TypedDict):
    results: Annotated[list, operator.add]


def branch_node(run, name):
    async def node(state):
        if name == "security_review" and run.scenario == "paused":
            interrupt("Start the security review?")
        await FakeListChatModel(responses=["go"]).ainvoke(name)
        try:
            return {"results": [run.result(name, await run.work(name))]}
        except RuntimeError:
            if run.scenario == "swallowed__caught":
                return {"results": [f"{name} could not run"]}
            raise

    subgraph = StateGraph(State).add_node("work", node).add_edge(START, "work").compile(name=name)

    async def limited(state):
        return {"results": [await within_limit(subgraph.ainvoke(state), name)]}

    return {"ok__subgraph": subgraph, "cancelled": limited}.get(run.scenario, node)


class Scripted(BaseChatModel):
    run: object
    turns: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        names = self.turns.pop(0) if self.turns else []
        calls = [{"name": name, "args": {}, "id": uuid4().hex} for name in names]
        message = AIMessage("" if calls else self.run.finish(), tool_calls=calls)
        # ChatOpenAI puts the finish reason in the same place.
        info = {"finish_reason": self.run.finish_reason(calls)}
        return ChatResult(generations=[ChatGeneration(message=message, generation_info=info)])


@wrap_tool_call
async def show_errors(request, handler):
    """Without this, the error of a tool ends the run."""
    try:
        return await handler(request)
    except RuntimeError as error:
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


async def review_agent(run):
    def branch_tool(name):
        @tool(name, description="A reviewer.")
        async def work():
            return run.result(name, await run.work(name))

        return work

    model, tools = Scripted(run=run, turns=run.turns()), [branch_tool(name) for name in BRANCHES]
    if run.scenario.endswith("__react_agent"):
        agent = create_react_agent(model, tools, name="release_review")
    else:
        # Only where needed: under Traceloop a middleware adds nodes, which count as steps.
        middleware = [show_errors] if run.kind == "siblings" else []
        agent = create_agent(model, tools, middleware=middleware, name="release_review")
    config = {"siblings": {"max_concurrency": 1}, "step_limit": {"recursion_limit": 6}}
    await agent.ainvoke({"messages": [("user", "Review the release")]}, config.get(run.kind))


async def review(run):
    if run.kind in TOOL_LOOP:
        await review_agent(run)
        return

    async def recover(state):
        return Command(update={"results": ["security_review could not run"]}, goto="decide")

    policies = {
        "retried": {"retry_policy": RetryPolicy(initial_interval=0.01, retry_on=RuntimeError)},
        "swallowed": {"error_handler": recover},
    }.get(run.scenario, {})
    builder = StateGraph(State)
    builder.add_node("decide", lambda state: {"results": [run.finish()]}, defer=True)
    for name in BRANCHES:
        builder.add_node(
            name, branch_node(run, name), **(policies if name == "security_review" else {})
        )
        builder.add_edge(name, "decide")
    builder.add_conditional_edges(START, lambda state: run.planned, list(BRANCHES))
    graph = builder.compile(
        name=None if run.scenario == "ok__unnamed" else "release_review",
        checkpointer=InMemorySaver(),
        interrupt_before=["security_review"] if run.scenario == "paused__static" else None,
    )
    config = {"configurable": {"thread_id": run.id}}
    with run.named():
        await graph.ainvoke({"results": []}, config)
    if (await graph.aget_state(config)).next:
        run.parent.append("paused")
        static = run.scenario == "paused__static"
        with run.named(resume=static):
            await graph.ainvoke(None if static else Command(resume=True), config)


main(
    FRAMEWORK,
    review,
    ["langgraph", "langchain", "langchain-core", PACKAGE],
    {
        "ok": "A conditional edge from START returns all three nodes.",
        "ok__unnamed": "As ok, but compile() is given no name.",
        "ok__subgraph": "Each node is a compiled subgraph with the node's name.",
        "skipped": "The conditional edge returns two nodes.",
        "swallowed": "The node raises; its error_handler routes on to decide.",
        "swallowed__caught": "The node catches its own error and returns text.",
        "retried": "The node has a RetryPolicy.",
        "cancelled": (
            "Each node runs a subgraph under asyncio.wait_for and returns text on a timeout."
        ),
        "parent_error": "The decide node raises.",
        "paused": (
            "interrupt() at the top of the node; a second ainvoke() with Command(resume=True)."
        ),
        "paused__static": "interrupt_before=[security_review]; a second ainvoke(None).",
        "concurrent": "asyncio.gather of two ainvoke() calls with different thread ids.",
        "error_as_data": "create_agent; the tool returns the mapping.",
        "siblings": (
            "create_agent with max_concurrency=1; the first call raises and a middleware gives the"
            " model the error."
        ),
        "step_limit": (
            "create_agent with recursion_limit=6 (three turns); ainvoke() raises "
            "GraphRecursionError."
        ),
        "step_limit__react_agent": (
            "create_react_agent with recursion_limit=6; it puts an apology in place of the last "
            "reply, and ainvoke() returns."
        ),
        "cut_off": "create_agent; the last reply has finish_reason='length'; ainvoke() returns.",
    },
)
