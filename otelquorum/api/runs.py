"""The routes that read runs."""

import asyncio
from typing import Annotated, Self

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, model_validator
from starlette.convertors import PathConvertor, register_url_convertor

from otelquorum.api import responses
from otelquorum.api.auth import needs
from otelquorum.api.long_poll import WaitQuery
from otelquorum.api.problems import documented
from otelquorum.api.windows import EmptyAsNone, Window
from otelquorum.common.clock import clock
from otelquorum.common.models import Name, item_name
from otelquorum.graph.query import GraphQueries
from otelquorum.graph.rca.for_run import hypotheses_by_branch
from otelquorum.quorum.context import DIMENSIONS
from otelquorum.quorum.states import BAD_STATES, OPEN_STATES, BranchStatus, State
from otelquorum.runs.reader import Reader
from otelquorum.store.facets import REPAIRED
from otelquorum.store.rows import RunFilter
from otelquorum.store.snapshot import Snapshot

MAX_PAGE = 1000
_NO_RUN = documented(not_found="No run has that id.")


class _AnyText(PathConvertor):
    regex = "(?s:.+)"  # a run id may hold slashes and line breaks


register_url_convertor("text", _AnyText())


class ListQuery(Window):
    state: Annotated[State | None, EmptyAsNone] = None
    workflow: Annotated[Name | None, EmptyAsNone] = None
    unacknowledged: Annotated[bool | None, EmptyAsNone] = None
    search: Annotated[Name | None, EmptyAsNone] = None
    branch: Annotated[Name | None, EmptyAsNone] = None
    status: Annotated[BranchStatus | None, EmptyAsNone] = None
    service: Annotated[Name | None, EmptyAsNone] = None
    environment: Annotated[Name | None, EmptyAsNone] = None
    version: Annotated[Name | None, EmptyAsNone] = None
    model: Annotated[Name | None, EmptyAsNone] = None
    conversation_id: Annotated[Name | None, EmptyAsNone] = None
    error_type: Annotated[Name | None, EmptyAsNone] = None
    repaired: Annotated[bool | None, EmptyAsNone] = None
    uncovered: Annotated[Name | None, EmptyAsNone] = None
    limit: Annotated[Annotated[int, Field(ge=1, le=MAX_PAGE)] | None, EmptyAsNone] = None
    cursor: Annotated[Annotated[str, Field(pattern="^[0-9]{1,18}$")] | None, EmptyAsNone] = None

    @model_validator(mode="after")
    def _names_a_gap(self) -> Self:
        if (self.branch is None) != (self.status is None):
            raise ValueError("branch and status go together")
        if self.status == "covered":
            raise ValueError("status must be that of an uncovered branch")
        return self

    def among(self, now: int) -> RunFilter:
        gap = (self.branch, self.status) if self.branch and self.status else None
        kind = self.state, self.workflow, bool(self.unacknowledged)
        given = self.model_dump(
            include={*DIMENSIONS, "error_type", "conversation_id"}, exclude_none=True
        )
        facets = [(name, item_name(value)) for name, value in given.items()]
        facets += [REPAIRED] if self.repaired else []
        return RunFilter(*kind, *self.in_periods(now), self.search, gap, tuple(facets))


def _has_ended(standing: tuple[str, bool] | None) -> bool:
    state, is_settled = standing or ("", False)
    return is_settled and state not in OPEN_STATES


def _page(stored: Snapshot, among: RunFilter, before: int | None, limit: int) -> responses.RunPage:
    """The run whose whole id is the search leads the first page, and is on no other."""
    exact = stored.exact_match(among) if among.search else None
    rows = stored.newest_runs(among, before, limit + 2)
    rows = [row for row in rows if not (exact and row.id == exact.id)]
    leading = [exact] if exact and before is None else []
    room = limit - len(leading)
    return {
        "runs": [responses.summary(row) for row in (*leading, *rows[:room])],
        "here": str(rows[0].id + 1) if rows and not leading else None,
        "next": str(rows[room].id + 1) if len(rows) > room else None,
    }


def router(reader: Reader, graph_queries: GraphQueries, stopping: asyncio.Event) -> APIRouter:
    routes = APIRouter(tags=["runs"])

    @routes.get("/runs", response_model=responses.RunPage)
    async def list_runs(query: Annotated[ListQuery, Query()]) -> Response:
        """Runs, newest first, 50 by default. Pass `next` as `cursor` for the page after."""
        limit, before = query.limit or 50, int(query.cursor) if query.cursor else None
        among = query.among(clock.now())._replace(uncovered=query.uncovered)
        page = await reader.read(lambda stored: _page(stored, among, before, limit))
        return Response(msgspec.json.encode(page), media_type="application/json")

    @routes.get(
        "/runs/{run_id:text}",
        response_model=responses.Run,
        dependencies=[needs("read", "ingest")],  # an agent asks how its own run stands
        responses=_NO_RUN,
    )
    async def get_run(
        run_id: Name, query: Annotated[WaitQuery, Query()], request: Request
    ) -> Response:
        """One run. `wait` holds the reply, for at most that long, until the verdict is settled
        and not `waiting` or `ready_to_finalize`."""
        if query.wait:
            await query.until(_has_ended, lambda: reader.state_of(run_id), request, stopping)
        record = await reader.run(run_id)
        run = responses.detail(record)
        # Not for a run under way: its gaps are only work still to come.
        if record.row.verdict.state in BAD_STATES:
            verdict, now = record.row.verdict, clock.now()
            found = await reader.read(
                lambda stored: hypotheses_by_branch(graph_queries, stored.graph, verdict, now)
            )
            run["hypotheses"] = responses.by_branch(found)
        return Response(msgspec.json.encode(run), media_type="application/json")

    @routes.get("/run", response_model=responses.Run, responses=_NO_RUN)
    async def get_run_by_query(run_id: Name, request: Request) -> Response:
        """The same, for a browser, which cannot put the ids `.` and `..` in a path."""
        return await get_run(run_id, WaitQuery(), request)

    return routes
