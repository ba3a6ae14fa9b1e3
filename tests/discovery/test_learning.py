"""Discovery from live spans: suspects, late and split traces, load, and bounds."""

import random
import re

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otelquorum.discovery import history, learner, sampler
from otelquorum.otlp import decode_json
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.matcher import Matcher
from tests.support import spans
from tests.support.agents import agent, chat, loop, tool, workflow
from tests.support.captures import FRAMEWORKS, TELLING, Capture, body_of, shuffled_batches
from tests.support.discovery import Discovery, runs
from tests.support.facts import at
from tests.support.traces import span

WHOLE = ["tests", "security", "docs"]
SKIP = ["tests", "docs"]


@pytest.fixture
def replica(tmp_path):
    made = []

    def make(url=f"sqlite:///{tmp_path}/db", **options):
        made.append(Discovery(url, **options))
        return made[-1]

    yield make
    for each in made:
        each.database.close()


def counts(found):
    return {name: (each["runs"], each["suspects"]) for name, each in found.items()}


def test_each_kind_of_suspect(replica):
    sent = runs(*[WHOLE] * 27, SKIP, ["tests", "security", "docs!"], ["tests!", *WHOLE])
    sent += [*runs(WHOLE, first=50), chat("review/chat", 6, finish="length", trace="review 50")]
    sent += [agent(trace="crashed", failed=True)]
    found = replica().export(sent).wait()["review"]
    assert (found["runs"], found["suspects"]) == (32, 3)
    assert found["suspect_kinds"] == {"missing_step": 1, "failed_call": 1, "stopped_early": 1}
    assert [(s["id"], s["runs"]) for s in found["steps"]] == [
        ("tests", 30),
        ("security", 29),
        ("docs", 30),
    ]


def test_an_early_skip_becomes_a_suspect_once_the_step_proves_usual(replica):
    discovery = replica()
    found = discovery.export(runs(SKIP, WHOLE)).wait()["review"]
    assert (found["suspects"], found["policy"]) == (0, None)
    assert found["note"].startswith("Too little data")
    assert counts(discovery.export(runs(*[WHOLE] * 28, first=2)).wait()) == {"review": (30, 1)}


def test_a_late_span_clears_a_suspect_and_a_repeat_counts_once(replica):
    discovery, sent = replica(), runs(*[WHOLE] * 30)
    assert counts(discovery.export(sent[1:]).wait()) == {"review": (30, 1)}
    assert counts(discovery.export(sent).wait()) == {"review": (30, 0)}


def test_a_sub_agent_stops_being_a_workflow_when_its_slow_caller_ends(replica):
    discovery = replica().export([tool("review/critic/search"), agent("review/critic")])
    assert discovery.wait(5) == {}
    assert counts(discovery.wait(3000)) == {"critic": (1, 0)}
    assert counts(discovery.export([agent()]).wait()) == {"review": (1, 0)}


def test_a_lost_span_makes_no_suspect(replica):
    sent = [*runs(*[WHOLE] * 29, SKIP), tool("review/lost/security", trace="review 29")]
    assert counts(replica().export(sent).wait()) == {"review": (30, 0)}


def test_replicas_sum_their_runs_even_if_they_split_each_trace(replica, database_url):
    sent, one, other = runs(*[WHOLE] * 29, SKIP), replica(database_url), replica(database_url)
    one.export(sent[::2]).wait(0)
    other.export(sent[1::2]).wait(0)
    assert counts(replica(database_url).wait()) == {"review": (30, 1)}


def test_a_hand_written_loop_is_found_though_its_parent_arrives_first(replica):
    discovery = replica().export([span("review", 0, 99)])
    [found] = discovery.export(loop([("tests", "ok")], [("docs", "ok")])).wait().values()
    assert [step["id"] for step in found["steps"]] == ["tests", "docs"]


def test_plain_traffic_the_sdk_and_covered_workflows_are_not_listed(replica):
    discovery = replica(matcher=Matcher([Policy.model_validate({"workflows": [workflow()]})]))
    discovery.export(
        [span("GET/celery.run/work", trace="web"), span("GET/celery.run", trace="web")]
    )
    discovery.export(
        [span("GET", trace="web"), span("ask", trace="q"), chat("ask/c", 1, trace="q")]
    )
    discovery.export(
        [tool("review/critic/search"), agent("review/critic"), *runs(WHOLE, name="sdk")]
    )
    discovery.wait(0)
    discovery.export([agent(), spans.claim("r", trace_id=runs([], name="sdk")[0].trace_id)])
    assert counts(discovery.export(runs(WHOLE, name="other")).wait()) == {"other": (1, 0)}


