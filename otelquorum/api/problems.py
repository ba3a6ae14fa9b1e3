"""Every error of the API is an RFC 9457 problem document."""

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
    """OpenAPI responses, from the names of HTTP statuses and what causes each."""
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


def refused(refusal: RequestError) -> Response:
    return problem(refusal.status, str(refusal), refusal.headers)


def install(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def _refusal(_: Request, refusal: RequestError) -> Response:
        return refused(refusal)

    @app.exception_handler(RequestValidationError)
    async def _invalid(_: Request, error: RequestValidationError) -> Response:
        # The first part of each path only says "body" or "query".
        return refused(Invalid(describe({**e, "loc": e["loc"][1:]} for e in error.errors())))

    @app.exception_handler(HTTPException)
    async def _http(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    async def _fault(_: Request, __: Exception) -> Response:
        return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "the daemon's log has the cause")
