"""Reads a request's JSON within the daemon's limits, before FastAPI validates it."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from otelquorum.common.errors import Malformed, Unsupported
from otelquorum.common.models import parse_json
from otelquorum.otlp.request_body import (
    InFlightBytes,
    check_json_density,
    media_type,
    off_loop_if_large,
    read_body,
)


class _ParsedRequest(Request):
    def __init__(self, request: Request, body: bytes, parsed: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._body_and_json = body, parsed

    async def body(self) -> bytes:
        return self._body_and_json[0]

    async def json(self) -> Any:
        return self._body_and_json[1]


class JsonRoute(APIRoute):
    """A route whose JSON body is limited in size and counted against the memory budget."""

    is_body_optional = False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def parse_then_handle(request: Request) -> Response:
            if self.is_body_optional and _has_no_body(request):
                return await handle(request)
            if media_type(request) != "application/json":
                raise Unsupported("send JSON, with the header 'Content-Type: application/json'")
            budget: InFlightBytes = request.app.state.budget
            with budget.share() as take:
                body = await read_body(request, take)
                check_json_density(body)
                parsed = await off_loop_if_large(len(body), lambda: _parse(body))
                return await handle(_ParsedRequest(request, body, parsed))

        return parse_then_handle


class OptionalJsonRoute(JsonRoute):
    """A `JsonRoute` that also accepts a request with no body."""

    is_body_optional = True


def _has_no_body(request: Request) -> bool:
    headers = request.headers
    return headers.get("content-length", "0") == "0" and "transfer-encoding" not in headers


def _parse(body: bytes) -> Any:
    try:
        return parse_json(body)
    except ValueError as error:
        raise Malformed(f"the body is not valid JSON: {error}") from None
