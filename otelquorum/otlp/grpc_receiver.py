"""The OTLP/gRPC receiver, with the standard gRPC health service."""

import asyncio
from collections.abc import Callable

import grpc
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from otelquorum.common.auth import Keyring
from otelquorum.common.errors import Overloaded, RequestError, Unavailable, UnreadableMessage
from otelquorum.otlp import decode_protobuf, responses
from otelquorum.otlp.handler import ExportHandler
from otelquorum.otlp.request_body import (
    MAX_REQUEST_BYTES,
    MIB,
    decompress,
    decompressed,
    wait_for_turn,
)

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_OTHER_SIGNALS = (
    "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "opentelemetry.proto.collector.logs.v1.LogsService",
)
# A message's size is unknown until it is fully read, so the byte budget cannot limit reads.
_MAX_CONCURRENT_READS = 2
_READ_SLOT_SECONDS = 0.5  # a slower read continues, but frees its slot
_DEADLINE_SLACK_SECONDS = 1  # the sender's deadline expires slightly before ours
# grpcio does not pass on how a message is compressed, but no request starts as these formats do.
_ZLIB_HEADERS = (each for each in range(0, 0x8000, 31) if each & 0x0F00 == 0x0800)  # RFC 1950
_ENCODINGS = {b"\x1f\x8b": "gzip"} | {each.to_bytes(2): "deflate" for each in _ZLIB_HEADERS}
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second daemon would silently share the port
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.per_message_decompression", 0),  # ours is three times as fast
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),  # let exporters keep alive
    ("grpc.keepalive_permit_without_calls", 1),
    # Keep flow-control windows small, or waiting calls would be buffered in full.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2**18),
    # Above these, grpcio cancels calls without telling us, and settling must know of each refusal.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
]


class GrpcReceiver:
    """Serves `TraceService/Export` and health checks. Create it inside the event loop."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._receiving = asyncio.Semaphore(_MAX_CONCURRENT_READS)
        self._server = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        coding = _parse_health_check, HealthCheckResponse.SerializeToString
        checks = {
            "Check": grpc.unary_unary_rpc_method_handler(self._health.Check, *coding),
            "Watch": grpc.unary_stream_rpc_method_handler(self._health.Watch, *coding),
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(health.SERVICE_NAME, checks)]
        )

    def bind(self, address: str, credentials: grpc.ServerCredentials | None) -> int:
        if credentials:
            return self._server.add_secure_port(address, credentials)
        return self._server.add_insecure_port(address)

    async def start(self, handler: ExportHandler) -> None:
        self._handler = handler
        # With no serializers, the handler gets the raw bytes. As a stream, which is the same on
        # the wire, the message is read only when we ask for it.
        export: grpc.RpcMethodHandler[bytes, bytes]
        export = grpc.stream_unary_rpc_method_handler(self._export)
        refuse: grpc.RpcMethodHandler[bytes, bytes]
        refuse = grpc.stream_unary_rpc_method_handler(_refuse_other_signal)
        handlers = {_SERVICE: export} | dict.fromkeys(_OTHER_SIGNALS, refuse)
        self._server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(service, {"Export": handler})
                for service, handler in handlers.items()
            ]
        )
        await self.set_ready(True)
        await self._server.start()

    async def set_ready(self, ready: bool) -> None:
        status = HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING
        for service in ("", _SERVICE):
            await self._health.set(service, status)

    async def stop(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)

    async def _export(self, _: object, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        try:
            with self._handler.request() as reserve:
                if self._keyring.is_protected:
                    metadata = dict(context.invocation_metadata() or ())
                    self._keyring.identify(metadata.get("authorization")).require_scope("ingest")
                # No name holds the body, so that a large one is freed before the commit.
                rejections = await self._handler.export(
                    await self._receive(context, reserve), decode_protobuf.decode
                )
        except RequestError as error:
            # The Collector looks for the retry delay in the status; Python's SDK in its own key.
            trailers = [("grpc-status-details-bin", responses.refused(error).SerializeToString())]
            if isinstance(error, Unavailable):
                trailers += [("google.rpc.retryinfo-bin", responses.RETRY_INFO.SerializeToString())]
            context.set_code(responses.grpc_code(error))
            context.set_details(str(error))
            context.set_trailing_metadata(tuple(trailers))
            return b""
        return responses.accepted(rejections).SerializeToString()

    async def _receive(
        self, context: "grpc.aio.ServicerContext[bytes, bytes]", reserve: Callable[[int], None]
    ) -> bytes:
        """Returns the decompressed message, limiting how many are read at the same time."""
        await self._receiving.acquire()
        loop = asyncio.get_running_loop()
        due = loop.time() + _READ_SLOT_SECONDS
        is_held = True

        def release() -> None:
            nonlocal is_held
            if is_held:
                is_held = False
                self._receiving.release()

        timer = loop.call_at(due, release)
        try:
            body = await context.read()
            if not isinstance(body, bytes):
                raise _read_error(context.time_remaining())
            reserve(len(body))
            if encoding := _ENCODINGS.get(body[:2]):
                body = await decompressed(body, encoding, reserve)
            await wait_for_turn(len(body))  # in the slot, so that few large ones wait in memory
            return body
        finally:
            timer.cancel()
            release()


def _parse_health_check(body: bytes) -> HealthCheckRequest:
    encoding = _ENCODINGS.get(body[:2])
    return HealthCheckRequest.FromString(decompress(body, encoding) if encoding else body)


async def _refuse_other_signal(
    _: object, context: "grpc.aio.ServicerContext[bytes, bytes]"
) -> bytes:
    """Rejects metrics and logs with advice. SDKs send them by default, and grpcio would only say
    "Method not found"."""
    context.set_code(grpc.StatusCode.UNIMPLEMENTED)
    context.set_details(
        "otelquorum takes only traces: set OTEL_METRICS_EXPORTER=none and OTEL_LOGS_EXPORTER=none, "
        "or send those elsewhere"
    )
    return b""


def _read_error(seconds_left: float | None) -> RequestError:
    """Infers why a message could not be read: grpcio replies itself and does not report why."""
    if seconds_left is not None and seconds_left < _DEADLINE_SLACK_SECONDS:
        return Overloaded("the exporter stopped waiting before its message was read")
    return UnreadableMessage(
        f"a gRPC message could not be read: it was over {MAX_REQUEST_BYTES // MIB} MiB, in "
        "another compression than gzip or deflate, or cut off"
    )
