"""Real frameworks' spans, what really happened in each, and ways to disturb them."""

import gzip
import json
from dataclasses import dataclass
from functools import cache

from otelquorum.common.times import parse_time
from otelquorum.common.yaml_loader import read_document
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.otlp import decode_json
from otelquorum.settings import Settings
from tests.support.helpers import ROOT

FOLDER = ROOT / "tests/captures"
POLICY_FILE = FOLDER / "policy.yaml"
[WORKFLOW] = read_document(POLICY_FILE)["workflows"]

_LONG_AGO = parse_time("2020-01-01T00:00:00Z")  # so that every deadline has passed
_NO_SHARED_ID = ("agent_framework", "openai_agents_openinference")
_NO_LIMIT = (
    "autogen",
    "mastra_agent",
    "mlflow",
    "openai_traceloop",
    "vercel_ai",
    "vercel_ai_legacy",
)
# The captures whose spans cannot show the truth, by the reason. These labels are model-labelled.
BLIND = {
    "cancelled": {"agent_framework/cancelled", "openai_agents_openinference/cancelled"},
    "no shared id": {f"{name}/{each}" for name in _NO_SHARED_ID for each in ("paused", "denied")}
    | {"agent_framework/paused__workflow"},
    "no spans": {"openai_agents_openinference/paused__same_process"},
    "caught": {
        "langgraph_openinference/swallowed__caught",
        "langgraph_traceloop/swallowed__caught",
        "pydantic_ai/swallowed__plain_tool",
    },
    "other tool": {"crewai_openinference/swallowed"},
    "no flag": {"anthropic_traceloop/swallowed", "anthropic_traceloop/siblings"},
    "no result": {"agent_framework/error_as_data", "autogen/error_as_data"},
    "no finish reason": {
        "agno_openinference/cut_off",
        "autogen/cut_off",
        "crewai_openinference/cut_off",
        "openai_agents_openinference/cut_off__chat_completions",
    },
    "forced answer": {"agent_framework/step_limit", "semantic_kernel/step_limit"},
    "no limit": {f"{name}/step_limit" for name in _NO_LIMIT},
}


@dataclass(frozen=True)
class Capture:
    framework: str
    scenario: str
    instrumented: bool = False

    def __str__(self):
        return f"{self.framework}/{self.scenario}"

    @property
    def path(self):
        mode = "instrumented" if self.instrumented else ""
        return FOLDER / self.framework / mode / f"{self.scenario}.jsonl.gz"

    @property
    def blind_because(self):
        return next((why for why, names in BLIND.items() if str(self) in names), None)

    def is_right(self, endings):
        """Compares states and reasons with what the branches themselves recorded."""
        truths = [
            _allowed(run, self.scenario) for run in _about(self.framework)[self.scenario]["runs"]
        ]
        endings = sorted(endings)
        truths.sort(key=min)
        return len(endings) == len(truths) and all(map(set.__contains__, truths, endings))

    def spans(self, start, stretch=1):
        """Each span as its own `resourceSpans` entry, in the order of export, moved to `start`."""
        text = gzip.decompress(self.path.read_bytes()).decode().replace("run-", f"{self}-")
        entries = [
            resource | {"scopeSpans": [scope | {"spans": [span]}]}
            for line in text.splitlines()
            for resource in json.loads(line)["resourceSpans"]
            for scope in resource["scopeSpans"]
            for span in scope["spans"]
        ]
        origin = min((int(span_in(entry)["startTimeUnixNano"]) for entry in entries), default=0)
        for span in map(span_in, entries):
            for key in ("startTimeUnixNano", "endTimeUnixNano"):
                span[key] = str(start + (int(span[key]) - origin) * stretch)
        return entries


def are_right(captures):
    """Judges them together, since a scratch database costs more than they do."""
    sent = {capture: capture.spans(_LONG_AGO) for capture in captures}
    with OfflineEvaluator(Settings.model_validate({"workflows": [WORKFLOW]})) as evaluator:
        for entries in sent.values():
            evaluator.ingest(decode_json.decode(body_of(entries)))
        evaluator.finish()
        runs = [
            (v.trace_ids, (v.state, v.reason)) for v in (run.verdict for run in evaluator.runs())
        ]
    return {each: each.is_right(endings_of(entries, runs)) for each, entries in sent.items()}


def endings_of(entries, runs):
    traces = {span_in(entry)["traceId"].lower() for entry in entries}
    return [each for trace_ids, each in runs if traces & set(trace_ids)]


def span_in(entry):
    return entry["scopeSpans"][0]["spans"][0]


def body_of(entries):
    return json.dumps({"resourceSpans": entries}).encode()


def shuffled_batches(entries, chance):
    """Every span twice, in any order, in batches of any size."""
    sent = chance.sample(entries * 2, 2 * len(entries))
    while sent:
        size = chance.choice([1, 1, 2, 5, 20])
        yield sent[:size]
        sent = sent[size:]


def _allowed(run, scenario):
    attempts = [each[-1] if each else "missing" for each in run["branches"].values()]
    if scenario == "hung":
        return {("incomplete", "deadline_expired")}
    if scenario.startswith(("step_limit", "cut_off")):
        # OpenAI Agents raises at a cut-off answer, but marks only the model's span.
        return {("incomplete", "stopped_early"), ("incomplete", "parent_failed")}
    if scenario == "siblings" or "failed" in attempts or "cancelled" in attempts:
        return {("incomplete", "required_failed")}
    if run["parent"][-1] == "error":
        # smolagents never ends the span of a parent that raises.
        return {("incomplete", "parent_failed"), ("incomplete", "deadline_expired")}
    if "missing" not in attempts:
        return {("complete", "quorum_met")}
    # A framework may report a person's refusal as the tool's failure.
    refused = {("incomplete", "required_failed")} if scenario == "denied" else set()
    return {("false_complete", "missing_required"), *refused}


@cache
def _about(framework):
    return json.loads((FOLDER / framework / "about.json").read_text())["scenarios"]


FRAMEWORKS = sorted(path.parent.name for path in FOLDER.glob("*/about.json"))
ALL = [Capture(name, scenario) for name in FRAMEWORKS for scenario in _about(name)]
TELLING = [capture for capture in ALL if not capture.blind_because]
