"""LangGraph: a graph fans out to three nodes, which meet again in `decide`.

Traced by OpenInference, or with --traceloop by Traceloop.
"""

import operator
import os
from typing import Annotated, TypedDict

os.environ.update(
    LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false", LANGCHAIN_TRACING_V2="false"
)

from capture import BRANCHES, main, options, provider, within_limit
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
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


async def review(run):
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
    ["langgraph", "langchain-core", PACKAGE],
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
    },
)
