"""production.yaml gives the daemon its content, and the trace backend none. With strip.yaml, the
daemon gets none either."""

import gzip
import re
from collections import defaultdict

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from otelquorum.common import semconv
from otelquorum.common.yaml_loader import read_document
from otelquorum.graph.build import classify
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.otlp import decode_json, decode_protobuf
from otelquorum.settings import Settings
from tests.support.captures import ALL, WORKFLOW, body_of, span_in
from tests.support.collector import CONFIGS, Collector
from tests.support.daemon import JSON
from tests.support.facts import at
from tests.support.helpers import ROOT, eventually
from tests.support.sink import Sink
from tests.support.spans import span, to_protobuf
from tests.support.world import CLIENT, Graph

STRIPPING = "production strip"
# From prompts, completions, tools' descriptions and results, and errors.
SAID = [
    b"Review the release",
    b"helpful agent",
    b"release approved",
    b" passed",
    b"A reviewer.",
    b"Start the security review?",
    b"scanner unavailable",
    b"release gate crashed",
    b"<stacktrace>",
]


def exported(sink):
    """Each span that has left the Collector, as a request of its own."""
    for post in list(sink.posts):
        request = ExportTraceServiceRequest.FromString(gzip.decompress(post.body))
        for group in request.resource_spans:
            for scope in group.scope_spans:
                for each in scope.spans:
                    alone = {"scope": scope.scope, "spans": [each]}
                    entry = {"resource": group.resource, "scope_spans": [alone]}
                    yield each, ExportTraceServiceRequest(resource_spans=[entry])


def pass_through(folder, config):
    """Each capture's spans as JSON before the Collector, and as protobuf after it."""
    sent = {capture: capture.spans(at(-86_400)) for capture in ALL}
    owners = {span_in(e)["traceId"].lower(): capture for capture in sent for e in sent[capture]}
    everything, after = [e for entries in sent.values() for e in entries], defaultdict(bytes)
    with Sink() as sink, Collector(folder, sink.url, config) as collector:
        assert collector.send(body_of(everything), JSON) == 200
        eventually(lambda: collector.metric("sent_spans") == len(everything), 120)
    for each, request in exported(sink):
        after[owners[each.trace_id.hex()]] += request.SerializeToString()
    return {capture: (body_of(entries), after[capture]) for capture, entries in sent.items()}


def through(folder, body, **environment):
    """What stripping leaves of a request with one span."""
    with Sink() as sink, Collector(folder, sink.url, STRIPPING, **environment) as collector:
        assert collector.send(body) == 200
        eventually(lambda: sink.posts)
    [(stripped, request)] = exported(sink)
    return {pair.key: pair.value.string_value for pair in stripped.attributes}, request


def verdicts(batches):
    with OfflineEvaluator(Settings.model_validate({"workflows": [WORKFLOW]})) as evaluator:
        for batch in batches:
            evaluator.ingest(batch)
        evaluator.finish()
        return {run.run_id: run.verdict for run in evaluator.runs()}


def edges(path, batches):
    graph = Graph(f"sqlite:///{path}")
    with graph.closing():
        for batch in batches:
            graph.ingest(batch)
        return graph.edges()


def test_every_capture_gives_the_same_verdicts_and_edges_as_with_no_collector(tmp_path):
    before, after = zip(*pass_through(tmp_path, "production").values(), strict=True)
    was, now = (
        verdicts(map(decode_json.decode, before)),
        verdicts(map(decode_protobuf.decode, after)),
    )
    assert len(was) > len(ALL)
    assert {k: v.explanation for k, v in now.items()} == {k: v.explanation for k, v in was.items()}
    direct = edges(tmp_path / "before", map(decode_json.decode, before))
    assert edges(tmp_path / "after", map(decode_protobuf.decode, after)) == direct != {}


def test_stripped_captures_hold_nothing_that_was_said_and_their_verdicts_say_so(tmp_path):
    passed = pass_through(tmp_path, STRIPPING)
    before, after = (b"".join(bodies) for bodies in zip(*passed.values(), strict=True))
    assert [text for text in SAID if text in before] == SAID
    assert [text for text in SAID if text in after] == []

    judged = verdicts(decode_protobuf.decode(body) for _, body in passed.values())
    assert all("not visible" in v.explanation for v in judged.values() if v.state == "complete")
    not_complete = {}
    for capture, (_, body) in passed.items():
        if capture.scenario == "ok":
            found = list(verdicts([decode_protobuf.decode(body)]).values())
            if [verdict.state for verdict in found] != ["complete"]:
                not_complete[capture.framework] = ["not visible" in v.explanation for v in found]
    loops = ("anthropic_traceloop", "bedrock", "google_genai", "litellm")
    loops += ("openai_logfire", "openai_openinference")
    assert not_complete == {"llama_index_openinference": [], **{name: [True] for name in loops}}


def test_the_trace_backend_gets_stripped_spans():
    pipelines = read_document(CONFIGS / "production.yaml")["service"]["pipelines"]
    assert [
        name for name, each in pipelines.items() if "transform/strip" in each["processors"]
    ] == ["traces/sampled"]


def test_stripping_keeps_the_facts_and_what_the_graph_reads(tmp_path):
    in_the_graph = re.findall(r'"(\w+(?:\.\w+)+)"', (ROOT / classify.__file__).read_text())
    ours = (v for v in vars(semconv).values() if isinstance(v, str) and re.match(r"\w+\.\w", v))
    of_a_resource = {"service.namespace", "service.version"}
    keys = {*ours, *in_the_graph} - {semconv.__name__, semconv.__package__, *of_a_resource}
    kept, _ = through(tmp_path, to_protobuf([span(dict.fromkeys(keys, "http://host/said"))]))
    assert kept == dict.fromkeys(keys, "http://host/said") | {
        "url.full": "//host",
        "http.url": "//host",
    }


def test_content_is_gone_from_places_that_no_capture_uses(tmp_path):
    secret = {"key": "note", "value": {"string_value": "SECRET"}}
    said = {
        "a.new.framework.prompt": "SECRET",
        "db.query.text": "select 'SECRET'",
        "url.full": "https://me:SECRET@[::1]:8443/SECRET?q=SECRET@x#SECRET",
        "http.url": "SECRET",
        "gen_ai.input.messages": AnyValue(kvlist_value={"values": [secret]}),
        "gen_ai.output.messages": AnyValue(array_value={"values": [secret["value"]]}),
        "input.value": AnyValue(bytes_value=b"SECRET"),
        "output.value": "current_agent_name='SECRET')",
        "metadata": '{"user": "SECRET", "thread_id": 7}',
    }
    sent = span(said, kind=CLIENT, failed=True, events=[{"name": "SECRET", "attributes": [secret]}])
    sent.status.message = "team member 'SECRET'"
    request = ExportTraceServiceRequest.FromString(
        to_protobuf([sent], {"process.command_line": "agent SECRET", "team": "payments"})
    )
    request.resource_spans[0].scope_spans[0].scope.attributes.add(**secret)

    kept, request = through(tmp_path, request.SerializeToString())
    assert "SECRET" not in str(request)
    assert "payments" in str(request)
    assert kept == {"url.full": "//[::1]:8443"}


def test_attributes_that_a_policy_reads_can_be_kept_whole(tmp_path):
    own = {"source.id": "arxiv", "myapp.step": "scan", "url.full": "https://host/reports"}
    body = to_protobuf([span(own | {"source.id.text": "said", "not.myapp.step": "said"})])
    kept, _ = through(tmp_path, body, COLLECTOR_KEEP_ATTRIBUTES="source.id|myapp[.].*|url.full")
    assert kept == own
