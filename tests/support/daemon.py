"""The real command in a child process, and plain clients for its listeners."""

from urllib.parse import quote

import grpc
import urllib3
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client.parser import text_string_to_metric_families

from otelquorum.cli.child_daemon import ChildDaemon
from tests.support.forked import ForkedCommand, can_fork
from tests.support.helpers import COMMAND, execute
from tests.support.spans import to_protobuf

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
PROTOBUF = {"Content-Type": "application/x-protobuf"}
JSON = {"Content-Type": "application/json"}


class Daemon(ChildDaemon):
    def __init__(self, folder, command=COMMAND, environment=None, settle="200ms", **flags):
        flags = [f"--{name}={value}" for name, value in {"settle": settle, **flags}.items()]
        super().__init__(folder, flags, environment, command)
        self._pool = urllib3.PoolManager(retries=False, timeout=120, maxsize=32)

    def _spawn(self, arguments, folder, environment):
        if can_fork(arguments, environment):
            return ForkedCommand(arguments[len(COMMAND) :], folder, environment, self._log)
        return super()._spawn(arguments, folder, environment)

    def request(self, method, path, **options):
        return self._pool.request(method, self.url + path, **options)

    def post(self, collection, expect=200, **fields):
        response = self.request("POST", f"/api/v1/{collection}", json=fields)
        assert response.status == expect, response.data
        return response.json()

    def receipt(self, run_id, branch_id, **fields):
        proof = {"status": "succeeded", "digest": f"sha256:{branch_id}", "verified": True}
        return self.post("receipts", run_id=run_id, branch_id=branch_id, **proof | fields)

    def run(self, run_id, wait=""):
        """The run, or None if it is not stored."""
        name = quote(run_id, safe="").replace(".", "%2E")
        response = self.request("GET", f"/api/v1/runs/{name}?wait={wait}")
        assert response.status in (200, 404), response.data
        return response.json() if response.status == 200 else None

    def settled(self, run_id):
        run = self.run(run_id, wait="60s")
        assert run["settled"], run
        return run

    def metric(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        families = text_string_to_metric_families(self.request("GET", "/metrics").data.decode())
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"otelquorum_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def send_http(self, body, headers=PROTOBUF, **options):
        return self.request("POST", "/v1/traces", body=body, headers=headers, **options)

    def send_grpc(self, body, **options):
        with grpc.insecure_channel(self.grpc) as channel:
            reply = channel.unary_unary(EXPORT)(body, timeout=120, **options)
        return ExportTraceServiceResponse.FromString(reply).partial_success

    def export(self, *spans):
        """Sends spans that must all be accepted."""
        assert not self.send_grpc(to_protobuf(spans)).error_message

    def cli(self, *arguments, **options):
        return execute(*COMMAND, *arguments, OTELQUORUM_URL=self.url, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()
