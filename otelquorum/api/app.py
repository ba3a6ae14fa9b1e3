"""Builds the ASGI app of the HTTP listener: OTLP/HTTP, the API, metrics and probes."""

from collections.abc import Sequence
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from otelquorum.api import (
    acknowledgements,
    breakdown,
    counts,
    facts,
    identity,
    owed,
    policy,
    probes,
    problems,
    runs,
)
from otelquorum.api.auth import Authenticator, check_scope
from otelquorum.api.extension import Extension
from otelquorum.api.health import Health
from otelquorum.common.errors import RequestError
from otelquorum.metrics.scrape import Scraper
from otelquorum.otlp import http_receiver
from otelquorum.otlp.handler import ExportHandler

_ERRORS = problems.documented(
    unauthorized="The daemon has a token, and the request lacks it.",
    forbidden="The token lacks the scope, or the request came from another site's page.",
    unprocessable_entity="A field is invalid. Nothing was stored.",
    service_unavailable="Overload or a database outage. Send it again.",
)


def build_app(
    handler: ExportHandler,
    health: Health,
    scraper: Scraper,
    authenticator: Authenticator,
    extensions: Sequence[Extension],
) -> ASGIApp:
    extra_routers = [
        identity.router(authenticator.keyring),
        *(router for extension in extensions for router in extension.routers),
    ]
    api = _build_api(handler, health, scraper, extra_routers)
    otlp = http_receiver.HttpReceiver(handler, authenticator.admit)

    async def listener(scope: Scope, receive: Receive, send: Send) -> None:
        # Exports bypass FastAPI: they have their own error format, and they are the hot path.
        if scope["path"].startswith(http_receiver.PREFIXES):
            return await otlp(scope, receive, send)
        try:
            if scope["path"] not in probes.PROBES:
                authenticator.admit(Request(scope))
        except RequestError as error:
            return await problems.refused(error)(scope, receive, send)
        return await api(scope, receive, send)

    return listener


def _build_api(
    handler: ExportHandler, health: Health, scraper: Scraper, extra_routers: Sequence[APIRouter]
) -> FastAPI:
    api = FastAPI(
        title="otelquorum",
        summary="Verdicts on what agents' runs owed and delivered.",
        version=version("otelquorum"),
        docs_url=None,  # those pages load their scripts from another host
        redoc_url=None,
        redirect_slashes=False,
        # Otherwise an OTEL_* environment could make the daemon export its own spans to itself.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    api.state.budget = handler.budget
    problems.install(api)
    token_in_schema = Depends(HTTPBearer(auto_error=False))  # for OpenAPI; it checks nothing
    for routes in (
        facts.router(health.writer, scraper.policy),
        acknowledgements.router(health.reader, health.writer),
        runs.router(health.reader, scraper.graph_queries, health.stopping),
        owed.router(health.reader, health.writer),
        counts.router(health.reader),
        breakdown.router(health.reader),
        policy.router(health.reader, scraper.policy),
        *extra_routers,
    ):
        api.include_router(
            routes,
            prefix="/api/v1",
            responses=_ERRORS,
            dependencies=[token_in_schema, Depends(check_scope)],
        )
    api.include_router(probes.router(health, scraper))
    return api
