"""What exporters send, and what they get back."""

import gzip
import json
import threading
import zlib
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import grpc
import pytest
from google.protobuf.json_format import MessageToJson
from google.rpc.status_pb2 import Status
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.support.daemon import EXPORT, JSON, PROTOBUF
from tests.support.helpers import ending, eventually, manifest, statuses, unique
from tests.support.spans import TRACE_ID, claim, freeze, receipt, span, to_json, to_protobuf

LIMIT = 64 * 2**20
EXPORTERS = {
    "grpc": lambda d: over_grpc.OTLPSpanExporter(d.grpc, insecure=True),
    "grpc-gzip": lambda d: over_grpc.OTLPSpanExporter(
        d.grpc, insecure=True, compression=grpc.Compression.Gzip
    ),
    "grpc-deflate": lambda d: over_grpc.OTLPSpanExporter(
        d.grpc, insecure=True, compression=grpc.Compression.Deflate
    ),
    "http": lambda d: over_http.OTLPSpanExporter(f"{d.url}/v1/traces"),
    "http-gzip": lambda d: over_http.OTLPSpanExporter(
        f"{d.url}/v1/traces", compression=Compression.Gzip
    ),
    "http-deflate": lambda d: over_http.OTLPSpanExporter(
        f"{d.url}/v1/traces", compression=Compression.Deflate
    ),
}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_stock_sdk_and_its_exporters(daemon, exporter):
    provider, run = TracerProvider(), {"otelquorum.run.id": unique()}
    provider.add_span_processor(BatchSpanProcessor(EXPORTERS[exporter](daemon)))
    tracer = provider.get_tracer("agent")
    owed = json.dumps(manifest({"id": "tests", "evidence": "span"}, "security"))
    with tracer.start_as_current_span("parent", attributes=run | {"otelquorum.parent": True}):
        tracer.start_span("otelquorum.freeze", attributes=run | {"otelquorum.manifest": owed}).end()
        tracer.start_span("tests", attributes=run | {"otelquorum.branch.id": "tests"}).end()
    provider.shutdown()

    judged = daemon.run(run["otelquorum.run.id"])
    assert ending(judged) == ("false_complete", "missing_required")
    assert statuses(judged) == {"tests": "covered", "security": "missing"}


@pytest.mark.parametrize(
    ("headers", "body", "reply"),
    [(PROTOBUF, b"", b""), (PROTOBUF, to_protobuf([span()]), b""), (JSON, b"{}", b"{}")],
    ids=["empty", "no facts", "json"],
)
def test_a_full_success_is_an_empty_reply_in_the_same_encoding(one_daemon, headers, body, reply):
    response = one_daemon.send_http(body, headers)
    assert (response.status, response.data) == (200, reply)
    assert response.headers["Content-Type"] == headers["Content-Type"]


def test_one_span_in_every_spelling_is_one_receipt(daemon):
    run_id = unique()
    sent = [receipt(run_id, "tests", failed=True)]

    def respell(each):
        each |= {"traceId": each["traceId"].upper(), "newField": {"a": [1]}}
        each["endTimeUnixNano"] = int(each["endTimeUnixNano"])

    base64_ids = MessageToJson(ExportTraceServiceRequest.FromString(to_protobuf(sent))).encode()
    for body, headers in [
        (to_protobuf(sent) + b"\xf8\x06\x01", PROTOBUF),
        (to_json(sent, edit=respell), {"Content-Type": "Application/JSON; charset=utf-8"}),
        (b"\xef\xbb\xbf" + to_json(sent), JSON),
        (base64_ids, JSON),
        (
            gzip.compress(base64_ids[:50]) + gzip.compress(base64_ids[50:]),
            JSON | {"Content-Encoding": "gzip"},
        ),
    ]:
        assert daemon.send_http(body, headers).data in (b"", b"{}")

    run = daemon.run(run_id)
    assert [r["status"] for r in run["receipts"]] == ["failed"]
    assert run["trace_ids"] == [TRACE_ID.hex()]


def test_a_batch_sent_again_with_one_more_span(daemon):
    run_id = unique()
    batch = [freeze(run_id, manifest()), receipt(run_id, "tests")]
    daemon.export(*batch)
    daemon.export(*batch, receipt(run_id, "security"))
    assert [r["branch_id"] for r in daemon.run(run_id)["receipts"]] == ["tests", "security"]


