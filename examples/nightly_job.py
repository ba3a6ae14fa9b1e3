"""A pydantic-ai job that should run every night. With --broken, it exits 0 before it starts, as a
job does whose feature flag was left off: there is no span, and no error.

    otelquorum serve --config examples/nightly_job.yaml &
    python examples/nightly_job.py [--broken]
    otelquorum runs

The model is scripted, so this needs only `pip install pydantic-ai-slim`.
"""

import sys

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import otelquorum


def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    steps = ["collect", "publish"][len(messages) // 2 :]
    return ModelResponse([ToolCallPart(steps[0], {}) if steps else TextPart("The digest is out.")])


def collect() -> list[str]:
    return ["Two incidents closed.", "One release shipped."]


def publish() -> str:
    return "Posted."


if __name__ == "__main__" and "--broken" not in sys.argv:
    otelquorum.instrument()
    Agent.instrument_all()
    agent = Agent(FunctionModel(scripted_model), name="nightly_digest", tools=[collect, publish])
    print(f"The agent says: {agent.run_sync('Write the digest.').output}")
