"""The programs that otelquorum is compared with. Each function returns a workload's CPU time."""

import json
import os
import pickle
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import harness, senders
from benchmarks.exports import Workload

_ROOT = Path(__file__).parents[1]
COLLECTOR, PHOENIX = _ROOT / ".tools/collector/bin/otelcol", _ROOT / ".tools/phoenix/bin/phoenix"


class _Server(NamedTuple):
    grpc: str
    url: str


def bare_parsing(workload: Workload) -> float:
    started = time.process_time()
    for export in workload.exports:
        ExportTraceServiceRequest.FromString(export.body)
    return time.process_time() - started


def collector(workload: Workload, transport: str, clients: int) -> float:
    """OTLP receiver to span metrics, whose `calls` must add up to the spans sent."""
    grpc, http = _free_address(), _free_address()
    with _metrics_sink() as (sink, calls):
        protocols = {
            "grpc": {"endpoint": grpc, "max_recv_msg_size_mib": 64},
            "http": {"endpoint": http, "max_request_body_size": 64 * 2**20},
        }
        config = {
            "receivers": {"otlp": {"protocols": protocols}},
            "connectors": {"span_metrics": {"metrics_flush_interval": "500ms"}},
            "exporters": {"otlp_http": {"endpoint": sink, "compression": "none"}},
            "service": {
                "telemetry": {"metrics": {"level": "none"}},
                "pipelines": {
                    "traces": {"receivers": ["otlp"], "exporters": ["span_metrics"]},
                    "metrics": {"receivers": ["span_metrics"], "exporters": ["otlp_http"]},
                },
            },
        }
        with _running([str(COLLECTOR), f"--config=yaml:{json.dumps(config)}"], {}, http) as pid:
            before = harness.cpu_seconds(pid)
            senders.flood([_Server(grpc, f"http://{http}")], transport, workload.exports, clients)
            harness.wait_until(lambda: calls[-1] == workload.spans, "the Collector's count")
            return harness.cpu_seconds(pid) - before


def phoenix(workload: Workload) -> float:
    """Its gRPC port binds every address, so it gets a network of its own, with only loopback."""
    script = 'ip link set lo up && exec "$0" -m benchmarks.baselines'
    command = ["unshare", "--net", "--map-root-user", "sh", "-c", script, sys.executable]
    sent = pickle.dumps((workload, harness.CORES))
    return float(subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True).stdout)


def _phoenix_here(workload: Workload) -> float:
    server = _Server("127.0.0.1:4317", "http://127.0.0.1:6006")
    with harness.scratch_folder() as folder:
        environment = {
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_WORKING_DIR": str(folder),
        }

        def is_stored() -> bool:  # it acknowledges from memory
            with closing(sqlite3.connect(folder / "phoenix.db")) as database:
                [(count,)] = database.execute("SELECT count(*) FROM spans")
                return bool(count == workload.spans)

        with _running([str(PHOENIX), "serve"], environment, "127.0.0.1:6006") as pid:
            time.sleep(5)  # its start-up goes on after it listens
            before = harness.cpu_seconds(pid)
            senders.flood([server], "grpc", workload.exports, 1)
            harness.wait_until(is_stored, "Phoenix's count")
            return harness.cpu_seconds(pid) - before


@contextmanager
def _running(command: list[str], environment: Mapping[str, str], address: str) -> Iterator[int]:
    def is_listening() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} did not start")
        host, port = address.split(":")
        with suppress(OSError), socket.create_connection((host, int(port))):
            return True
        return False

    with subprocess.Popen(
        harness.pinned(*command),
        env=os.environ | dict(environment),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            harness.wait_until(is_listening, "a listener")
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def _metrics_sink() -> Iterator[tuple[str, list[int]]]:
    calls = [0]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            resources = ExportMetricsServiceRequest.FromString(body).resource_metrics
            metrics = (
                m for each in resources for scope in each.scope_metrics for m in scope.metrics
            )
            points = (p for m in metrics if m.name.endswith("calls") for p in m.sum.data_points)
            calls.append(sum(point.as_int for point in points))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", calls
        finally:
            server.shutdown()


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


if __name__ == "__main__":
    given, harness.CORES[:] = pickle.load(sys.stdin.buffer)
    print(_phoenix_here(given))
