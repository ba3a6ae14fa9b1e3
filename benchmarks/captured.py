"""A workload of real frameworks' spans, replayed with new ids: from each framework, one good run
and one that skips a branch. The expected edges are those of one copy, multiplied."""

import base64
import gzip
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import harness, senders
from benchmarks.exports import Export, Workload

_FOLDER = Path(__file__).parents[1] / "tests/captures"
_SCENARIOS = {"ok": "complete", "skipped": "false_complete"}
_HEX_ID = re.compile(r'("(?:traceId|spanId|parentSpanId)": ?")([^"]*)')
_UUID_START = re.compile(rb"[0-9a-f]{8}(?=-[0-9a-f]{4}-[0-9a-f]{4}-)")


def workload(copies: int) -> Workload:
    one, states = ExportTraceServiceRequest(), Counter[str]()
    for scenario, state in _SCENARIOS.items():
        for path in sorted(_FOLDER.glob(f"*/{scenario}.jsonl.gz")):
            one.MergeFrom(_read(path))
            states[state] += copies
    body, spans = one.SerializeToString(), sum(1 for _ in _spans(one))
    policy = (_FOLDER / "policy.yaml").read_text()
    with harness.pinned_daemon(settings=policy) as daemon:
        senders.connect(daemon, "grpc").send(body)
        edges = {edge: count * copies for edge, count in harness.edges(daemon).items()}
    return Workload([Export(_copy(body, n), spans) for n in range(copies)], states, edges, policy)


def _read(path: Path) -> ExportTraceServiceRequest:
    text = gzip.decompress(path.read_bytes()).decode()
    text = _HEX_ID.sub(lambda m: m[1] + base64.b64encode(bytes.fromhex(m[2])).decode(), text)
    request = ExportTraceServiceRequest()
    for line in text.splitlines():
        request.MergeFrom(Parse(line, ExportTraceServiceRequest(), ignore_unknown_fields=True))
    shift = time.time_ns() - max(span.end_time_unix_nano for span in _spans(request))
    for span in _spans(request):
        span.start_time_unix_nano += shift
        span.end_time_unix_nano += shift
    return request


def _copy(body: bytes, number: int) -> bytes:
    request = ExportTraceServiceRequest.FromString(_UUID_START.sub(b"%08x" % number, body))
    # A service's instance keeps its id, and the Collector counts for only 1,000 resources.
    originals = ExportTraceServiceRequest.FromString(body).resource_spans
    for copied, original in zip(request.resource_spans, originals, strict=True):
        copied.resource.CopyFrom(original.resource)
    for span in _spans(request):
        span.trace_id = span.trace_id[:12] + number.to_bytes(4)
        for link in span.links:
            link.trace_id = link.trace_id[:12] + number.to_bytes(4)
    return request.SerializeToString()


def _spans(request: ExportTraceServiceRequest) -> Iterator[Span]:
    return (s for each in request.resource_spans for scope in each.scope_spans for s in scope.spans)
