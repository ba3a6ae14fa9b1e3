"""LlamaIndex + OpenInference: an orchestrator FunctionAgent with three agents as tools."""

import asyncio
from contextlib import nullcontext
from uuid import uuid4

from capture import BRANCHES, main
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ToolCallBlock
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.tools import FunctionTool
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from pydantic import PrivateAttr

LlamaIndexInstrumentor().instrument()


class Scripted(MockFunctionCallingLLM):
    """`reply` returns text, or a list of tools to call."""

    _reply = PrivateAttr()
    _run = PrivateAttr()

    def __init__(self, reply, run):
        super().__init__(is_chat_model=True)
        self._reply, self._run = reply, run

    @llm_chat_callback()
    async def achat(self, messages, **kwargs):
        reply = await self._reply()
        reason = self._run and self._run.finish_reason(calls=not isinstance(reply, str))
        # The OpenAI class leaves the finish reason in the same place.
        raw = reason and {"choices": [{"finish_reason": reason}]}
        if isinstance(reply, str):
            return ChatResponse(message=ChatMessage(role="assistant", content=reply), raw=raw)
        return ChatResponse(
            message=ChatMessage(
                role="assistant",
                blocks=[
                    ToolCallBlock(
                        tool_call_id=uuid4().hex, tool_name=name, tool_kwargs={"task": "go"}
                    )
                    for name in reply
                ],
            ),
            raw=raw,
        )


def agent(name, reply, run=None, **options):
    return FunctionAgent(
        name=name, description="A reviewer.", llm=Scripted(reply, run), streaming=False, **options
    )


def branch_tool(run, name):
    sub_agent = agent(name, lambda: run.work(name))
    # FunctionAgent starts up to four calls together, and has no setting against that.
    lock = asyncio.Lock() if run.kind == "siblings" else nullcontext()

    async def call(task: str) -> str | dict:
        if (run.kind, name) == ("error_as_data", "security_review"):
            return await run.work(name)
        async with lock:
            return str(await sub_agent.run(user_msg=task))

    return FunctionTool.from_defaults(async_fn=call, name=name, description=sub_agent.description)


async def review(run):
    turns = run.turns()

    async def reply():
        return turns.pop(0) if turns else run.finish()

    tools = [branch_tool(run, name) for name in BRANCHES]
    limit = {"max_iterations": 3} if run.kind == "step_limit" else {}
    parent = agent("release_review", reply, run, tools=tools)
    await parent.run(user_msg="Review the release", **limit)


main(
    "llama_index_openinference",
    review,
    [
        "llama-index-core",
        "llama-index-workflows",
        "openinference-instrumentation-llama-index",
    ],
    {
        "ok": "The model calls three FunctionTools in one turn; each runs a FunctionAgent.",
        "skipped": "The model calls two tools.",
        "swallowed": "The sub-agent raises; the SDK by default gives the model an error result.",
        "retried": "As swallowed, and the model calls the tool again.",
        "parent_error": "The parent's last model call raises.",
        "concurrent": "asyncio.gather of two run() calls.",
        "error_as_data": "security_review is a plain tool that returns the mapping.",
        "siblings": (
            "Both calls start together; a lock in the tool runs the sub-agents in turn, and the "
            "first raises."
        ),
        "step_limit": "max_iterations=3; run() raises WorkflowRuntimeError.",
        "cut_off": "The last reply has finish_reason='length'; run() returns its text.",
    },
)