def served(path, name, trace, kind=Span.SPAN_KIND_SERVER):
    made = span(path, trace=trace, kind=kind)
    made.name = name
    return made


def test_a_web_endpoint_is_a_workflow_only_if_it_calls_a_model(replica):
    def request(name, steps):
        plumbing = [f"{name} http send", "middleware - query", "vendor.end_of_trace"]
        inside = enumerate([*plumbing, *steps])
        sent = [served(f"r/{n}", each, name, Span.SPAN_KIND_INTERNAL) for n, each in inside]
        sent += [served("r/a", "POST /pay", name), served("r/b", "shop.Stock/Get", name)]
        return [*sent, served("r", name, name)]

    discovery = replica().export(request("GET /cart", ["load", "render"]))
    discovery.export([*request("POST /ask", ["load", "rank"]), chat("r/c", 1, trace="POST /ask")])
    found = {name: [s["id"] for s in each["steps"]] for name, each in discovery.wait().items()}
    assert found == {"POST /ask": ["load", "rank"]}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_stacks_skip_is_its_only_suspect_in_any_order_of_arrival(replica, framework, monkeypatch):
    monkeypatch.setattr("otelquorum.discovery.learner._SECONDS_PER_STAGE", 0)  # a trace at a time
    discovery, chance = replica(), random.Random(framework)
    paused = [c.scenario for c in TELLING if c.framework == framework and c.scenario == "paused"]
    scenarios = ["ok"] * 8 + ["retried", "skipped", *paused]
    for number, scenario in enumerate(scenarios):
        for batch in shuffled_batches(Capture(framework, scenario).spans(at(number)), chance):
            body = body_of(batch)
            discovery.ingest(decode_json.decode(_with_other_ids(body, number)))
    found = max(discovery.wait().values(), key=lambda each: each["runs"])
    assert (found["runs"], found["suspect_kinds"]) == (len(scenarios), {"missing_step": 1})


def _with_other_ids(body, number):
    return re.sub(rb'("traceId": "|"stringValue": "e-)..', rb"\g<1>%02x" % number, body)


def test_under_a_flood_it_reads_whole_traces_and_then_all_again(replica, monkeypatch):
    monkeypatch.setattr(sampler, "BURST_SPANS", 200)
    monkeypatch.setattr(sampler, "_SPANS_BETWEEN_LEVELS", 50)
    monkeypatch.setattr(sampler, "_SPARE_SECONDS_TO_LOWER_LEVEL", 0.05)
    monkeypatch.setattr(sampler, "_MAX_TIME_SHARE", 1000)
    discovery, sent = replica(), runs(*[WHOLE] * 600)
    for start in range(0, 2400, 40):  # the first call of every run, and only later the rest
        discovery.export(sent[start : start + 40 : 4])
    assert discovery.sampler.level > 1
    while discovery.sampler.level:
        discovery.wait(1)
    read, suspects = counts(discovery.export([s for n, s in enumerate(sent) if n % 4]).wait())[
        "review"
    ]
    discovery.wait()
    assert (200 < read < 600, suspects) == (True, 0)
    assert counts(discovery.export(runs(*[WHOLE] * 9, first=600)).wait())["review"] == (read + 9, 0)


def test_totals_outlast_the_history_and_one_off_names_displace_no_workflow(replica, monkeypatch):
    monkeypatch.setattr(history, "MAX_RUNS", 40)
    monkeypatch.setattr(learner, "MAX_WORKFLOWS", 5)
    discovery = replica()
    for first in range(0, 120, 20):
        discovery.export(runs(SKIP, *[WHOLE] * 19, first=first)).wait(400)
    found = discovery.export([s for n in range(20) for s in runs(WHOLE, name=f"w{n}")]).wait(400)
    assert (len(found), counts(found)["review"], found["review"]["finished_runs"]) == (
        5,
        (120, 6),
        40,
    )
    with discovery.database.read() as snapshot:
        assert snapshot.discovery.traces([runs([])[0].trace_id.hex()]) == {}


def test_a_run_that_outlasts_its_stored_spans_is_no_suspect(replica):
    discovery = replica().export([*runs(*[WHOLE] * 30), tool("review/security")])
    discovery.wait(10_000)
    slow = [tool("review/tests"), tool("review/docs"), agent(end=10_000)]
    assert counts(discovery.export(slow).wait()) == {"review": (30, 0)}
