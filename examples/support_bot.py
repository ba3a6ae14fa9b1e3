"""A pydantic-ai support bot with three routes, judged by a policy. A refund needs a fraud check
first; with --broken, the model refunds first.

    otelquorum serve --config examples/support_bot.yaml &
    python examples/support_bot.py "I want a refund" [--broken]
    otelquorum runs

The model is scripted, so this needs only `pip install pydantic-ai-slim`.
"""

import sys
import time

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import otelquorum


def plan(question: str) -> list[str]:
    if "refund" in question:
        steps = ["fraud_check", "issue_refund"]
        return steps[::-1] if "--broken" in sys.argv else steps
    if "angry" in question:
        return ["escalate"]
    return [] if "--broken" in sys.argv else ["faq"]


def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    steps = plan(sys.argv[1])[len(messages) // 2 :]
    return ModelResponse([ToolCallPart(steps[0], {}) if steps else TextPart("That is sorted.")])


def faq() -> str:
    return "We open at nine."


def escalate() -> str:
    return "A person will call back."


def fraud_check() -> str:
    time.sleep(0.05)
    return "No sign of fraud."


def issue_refund() -> str:
    return "Refunded."


if __name__ == "__main__":
    otelquorum.instrument()
    Agent.instrument_all()
    tools = [faq, escalate, fraud_check, issue_refund]
    agent = Agent(FunctionModel(scripted_model), name="support_bot", tools=tools)
    print(f"The agent says: {agent.run_sync(sys.argv[1]).output}")
