"""Real frameworks' spans, what really happened in each, and ways to disturb them."""

import gzip
import json
from dataclasses import dataclass
from functools import cache

from otelquorum.documents import read_document
from otelquorum.offline.court import Court
from otelquorum.otlp import from_json
from otelquorum.quorum.times import parse_time
from otelquorum.settings import Settings
from tests.support.helpers import ROOT

FOLDER = ROOT / "tests/captures"
POLICY_FILE = FOLDER / "policy.yaml"
[WORKFLOW] = read_document(POLICY_FILE)["workflows"]

_LONG_AGO = parse_time("2020-01-01T00:00:00Z")  # so that every deadline has passed
_CANCELLED = ("agent_framework", "openai_agents_openinference", "pydantic_ai")
_NO_SHARED_ID = ("agent_framework", "openai_agents_openinference", "strands", "vercel_ai_legacy")
# The captures whose spans cannot show the truth, by the reason.
BLIND = {
    "cancelled": {f"{name}/cancelled" for name in _CANCELLED},
    "no shared id": {f"{name}/{each}" for name in _NO_SHARED_ID for each in ("paused", "denied")}
    | {"agent_framework/paused__workflow"},
    "no spans": {"openai_agents_openinference/paused__same_process"},
    "no parent": {"smolagents_openinference/parent_error"},
    "caught": {
        "crewai_openinference/swallowed",
        "langgraph_openinference/swallowed__caught",
        "langgraph_traceloop/swallowed__caught",
        "pydantic_ai/swallowed__plain_tool",
    },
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
        if self.scenario == "hung":
            return "no parent"
        return next((why for why, names in BLIND.items() if str(self) in names), None)

    def is_right(self, endings):
        """Compares states and reasons with what the branches themselves recorded."""
        truths = [
            _allowed(run, self.scenario) for run in _about(self.framework)[self.scenario]["runs"]
        ]
        endings = sorted(endings)
        truths.sort(key=min)
        return len(endings) == len(truths) and all(map(set.__contains__, truths, endings))

    def endings(self):
        with Court(Settings.model_validate({"workflows": [WORKFLOW]})) as court:
            court.hear(from_json.decode(body_of(self.spans(_LONG_AGO))))
            court.close_hearing()
            return [(run.verdict.state, run.verdict.reason) for run in court.runs()]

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
    if "failed" in attempts or "cancelled" in attempts:
        return {("incomplete", "required_failed")}
    if run["parent"][-1] == "error":
        return {("incomplete", "parent_failed")}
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
