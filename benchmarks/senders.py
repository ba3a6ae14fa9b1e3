"""OTLP senders for each transport. Requests are encoded before the measurement starts."""

import base64
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import grpc
import urllib3
from google.protobuf.json_format import MessageToJson
from isal import igzip
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.exports import Export

TRANSPORTS = ("grpc", "grpc-gzip", "http", "http-gzip", "http-json")
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_ID = re.compile(r'("(?:traceId|spanId|parentSpanId)": ")([^"]*)')


class Server(Protocol):
    @property
    def grpc(self) -> str: ...
    @property
    def url(self) -> str: ...


class Sender(NamedTuple):
    prepare: Callable[[bytes], bytes]
    send: Callable[[bytes], object]


def flood(servers: Sequence[Server], transport: str, exports: list[Export], clients: int) -> float:
    """Sends the requests round-robin, and returns the seconds until the last reply."""
    senders = [connect(server, transport) for server in servers]
    bodies = iter([senders[0].prepare(export.body) for export in exports])

    def send(client: int) -> None:
        for body in bodies:
            senders[client % len(senders)].send(body)

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, range(clients)))
    return time.perf_counter() - started


def connect(daemon: Server, transport: str) -> Sender:
    zipped = transport.endswith("-gzip")
    if transport.startswith("grpc"):
        compression = grpc.Compression.Gzip if zipped else None
        channel = grpc.insecure_channel(daemon.grpc, compression=compression)
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_EXPORT)
        return Sender(bytes, export)

    pool = urllib3.PoolManager(maxsize=256, retries=False)
    is_json = transport == "http-json"
    headers = {"Content-Type": "application/json" if is_json else "application/x-protobuf"}
    if zipped:
        headers["Content-Encoding"] = "gzip"

    def send(body: bytes) -> None:
        response = pool.request("POST", f"{daemon.url}/v1/traces", body=body, headers=headers)
        if response.status != 200:
            raise RuntimeError(f"HTTP {response.status}: {response.data!r}")

    return Sender(to_json if is_json else igzip.compress if zipped else bytes, send)


def to_json(body: bytes) -> bytes:
    request = ExportTraceServiceRequest.FromString(body)
    text = MessageToJson(request, indent=None, use_integers_for_enums=True)
    return _ID.sub(lambda found: found[1] + base64.b64decode(found[2]).hex(), text).encode()
