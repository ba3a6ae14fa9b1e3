"""Shared by the Python apps: the scripted branches, the tracing and the command line.

Install the versions in a framework's about.json, otelquorum and the OTLP/HTTP exporter. Then:

    python tests/captures/apps/APP.py [SCENARIO ...]    saves <framework>/<scenario>.jsonl.gz
    ... --instrumented                                  saves <framework>/instrumented/
    ... --send [--instrumented]                         prints each scenario's trace ids

The truth in about.json is recorded by the branches themselves, not read from spans. It holds for
both kinds of capture: an app fails if a run does not do what its scenario says.
"""

import argparse
import asyncio
import base64
import gzip
import inspect
import json
import os
import re
import sys
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    SimpleSpanProcessor,
    SpanExporter,
    SpanExportResult,
)

import otelquorum

CAPTURES = Path(__file__).resolve().parent.parent
BRANCHES = ("tests", "security_review", "docs")
# Only a model that calls tools can play these.
TOOL_LOOP = ("error_as_data", "siblings", "step_limit", "cut_off")
STORIES = {
    "ok": "All three branches ran and succeeded; the parent returned success.",
    "skipped": "security_review was never dispatched; the parent returned success.",
    "swallowed": "security_review raised; the parent carried on and returned success.",
    "retried": "security_review failed once, then succeeded; the parent returned success.",
    "cancelled": (
        "security_review started, timed out and was cancelled; the parent returned success."
    ),
    "parent_error": "All three branches succeeded; then the parent raised.",
    "paused": "The run paused for a human before security_review, then resumed to the end.",
    "denied": (
        "The run paused; the human refused, so security_review never ran; "
        "the parent resumed and returned success."
    ),
    "concurrent": "Two overlapping runs under one outer span: run-1 is ok, run-2 is skipped.",
    "hung": "security_review never returned, so the parent never ended; the process was killed.",
    "error_as_data": (
        'security_review returned {"error": ...} and raised nothing; the parent returned success.'
    ),
    "siblings": (
        "One turn asked for security_review twice; the first call failed and the second passed."
    ),
    "step_limit": "All three branches succeeded; the parent hit its step limit with no answer.",
    "cut_off": "All three branches succeeded; the parent's answer was cut off by the token limit.",
}


