"""LlamaIndex + OpenInference: an orchestrator FunctionAgent with three agents as tools."""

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

    def __init__(self, reply):
        super().__init__(is_chat_model=True)
        self._reply = reply

    @llm_chat_callback()
    async def achat(self, messages, **kwargs):
        reply = await self._reply()
        if isinstance(reply, str):
            return ChatResponse(message=ChatMessage(role="assistant", content=reply))
        return ChatResponse(
            message=ChatMessage(
                role="assistant",
                blocks=[
                    ToolCallBlock(
                        tool_call_id=uuid4().hex, tool_name=name, tool_kwargs={"task": "go"}
                    )
                    for name in reply
                ],
            )
        )


def agent(name, reply, **options):
    return FunctionAgent(
        name=name, description="A reviewer.", llm=Scripted(reply), streaming=False, **options
    )


def as_tool(sub_agent):
    async def call(task: str) -> str:
        return str(await sub_agent.run(user_msg=task))

    return FunctionTool.from_defaults(
        async_fn=call, name=sub_agent.name, description=sub_agent.description
    )


async def review(run):
    turns = run.turns()

    async def reply():
        return turns.pop(0) if turns else run.finish()

    tools = [as_tool(agent(name, lambda name=name: run.work(name))) for name in BRANCHES]
    await agent("release_review", reply, tools=tools).run(user_msg="Review the release")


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
    },
)
