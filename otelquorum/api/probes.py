"""The routes /metrics, /healthz and /readyz."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from otelquorum.api.auth import needs
from otelquorum.api.health import Health
from otelquorum.api.problems import documented
from otelquorum.metrics.scrape import MEDIA_TYPE, Scraper

PROBES = ("/healthz", "/readyz")


def router(health: Health, scraper: Scraper) -> APIRouter:
    routes = APIRouter(tags=["operations"], default_response_class=PlainTextResponse)
    not_ok = documented(service_unavailable="The check failed; `detail` says why.")

    @routes.get("/metrics", dependencies=[needs("read")])
    async def read_metrics() -> Response:
        return Response(await scraper.scrape(), media_type=MEDIA_TYPE)

    @routes.get("/healthz", responses=not_ok)
    async def is_alive() -> str:
        """Liveness: whether the event loop and the writer are running. If not, restart the
        daemon."""
        health.check_alive()
        return "ok\n"

    @routes.get("/readyz", responses=not_ok)
    async def is_ready() -> str:
        """Readiness: whether the daemon can commit facts."""
        await health.check_ready()
        return "ok\n"

    return routes