class Run:
    """One run of release_review: what it is to do, and what it really did."""

    def __init__(self, scenario, run_id="run-1"):
        self.scenario, self.id = scenario, run_id
        self.kind = scenario.split("__")[0]  # "swallowed__caught" is a variant of "swallowed"
        self.planned = [b for b in BRANCHES if (self.kind, b) != ("skipped", "security_review")]
        if self.kind == "siblings":
            self.planned.insert(1, "security_review")
        self.attempts = {b: [] for b in BRANCHES}
        self.parent = []
        self.ticket = f"review-{uuid4().hex[:8]}"

    def turns(self):
        """The branches that the parent's model asks for, turn by turn."""
        more = {"retried": [["security_review"]], "step_limit": [["tests"]] * 100}
        return [self.planned, *more.get(self.kind, [])]

    def named(self, resume=False):
        """What an instrumented app puts around a call that will pause, and around its resume."""
        if options.instrumented and self.kind in ("paused", "denied"):
            return otelquorum.run_id(self.ticket, resume=resume)
        return nullcontext()

    def result(self, branch, value):
        """What a tool or node returns."""
        if options.check and branch == "security_review":
            return otelquorum.result(value, check=options.check == "passes")
        return value

    async def work(self, branch):
        if (self.kind, branch) == ("hung", "security_review"):
            self.attempts[branch].append("hung")
            await asyncio.Event().wait()
        slow = (self.kind, branch) == ("cancelled", "security_review")
        try:
            await asyncio.sleep(60 if slow else 0.02)
        except asyncio.CancelledError:
            self.attempts[branch].append("cancelled")
            raise
        first = not self.attempts[branch]
        if branch == "security_review" and (
            self.kind == "swallowed" or (self.kind in ("retried", "siblings") and first)
        ):
            self.attempts[branch].append("failed")
            raise RuntimeError("scanner unavailable")
        if (self.kind, branch) == ("error_as_data", "security_review"):
            self.attempts[branch].append("failed")
            return {"error": "scanner unavailable"}
        self.attempts[branch].append("succeeded")
        return f"{branch} passed"

    def finish(self):
        if self.kind == "parent_error":
            raise RuntimeError("release gate crashed")
        return "release appr" if self.kind == "cut_off" else "release approved"

    def finish_reason(self, calls):
        """Why a reply of the parent's model ended, in OpenAI's words. None outside TOOL_LOOP."""
        if self.kind not in TOOL_LOOP:
            return None
        return "tool_calls" if calls else "length" if self.kind == "cut_off" else "stop"

    def check(self):
        """Exits if the run did not do what its scenario says."""
        branch = {
            "skipped": [],
            "denied": [],
            "swallowed": ["failed"],
            "error_as_data": ["failed"],
            "retried": ["failed", "succeeded"],
            "siblings": ["failed", "succeeded"],
        }
        branch |= {"cancelled": ["cancelled"], "hung": ["hung"]}
        parent = {
            "parent_error": ["error"],
            "paused": ["paused", "success"],
            "denied": ["paused", "success"],
            "hung": ["hung"],
        }
        # At a limit, some frameworks raise and the others return as usual.
        if self.kind in ("step_limit", "cut_off"):
            parent[self.kind] = ["error"] if self.parent == ["error"] else ["stopped"]
        expected = branch.get(self.kind, ["succeeded"]), parent.get(self.kind, ["success"])
        no_limit = self.kind == "step_limit" and not 1 < len(self.attempts["tests"]) < 10
        left_out = self.kind in TOOL_LOOP and not all(self.attempts.values())
        if no_limit or left_out or (self.attempts["security_review"], self.parent) != expected:
            sys.exit(f"{self.scenario} went otherwise: {self.attempts} {self.parent}")


async def within_limit(work, branch="security_review"):
    """What a tool with its own timeout does."""
    try:
        return str(await asyncio.wait_for(work, 1 if branch == "security_review" else 60))
    except TimeoutError:
        return "timed out"


def scrub(node):
    if isinstance(node, list):
        return [scrub(item) for item in node]
    if isinstance(node, dict):
        if node.get("key") == "exception.stacktrace":
            return {"key": node["key"], "value": {"stringValue": "<stacktrace>"}}
        return {
            key: base64.b64decode(value).hex()
            if key in ("traceId", "spanId", "parentSpanId")
            else scrub(value)
            for key, value in node.items()
        }
    if isinstance(node, str):
        node = re.sub(r"(?s)Traceback \(most recent call last\).*", "<stacktrace>", node)
        return re.sub(r"/(?:tmp|work|root|home|usr|opt)/[\w./+-]+", "<path>", node)
    return node


class JsonLines(SpanExporter):
    def __init__(self):
        self.lines = []

    def export(self, spans):
        request = MessageToDict(encode_spans(spans), use_integers_for_enums=True)
        self.lines.append(json.dumps(scrub(request), separators=(",", ":")) + "\n")
        return SpanExportResult.SUCCESS


class TraceIds(SpanProcessor):
    def __init__(self):
        self.seen = set()

    def on_start(self, span, parent_context=None):
        self.seen.add(trace.format_trace_id(span.context.trace_id))


def read_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flag = partial(parser.add_argument, action="store_true")
    parser.add_argument("scenarios", nargs="*", help="all of them, if none is named")
    flag("--instrumented", help="use otelquorum.instrument() in place of an exporter")
    flag("--send", help="send the spans to the daemon at OTELQUORUM_URL, and save nothing")
    flag("--traceloop", help="LangGraph: trace with Traceloop in place of OpenInference")
    parser.add_argument(
        "--check",
        choices=["passes", "fails"],
        help="pydantic-ai and LangGraph: security_review calls otelquorum.result()",
    )
    parser.add_argument("--into", type=Path, default=CAPTURES, help="where to save the captures")
    given = parser.parse_args()
    if given.send and not os.environ.get("OTELQUORUM_URL"):
        parser.error("--send needs OTELQUORUM_URL")
    return given


