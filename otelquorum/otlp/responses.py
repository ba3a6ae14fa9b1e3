"""Builds the OTLP response messages, for both gRPC and HTTP."""

import grpc
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otelquorum.common.errors import RETRY_AFTER_SECONDS, RequestError, Unavailable
from otelquorum.otlp.spans import Rejections

# Exporters retry UNAVAILABLE, and drop the batch on each of the others.
_GRPC_CODES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.UNIMPLEMENTED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}
RETRY_INFO: Message = RetryInfo(retry_delay=Duration(seconds=RETRY_AFTER_SECONDS))


def grpc_code(error: RequestError) -> grpc.StatusCode:
    return _GRPC_CODES.get(error.status, grpc.StatusCode.INVALID_ARGUMENT)


def accepted(rejections: Rejections) -> Message:
    response = ExportTraceServiceResponse()
    if rejections.spans:
        response.partial_success.rejected_spans = rejections.spans
        response.partial_success.error_message = rejections.message
    return response


def refused(error: RequestError) -> Message:
    status = Status(code=grpc_code(error).value[0], message=str(error))
    if isinstance(error, Unavailable):
        status.details.add().Pack(RETRY_INFO)
    reply: Message = status
    return reply
