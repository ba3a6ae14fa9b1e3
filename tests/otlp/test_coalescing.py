from concurrent.futures import ThreadPoolExecutor

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.daemon import PROTOBUF
from tests.support.helpers import manifest
from tests.support.spans import freeze, span, to_protobuf


def test_each_of_many_concurrent_exports_gets_its_own_reply(start):
    daemon = start()

    def send(number):
        body = to_protobuf([freeze(f"r{number}", manifest()), *[span(span_id=b"?")] * (number % 3)])
        reply = daemon.send_http(body[:-1] if number % 10 == 0 else body, PROTOBUF)
        if reply.status != 200:
            return reply.status
        return ExportTraceServiceResponse.FromString(reply.data).partial_success.rejected_spans

    with ThreadPoolExecutor(30) as senders:
        replies = list(senders.map(send, range(200)))
    assert replies == [400 if number % 10 == 0 else number % 3 for number in range(200)]
    stored = daemon.request("GET", "/api/v1/runs?limit=1000").json()["runs"]
    assert {run["run_id"] for run in stored} == {f"r{n}" for n in range(200) if n % 10}