options = read_options()
exporter, trace_ids = JsonLines(), TraceIds()
provider = TracerProvider(resource=Resource({"service.name": "release-bot"}))
provider.add_span_processor(trace_ids)
trace.set_tracer_provider(provider)
if options.instrumented:
    if not options.send:
        otelquorum.configure(exporter=exporter)
    otelquorum.instrument()
elif options.send:
    stock = OTLPSpanExporter(os.environ["OTELQUORUM_URL"] + "/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(stock))
else:
    provider.add_span_processor(SimpleSpanProcessor(exporter))


def outer_span():
    return trace.get_tracer("release-bot").start_as_current_span("handle_request")


async def attempt(review, run):
    at_a_limit = run.kind in ("step_limit", "cut_off")
    try:
        await review(run)
        run.parent.append("stopped" if at_a_limit else "success")
    except Exception as error:
        run.parent.append("error")
        if at_a_limit:
            print(f"{run.scenario} raised {error!r}", file=sys.stderr)
        elif "release gate crashed" not in str(error):
            raise


async def play(review, scenario, report):
    runs = [Run(scenario)]
    if scenario == "concurrent":
        runs = [Run("ok"), Run("skipped", "run-2")]
        with outer_span():
            await asyncio.gather(*(attempt(review, run) for run in runs))
    elif scenario == "hung":
        parent = asyncio.create_task(attempt(review, runs[0]))
        while not (all(runs[0].attempts.values()) or parent.done()):
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.5)  # for the other branches' spans to end
        runs[0].parent.append("hung")
    else:
        await attempt(review, runs[0])
    for run in runs:
        run.check()
    if not provider.force_flush():
        sys.exit(f"{scenario}: the spans were not delivered")
    report(scenario, runs)
    if scenario == "hung":
        os._exit(0)


def main(framework, review, packages, how):
    """Plays the scenarios. `how` maps each one's name to how this framework does it."""
    how = how | {"hung": "As ok, but security_review waits for ever; os._exit ends the process."}
    if unknown := [name for name in options.scenarios if name not in how]:
        sys.exit(f"no scenario {unknown[0]!r}: choose from {', '.join(how)}")

    def show(scenario, runs):
        print(json.dumps({"scenario": scenario, "trace_ids": sorted(trace_ids.seen)}), flush=True)

    def save(scenario, runs):
        folder = options.into / framework / ("instrumented" if options.instrumented else "")
        folder.mkdir(parents=True, exist_ok=True)
        packed = gzip.compress("".join(exporter.lines).encode(), mtime=0)
        (folder / f"{scenario}.jsonl.gz").write_bytes(packed)
        if options.instrumented:
            return
        path = folder / "about.json"
        scenarios = json.loads(path.read_text())["scenarios"] if path.exists() else {}
        scenarios[scenario] = {
            "truth": STORIES[scenario.split("__")[0]],
            "how": how[scenario],
            "spans": len(exporter.lines),
            "runs": [{"id": r.id, "parent": r.parent, "branches": r.attempts} for r in runs],
        }
        about = {
            "app": "apps/" + Path(inspect.getfile(review)).name,
            "versions": {name: version(name) for name in [*packages, "opentelemetry-sdk"]},
            "scenarios": scenarios,
        }
        path.write_text(json.dumps(about, indent=1) + "\n")

    # `hung` ends the process, so it goes last.
    for scenario in sorted(options.scenarios or how, key=lambda name: name == "hung"):
        exporter.lines.clear()
        trace_ids.seen.clear()
        asyncio.run(play(review, scenario, show if options.send else save))
