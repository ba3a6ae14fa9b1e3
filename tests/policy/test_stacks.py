"""Spans of more stacks, and small cases that once got a wrong verdict. Their truths are
model-labelled."""

import json
from pathlib import Path

import pytest

from otelquorum.common.yaml_loader import read_document
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.offline.trace_files import read_traces
from otelquorum.settings import Settings
from tests.support.agents import COMPLETE, FAILED, SKIPPED, STOPPED

STACKS, CASES = (Path(__file__).with_name(name) for name in ("stacks", "cases"))
EXPECTED = json.loads((STACKS / "expected.json").read_text())


def verdicts(path, *workflows):
    with OfflineEvaluator(Settings.model_validate({"workflows": list(workflows)})) as evaluator:
        read_traces(str(path), evaluator.ingest)
        evaluator.finish()
        return [run.verdict for run in evaluator.runs()]


def endings(path, *workflows):
    return sorted((each.state, each.reason) for each in verdicts(path, *workflows))


@pytest.mark.parametrize(
    ("stack", "scenario"),
    [
        (stack, scenario)
        for stack, about in EXPECTED.items()
        for scenario, run in about["scenarios"].items()
        if run["spans_suffice"] and scenario != "lying_answer"
    ],
)
def test_a_plain_policy(stack, scenario):
    [verdict] = verdicts(STACKS / stack / f"{scenario}.jsonl.gz", EXPECTED[stack]["policy"])
    assert verdict.state == EXPECTED[stack]["scenarios"][scenario]["truth"], verdict.explanation


def test_a_check_catches_an_answer_that_lies():
    owed = ["tests", {"id": "security_review", "check": "result.critical == 0"}]
    workflow = EXPECTED["langfuse"]["policy"] | {"branches": owed}
    assert endings(STACKS / "langfuse/lying_answer.jsonl.gz", workflow) == [FAILED]
    for stack in ("langfuse", "haystack", "mastra_workflow", "openai_v2"):
        assert endings(STACKS / stack / "retried.jsonl.gz", workflow) == [COMPLETE]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("subagent-cut-at-length", [FAILED]),
        ("adk-malformed-call", [FAILED]),
        ("smolagents-max-steps", [FAILED]),
        ("langchain-handled-tool-error", [FAILED]),
        ("same-batch-run-in-turn", [FAILED]),
        ("claude-code-native", [FAILED, FAILED, FAILED, STOPPED]),
        ("langgraph-step-limit", [STOPPED]),
        ("vercel-step-limit-content-off", [SKIPPED]),
        ("streaming-siblings", [COMPLETE]),
        ("streaming-parent-ends-early", [("false_complete", "finished_after_claim")]),
        ("parent-never-ends", [COMPLETE, FAILED]),
    ],
)
def test_a_case(case, expected):
    workflows = read_document(CASES / case / "policy.yaml")["workflows"]
    assert endings(CASES / case / "spans.jsonl.gz", *workflows) == expected


def test_a_coding_agents_tool_works_as_a_branchs_name():
    workflow = {"name": "claude_code.interaction", "timeout": 900, "branches": ["Bash"]}
    found = endings(CASES / "claude-code-native/spans.jsonl.gz", workflow)
    assert found == [FAILED, FAILED, FAILED, STOPPED]
