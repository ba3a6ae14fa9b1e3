"""Turns every API error into an RFC 9457 problem document."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from otelquorum.common.errors import Invalid, RequestError
from otelquorum.common.models import describe

_MEDIA_TYPE = "application/problem+json"
_SCHEMA = {
    "title": "Problem",
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string"},
    },
}


def documented(**causes: str) -> dict[int | str, dict[str, Any]]:
    """Builds a route's OpenAPI error responses from HTTP status names and their causes."""
    return {
        HTTPStatus[name.upper()].value: {
            "description": cause,
            "content": {_MEDIA_TYPE: {"schema": _SCHEMA}},
        }
        for name, cause in causes.items()
    }


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    return Response(json.dumps(body), status, headers, _MEDIA_TYPE)


def refused(error: RequestError) -> Response:
    return problem(error.status, str(error), error.headers)


def install(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def _request_error(_: Request, error: RequestError) -> Response:
        return refused(error)

    @app.exception_handler(RequestValidationError)
    async def _invalid(_: Request, error: RequestValidationError) -> Response:
        # The first part of each path only says "body" or "query".
        return refused(Invalid(describe({**e, "loc": e["loc"][1:]} for e in error.errors())))

    @app.exception_handler(HTTPException)
    async def _http(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    async def _unexpected(_: Request, __: Exception) -> Response:
        return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "the daemon's log has the cause")
