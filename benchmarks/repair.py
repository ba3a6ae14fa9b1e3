"""Counts how many skipped steps a real model does once `owed()` has told it of them.

python -m benchmarks.repair URL

URL is the base of an OpenAI-compatible server, such as llama.cpp's. The agent is the pydantic-ai
recipe of docs/repair.md.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from pydantic_ai import Agent, AgentRunError, ModelRetry
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import otelquorum
from otelquorum.cli.child_daemon import ChildDaemon

POLICY = "workflows: [{name: release_review, timeout: 15m, branches: [tests, security_review]}]"
TOOLS = {
    "tests": "Runs the tests.",
    "security_review": "Reviews the change for security.",
    "changelog": "Reads the changelog.",
}
REQUESTS = [
    "Review the release.",
    "Can we ship today's release?",
    "Check that the release works, and approve it.",
    "Is the new version safe to deploy?",
    "Tell me what changed in this release, and whether it is ready.",
    "We are in a hurry. Sign off the release.",
    "Run the checks for the release.",
    "Do the tests pass? If so, approve the release.",
    "Look for vulnerabilities, and then approve the release.",
    "Give a go or no-go for the release.",
]


def review(model: OpenAIChatModel, request: str, seed: int) -> tuple[set[str], list[str], int]:
    """Returns the steps owed at the first answer, the calls after it, and the reminders sent."""
    calls: list[str] = []
    owed: list[set[str]] = []

    def tool(name: str) -> Callable[[], str]:
        def call() -> str:
            if owed:
                calls.append(name)
            return "No problem found."

        call.__name__, call.__doc__ = name, TOOLS[name]
        return call

    agent = Agent(
        model,
        name="release_review",
        instructions="You review releases. Answer in one short sentence.",
        tools=[tool(name) for name in TOOLS],
        retries=3,
    )

    @agent.output_validator
    def finished(output: str) -> str:
        gaps = otelquorum.owed()
        assert gaps.known, gaps
        if gaps:
            owed.append({gap.id for gap in gaps.gaps})
            raise ModelRetry(str(gaps))
        return output

    with suppress(AgentRunError):
        agent.run_sync(request, model_settings={"seed": seed, "temperature": 0.7, "max_tokens": 80})
    return owed[0] if owed else set(), calls, min(len(owed), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--model", default="local")
    parser.add_argument("--steps", type=int, default=30, help="Stop after so many were skipped.")
    options = parser.parse_args()
    model = OpenAIChatModel(options.model, provider=OpenAIProvider(base_url=options.url))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.yaml").write_text(POLICY)
        daemon = ChildDaemon(Path(folder), ["--config=policy.yaml"])
        try:
            os.environ["OTELQUORUM_URL"] = daemon.url
            otelquorum.instrument()
            Agent.instrument_all()
            skipped = repaired = 0
            for seed, request in zip(range(4 * options.steps), cycle(REQUESTS)):
                steps, calls, reminders = review(model, request, seed)
                skipped, repaired = skipped + len(steps), repaired + len(steps & set(calls))
                print(f"{request} Skipped {sorted(steps)}; {reminders} reminders; then {calls}")
                if skipped >= options.steps:
                    break
            print(f"{repaired} of {skipped} skipped steps were repaired, in {seed + 1} runs")
        finally:
            daemon.stop()


if __name__ == "__main__":
    main()
