"""The investigator's HTTP routes. They need their own scope, because asking spends model calls and
reports quote logs."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import Field

from otelquorum.api.auth import CurrentCaller, needs
from otelquorum.api.json_route import JsonRoute
from otelquorum.api.long_poll import WaitQuery
from otelquorum.api.problems import documented
from otelquorum.api.windows import EmptyAsNone
from otelquorum.common.errors import OverCap, Overloaded
from otelquorum.common.models import StrictModel
from otelquorum.investigate.investigator import Investigator
from otelquorum.investigate.question.model import Notification, Question
from otelquorum.investigate.report.model import Report, ReportPage

_ERRORS = documented(
    not_found="No run has that id.", too_many_requests="A cap in `investigations` is reached."
)


class PageQuery(StrictModel):
    """Query parameters for listing investigations."""

    limit: Annotated[Annotated[int, Field(ge=1, le=200)] | None, EmptyAsNone] = None
    cursor: Annotated[Annotated[str, Field(pattern="^[1-8]?[0-9]{1,18}$")] | None, EmptyAsNone] = (
        None
    )


class ProgressQuery(WaitQuery):
    """Query parameters for long-polling one investigation."""

    seen: Annotated[Annotated[int, Field(ge=0)] | None, EmptyAsNone] = None

    def has_update(self, report: Report) -> bool:
        has_grown = self.seen is not None and len(report.progress) > self.seen
        return has_grown or report.state != "running"


def routers(investigator: Investigator, stopping: asyncio.Event) -> list[APIRouter]:
    router = partial(APIRouter, tags=["investigations"], dependencies=[needs("investigate")])
    writes, reads = router(route_class=JsonRoute, responses=_ERRORS), router()

    @writes.post("/investigations")
    async def ask(asked: Question, caller: CurrentCaller) -> Report:
        """Starts an investigation, and replies at once."""
        return await investigator.open(asked, caller.name)

    @writes.post("/investigations/alertmanager")
    async def on_alert(notification: Notification, caller: CurrentCaller) -> Report | None:
        """A receiver for Alertmanager's webhook. A resolved alert starts nothing. Past a cap, it
        answers 503."""
        if notification.newest.status != "firing":
            return None
        try:
            return await investigator.open(Question(alert=notification), caller.name)
        except OverCap as error:  # Alertmanager retries a 503, but drops the alert after a 429
            raise Overloaded(str(error)) from None

    @reads.get("/investigations")
    async def list_investigations(query: Annotated[PageQuery, Query()]) -> ReportPage:
        """Newest first, 50 by default. Pass `next` as `cursor` for the page after."""
        return await investigator.newest(
            int(query.cursor) if query.cursor else None, query.limit or 50
        )

    @reads.get("/investigations/{id}", responses=documented(not_found="None has that id."))
    async def get_investigation(
        id: Annotated[str, Path(pattern="^[!-~]{1,64}$")],
        query: Annotated[ProgressQuery, Query()],
        request: Request,
    ) -> Report:
        """`wait` holds the reply until it has ended, or has more than `seen` lines of progress."""
        return await query.until(
            query.has_update, partial(investigator.report, id), request, stopping
        )

    return [writes, reads]
