"""A pydantic-ai agent that skips its security review, and reports success.

    otelquorum serve &
    python examples/release_review.py               # false_complete
    python examples/release_review.py --thorough    # complete

The model is scripted, so this needs no account: only `pip install pydantic-ai-slim`.
"""

import sys

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import otelquorum


def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    if len(messages) > 1:
        return ModelResponse([TextPart("All checks passed. Ship it.")])
    tools = ["tests", "security_review"] if "--thorough" in sys.argv else ["tests"]
    return ModelResponse([ToolCallPart(name, {}) for name in tools])


agent = Agent(FunctionModel(scripted_model), name="release_review")


@agent.tool_plain
@otelquorum.branch("tests", check=lambda report: report["failed"] == 0)
def tests() -> dict[str, int]:
    """Run the test suite."""
    return {"passed": 212, "failed": 0}


@agent.tool_plain
@otelquorum.branch("security_review", check=lambda report: report["critical"] == 0)
async def security_review() -> dict[str, int]:
    """Scan the release for vulnerabilities."""
    return {"files": 48, "critical": 0}


if __name__ == "__main__":
    with otelquorum.run("release_review", ["tests", "security_review"], timeout="15m") as run:
        answer = agent.run_sync("Review release 2.4.0.")
    print(f"The agent says: {answer.output}")
    print(f"See what it did: otelquorum runs show {run.id}")
