"""A LangGraph agent that fans out to 200 sources. With --broken, its router drops three.

    otelquorum serve &
    python examples/research_fan_out.py [--broken]

The model is scripted, so this needs only `pip install langgraph`.
"""

import asyncio
import operator
import sys
from typing import Annotated, TypedDict

from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langgraph.graph import START, StateGraph
from langgraph.types import Send

import otelquorum

SOURCES = [f"paper-{number:03d}" for number in range(200)]
model = FakeListChatModel(responses=["It supports the claim."])


class Research(TypedDict):
    sources: list[str]
    notes: Annotated[list[str], operator.add]


class Task(TypedDict):
    source: str


def route(state: Research) -> list[Send]:
    sources = state["sources"][:197] if "--broken" in sys.argv else state["sources"]
    return [Send("fetch", {"source": source}) for source in sources]


async def fetch(state: Task) -> dict[str, list[str]]:
    async with otelquorum.branch("fetch", item=state["source"]) as branch:
        note = (await model.ainvoke(f"Read {state['source']}.")).text
        return {"notes": [branch.result(note, check=bool)]}


@otelquorum.branch("summarize", check=bool)
async def summarize(state: Research) -> dict[str, list[str]]:
    return {"notes": [(await model.ainvoke("\n".join(state["notes"]))).text]}


graph = (
    StateGraph(Research)
    .add_node("fetch", fetch, input_schema=Task)
    .add_node("summarize", summarize)
    .add_conditional_edges(START, route, ["fetch"])
    .add_edge("fetch", "summarize")
    .compile(name="research")
)


async def main() -> None:
    owed: list[dict[str, object]] = [
        {"id": "fetch", "each": True, "before": "summarize"},
        {"id": "summarize"},
    ]
    async with otelquorum.run("research", owed, timeout="30m") as run:
        answer = await graph.ainvoke({"sources": run.expand("fetch", SOURCES), "notes": []})
    print(f"The agent says: {answer['notes'][-1]}")
    print(f"See what it did: otelquorum runs show {run.id}")


if __name__ == "__main__":
    asyncio.run(main())