@pytest.mark.parametrize("listener", ["grpc", "http"])
def test_512_spans_of_100_kb(one_daemon, listener):
    run_id, prompt = unique(), {"gen_ai.input.messages": "x" * 100_000}
    sent = [freeze(run_id, manifest("a")), receipt(run_id, "a", prompt)]
    getattr(one_daemon, f"send_{listener}")(to_protobuf(sent + [span(prompt) for _ in range(511)]))
    assert statuses(one_daemon.run(run_id)) == {"a": "covered"}


DEEP = b'{"resourceSpans": [{"x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}]}"
GZIP = {"Content-Encoding": "gzip"}
REFUSED = {
    "not protobuf": (b"\xff\xff\xff", PROTOBUF, 400, "not a protobuf"),
    "cut protobuf": (to_protobuf([span()])[:-3], PROTOBUF, 400, "not a protobuf"),
    "JSON as protobuf": (to_json([span()]), PROTOBUF, 400, "looks like JSON"),
    "cut JSON": (b'{"resourceSpans": [', JSON, 400, "not valid JSON"),
    "a list": (b"[]", JSON, 400, "JSON object"),
    "wrong shape": (b'{"resourceSpans": {}}', JSON, 400, "must be a list"),
    "snake case": (b'{"resource_spans": []}', JSON, 400, "resourceSpans"),
    "deep": (DEEP, JSON, 400, "nested too deeply"),
    "not gzip": (b"plain text", PROTOBUF | GZIP, 400, "not valid gzip"),
    "cut gzip": (gzip.compress(to_protobuf([claim("r")]))[:-9], PROTOBUF | GZIP, 400, "gzip"),
    "cut deflate": (
        zlib.compress(b"abc" * 99)[:-6],
        JSON | {"Content-Encoding": "deflate"},
        400,
        "ends early",
    ),
    "zstd": (b"", PROTOBUF | {"Content-Encoding": "zstd"}, 415, "use gzip"),
    "text": (b"", {"Content-Type": "text/plain"}, 415, "application/x-protobuf"),
}


def message_of(response):
    if response.headers["Content-Type"] == "application/json":
        return response.json()["message"]
    return Status.FromString(response.data).message


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_is_refused_by_name_and_the_daemon_serves_on(one_daemon, case):
    body, headers, status, cause = REFUSED[case]
    response = one_daemon.send_http(body, headers)
    assert response.status == status
    assert cause in message_of(response)
    if status == 400:
        assert response.headers["Content-Type"] == headers["Content-Type"]
    assert one_daemon.send_http(b"").status == 200


def test_other_signals_and_methods_are_refused(one_daemon):
    response = one_daemon.request("POST", "/v1/metrics", body=b"", headers=PROTOBUF)
    assert (response.status, message_of(response)) == (
        404,
        "otelquorum takes only traces, at /v1/traces",
    )
    assert one_daemon.request("GET", "/v1/traces").status == 405


@pytest.mark.parametrize("service", ["metrics.v1.MetricsService", "logs.v1.LogsService"])
def test_another_signal_over_grpc_is_told_how_to_stop_and_is_no_lost_export(one_daemon, service):
    before = one_daemon.metric("exports_refused_total")
    with grpc.insecure_channel(one_daemon.grpc) as channel, pytest.raises(grpc.RpcError) as error:
        channel.unary_unary(f"/opentelemetry.proto.collector.{service}/Export")(b"", timeout=60)
    assert error.value.code() == grpc.StatusCode.UNIMPLEMENTED
    assert "OTEL_METRICS_EXPORTER=none" in error.value.details()
    assert one_daemon.metric("exports_refused_total") == before


def padded_to(size):
    overhead = len(to_protobuf([span({"prompt": "x" * (size - 1000)})])) - (size - 1000)
    return to_protobuf([span({"prompt": "x" * (size - overhead)})])


@pytest.mark.parametrize("how", ["plain", "gzip", "chunked"])
def test_http_takes_64_mib_after_decompression_and_no_more(one_daemon, how):
    def send(body):
        if how == "gzip":
            return one_daemon.send_http(gzip.compress(body, 1), PROTOBUF | GZIP)
        return one_daemon.send_http(iter([body]) if how == "chunked" else body)

    assert send(padded_to(LIMIT)).status == 200
    response = send(padded_to(LIMIT + 1))
    assert response.status == 413
    assert "64 MiB" in message_of(response)


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_grpc_takes_64_mib_after_decompression_and_no_more(one_daemon, compression):
    one_daemon.send_grpc(padded_to(LIMIT), compression=compression)
    with pytest.raises(grpc.RpcError) as refusal:
        one_daemon.send_grpc(padded_to(LIMIT + 1), compression=compression)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "google.rpc.retryinfo-bin" not in dict(refusal.value.trailing_metadata())


