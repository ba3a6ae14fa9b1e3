"""The OTLP/HTTP receiver, for protobuf and JSON. A response uses its request's encoding."""

import base64
from collections.abc import Callable

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from otelquorum.common.auth import Caller
from otelquorum.common.errors import MethodNotAllowed, NotFound, RequestError, Unsupported
from otelquorum.otlp import decode_json, decode_protobuf, responses
from otelquorum.otlp.columns import Decoder
from otelquorum.otlp.handler import ExportHandler
from otelquorum.otlp.request_body import media_type, read_body

_LANGFUSE_BASE = "/api/public/otel"  # the Langfuse SDKs put this before OTLP's path
PREFIXES = ("/v1/", f"{_LANGFUSE_BASE}/v1/")
_PATH = "/v1/traces"
_OTHER_SIGNALS = ("/v1/metrics", "/v1/logs")
_ONLY_TRACES = f"otelquorum takes only traces, at {_PATH}"
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_DECODERS: dict[str, Decoder] = {
    _JSON: decode_json.decode,
    _PROTOBUF: decode_protobuf.decode,
    "application/protobuf": decode_protobuf.decode,
}


class HttpReceiver:
    """The ASGI application that serves every path under `PREFIXES`."""

    def __init__(self, handler: ExportHandler, authenticate: Callable[[Request], Caller]) -> None:
        self._handler, self._authenticate = handler, authenticate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._respond(Request(scope, receive)))(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        encoding, path = media_type(request), request.scope["path"].removesuffix("/")
        if path.startswith(_LANGFUSE_BASE):
            request, path = _with_password_as_token(request), path.removeprefix(_LANGFUSE_BASE)
        try:
            if path in _OTHER_SIGNALS:  # SDKs send these by default; not counted as lost spans
                raise NotFound(_ONLY_TRACES)
            with self._handler.request() as reserve:
                self._authenticate(request).require_scope("ingest")
                if path != _PATH:
                    raise NotFound(_ONLY_TRACES)
                if request.method != "POST":
                    raise MethodNotAllowed(f"{_PATH} takes POST")
                if encoding not in _DECODERS:
                    raise Unsupported(f"Content-Type must be {_PROTOBUF} or {_JSON}")
                # No name holds the body, so that a large one is freed before the commit.
                rejections = await self._handler.export(
                    await read_body(request, reserve), _DECODERS[encoding]
                )
        except RequestError as error:
            return _encode(responses.refused(error), encoding, error.status, error.headers)
        return _encode(responses.accepted(rejections), encoding, 200, {})


def _with_password_as_token(request: Request) -> Request:
    """The Langfuse SDKs use basic authentication, with their secret key as the password."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return request
    try:
        token = base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return request
    headers = [(b"authorization", b"Bearer " + token), *request.scope["headers"]]
    return Request({**request.scope, "headers": headers}, request.receive)


def _encode(message: Message, encoding: str, status: int, headers: dict[str, str]) -> Response:
    if encoding in _DECODERS and encoding != _JSON:
        return Response(message.SerializeToString(), status, headers, encoding)
    return Response(MessageToJson(message, indent=None), status, headers, _JSON)
