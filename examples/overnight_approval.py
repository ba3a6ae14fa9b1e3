"""A pydantic-ai chat that pauses for a person, and goes on in another process the next day. With
--broken, the approval never reaches the agent, which says "done" all the same.

    otelquorum serve &
    python examples/overnight_approval.py ask chat.json
    python examples/overnight_approval.py approve chat.json [--broken]    # or: decline

The model is scripted, so this needs only `pip install pydantic-ai-slim`.
"""

import json
import sys
from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel

import otelquorum


def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    steps = ["draft_invoice", "send_invoice"][len(messages) // 2 :]
    return ModelResponse([ToolCallPart(steps[0], {}, steps[0]) if steps else TextPart("Done.")])


agent: Agent[None, str | DeferredToolRequests] = Agent(
    FunctionModel(scripted_model), name="billing", output_type=[str, DeferredToolRequests]
)


@agent.tool_plain
@otelquorum.branch("draft_invoice", check=lambda invoice: invoice["total"] > 0)
def draft_invoice() -> dict[str, int]:
    return {"number": 1042, "total": 980}


@agent.tool_plain(requires_approval=True)
@otelquorum.branch("send_invoice", check=lambda reply: reply["accepted"])
def send_invoice() -> dict[str, bool]:
    return {"accepted": True}


def ask(chat: Path) -> str:
    owed: list[dict[str, object]] = [
        {"id": "draft_invoice"},
        {"id": "send_invoice", "approval": True},
    ]
    with otelquorum.run("billing", owed, timeout="10m") as run:
        result = agent.run_sync("Bill the customer.")
        if isinstance(result.output, DeferredToolRequests):
            run.pause()
    chat.write_text(json.dumps({"run": run.id, "messages": result.all_messages_json().decode()}))
    print("The agent waits for an approval.")
    return run.id


def answer(chat: Path, approved: bool) -> str:
    saved = json.loads(chat.read_text())
    with otelquorum.join(saved["run"]).resume() as run:
        if not approved:
            run.decline("send_invoice", by="the finance desk")
        approvals = DeferredToolResults()
        approvals.approvals["send_invoice"] = approved and "--broken" not in sys.argv
        history = ModelMessagesTypeAdapter.validate_json(saved["messages"])
        result = agent.run_sync(message_history=history, deferred_tool_results=approvals)
    print(f"The agent says: {result.output}")
    return run.id


if __name__ == "__main__":
    step, chat = sys.argv[1], Path(sys.argv[2])
    run_id = ask(chat) if step == "ask" else answer(chat, approved=step == "approve")
    print(f"See what it did: otelquorum runs show {run_id}")