def test_grpc_refuses_what_it_cannot_decode_for_good(one_daemon):
    with pytest.raises(grpc.RpcError) as refusal:
        one_daemon.send_grpc(b"\xff\xff\xff")
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_the_grpc_health_service(one_daemon, compression):
    request = health_pb2.HealthCheckRequest()
    request.MergeFromString(b"\x12\x64" + bytes(100))  # an unknown field, worth compressing
    with grpc.insecure_channel(one_daemon.grpc, compression=compression) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(request)
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_an_unknown_field_in_an_attribute_loses_nothing(one_daemon):
    run_id = unique()
    sent = receipt(run_id, "a", {"error.type": "Timeout"})
    for pair in sent.attributes:
        pair.MergeFromString(b"\x78\x01")
    one_daemon.export(sent)
    assert [r["status"] for r in one_daemon.run(run_id)["receipts"]] == ["failed"]


def test_a_large_request_whose_resource_comes_last_on_the_wire(one_daemon):
    def delimited(tag, content):
        length = Span(name="x" * len(content)).SerializeToString()[1 : -len(content)]
        return tag + length + content

    run_id, prompt = unique(), {"prompt": "x" * 2**20}
    sent = [receipt(None, f"branch-{n}", prompt) for n in range(12)]
    [whole] = ExportTraceServiceRequest.FromString(
        to_protobuf(sent, {"otelquorum.run.id": run_id})
    ).resource_spans
    scope, resource = whole.scope_spans[0].SerializeToString(), whole.resource.SerializeToString()
    body = delimited(b"\x0a", delimited(b"\x12", scope) + delimited(b"\x0a", resource))
    assert not one_daemon.send_grpc(body).error_message
    assert len(one_daemon.run(run_id)["receipts"]) == 12
    assert one_daemon.send_http(body[:-1]).status == 400


def test_millions_of_empty_things_are_refused(one_daemon):
    spans = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [{}] * 10**5}]}])
    assert one_daemon.send_http(spans.SerializeToString() * 30).status == 413
    assert one_daemon.send_http(b"[" + b"[]," * 7_000_000 + b"[]]", JSON).status == 413


def refusals(daemon):
    causes = ("malformed", "overload", "too_large")
    return {c: n for c in causes if (n := daemon.metric("exports_refused_total", cause=c))}


def test_a_connection_cut_in_mid_request_is_not_a_lost_export(start):
    daemon = start()
    address = urlsplit(daemon.url)
    with closing(HTTPConnection(address.hostname, address.port)) as connection:
        connection.request("POST", "/v1/traces", b"\x0a", PROTOBUF | {"Content-Length": "99"})
    assert eventually(lambda: refusals(daemon)) == {"overload": 1}


def test_a_grpc_call_that_is_given_up_is_not_a_lost_export(start):
    daemon, is_given_up = start(), threading.Event()
    with grpc.insecure_channel(daemon.grpc) as channel:
        export = channel.stream_unary(EXPORT)
        with pytest.raises(grpc.RpcError):
            export(iter(is_given_up.wait, True), timeout=2)
        is_given_up.set()
    assert eventually(lambda: refusals(daemon)) == {"overload": 1}


@pytest.mark.parametrize(
    ("compression", "cause"), [(None, "malformed"), (grpc.Compression.Gzip, "too_large")]
)
def test_a_grpc_message_over_the_limit_is_a_lost_export(start, compression, cause):
    daemon = start()
    with pytest.raises(grpc.RpcError):
        daemon.send_grpc(bytes(LIMIT + 1), compression=compression)
    assert eventually(lambda: refusals(daemon)) == {cause: 1}
    eventually(lambda: "64 MiB" in daemon.log)


def test_metrics_and_logs_are_not_lost_exports_but_traces_at_a_wrong_path_are(start):
    daemon = start()
    for path in ("/v1/metrics", "/v1/logs", "/v1/traces/v1/traces"):
        assert daemon.request("POST", path, body=b"", headers=PROTOBUF).status == 404
    assert refusals(daemon) == {"malformed": 1}
