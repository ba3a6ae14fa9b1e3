"""An OTLP/HTTP receiver that keeps each export as OTLP/JSON."""

import base64
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lab.recordings import Export, spans_of


def _to_json(body: bytes) -> Export:
    request = ExportTraceServiceRequest.FromString(body)
    export: Export = MessageToDict(request, use_integers_for_enums=True)
    for span in spans_of(export):
        for holder in (span, *span.get("links", ())):
            # OTLP/JSON writes ids in hex, where protobuf's JSON has base64.
            for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                holder[key] = base64.b64decode(holder[key]).hex()
    return export


class Recorder:
    """Listens on a free local port, and keeps every export in memory."""

    def __init__(self) -> None:
        # Converted only at the end, which leaves the processor to the pipeline.
        self._bodies: list[bytes] = []
        keep = self._bodies.append

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_POST(self) -> None:
                length = int(self.headers["content-length"])
                body = self.rfile.read(length)
                if len(body) < length:  # the sender was killed
                    return
                keep(body)
                self.send_response(HTTPStatus.OK)
                self.send_header("content-type", "application/x-protobuf")
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def exports(self) -> list[Export]:
        return [_to_json(body) for body in self._bodies]

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
