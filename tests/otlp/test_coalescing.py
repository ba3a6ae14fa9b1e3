import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otelquorum.ingest import coalescer
from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_json, parsed
from otelquorum.otlp.spans import Rejections
from tests.support.daemon import JSON, PROTOBUF
from tests.support.helpers import manifest
from tests.support.spans import freeze, span, to_json, to_protobuf


@pytest.mark.parametrize(("encode", "headers"), [(to_protobuf, PROTOBUF), (to_json, JSON)])
def test_each_of_many_concurrent_exports_gets_its_own_reply(start, encode, headers):
    daemon = start()

    def send(number):
        body = encode([freeze(f"r{number}", manifest()), *[span(span_id=b"?")] * (number % 3)])
        reply = daemon.send_http(body[:-1] if number % 10 == 0 else body, headers)
        if reply.status != 200:
            return reply.status
        if headers is JSON:
            return Parse(reply.data, ExportTraceServiceResponse()).partial_success.rejected_spans
        return ExportTraceServiceResponse.FromString(reply.data).partial_success.rejected_spans

    with ThreadPoolExecutor(30) as senders:
        replies = list(senders.map(send, range(200)))
    assert replies == [400 if number % 10 == 0 else number % 3 for number in range(200)]
    stored = daemon.request("GET", "/api/v1/runs?limit=1000").json()["runs"]
    assert {run["run_id"] for run in stored} == {f"r{n}" for n in range(200) if n % 10}


@pytest.mark.parametrize("rows", [1, 2, 3, 100])
def test_json_exports_keep_their_own_rejections_across_chunks(monkeypatch, rows):
    monkeypatch.setattr(parsed, "_ROWS", rows)
    counts = [0, 2, 0, 0, 1, 3, 4]
    bodies = [to_json([span(span_id=b"?")] * count) for count in counts]
    exports = extract(decode_json.decode(*bodies), 0).exports
    assert [exports[number].rejections().spans for number in range(len(counts))] == counts


def groups_of(monkeypatch, senders):
    """Sends ten rounds in one window of time, and one more in the next. In each round the senders
    come one after another, and the commit outlasts them. Returns the last round's group sizes."""
    now, sizes, is_committed = [0.0], [], asyncio.Event()
    monkeypatch.setattr(coalescer, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(coalescer, "_BUSY_EXPORTS_PER_WINDOW", 10)
    monkeypatch.setattr(coalescer, "_LINGER_SECONDS", 3600)

    async def handle(bodies):
        sizes.append(len(bodies))
        await is_committed.wait()
        return [Rejections()] * len(bodies)

    async def send():
        gatherer = coalescer.Coalescer(handle)
        for now[0] in [0.0] * 10 + [0.6]:
            sizes.clear()
            is_committed.clear()
            replies = []
            for _ in range(senders):
                replies.append(asyncio.create_task(gatherer.export(b"")))
                await asyncio.sleep(0.001)
            is_committed.set()
            await asyncio.wait_for(asyncio.gather(*replies), 60)

    asyncio.run(send())
    return sizes


def test_a_group_waits_for_its_usual_senders_and_no_longer(monkeypatch):
    assert groups_of(monkeypatch, 5) == [5]


def test_a_lone_sender_never_waits(monkeypatch):
    assert groups_of(monkeypatch, 1) == [1]
