"""The route that closes bad runs. Their verdicts stay as they are."""

from typing import Self

from fastapi import APIRouter
from pydantic import StrictBool, model_validator
from typing_extensions import TypedDict

from otelquorum.api.auth import CallerOf
from otelquorum.api.json_route import JsonRoute
from otelquorum.api.problems import documented
from otelquorum.api.requests import Statement
from otelquorum.common.clock import clock
from otelquorum.common.models import Name, StrictModel, Time
from otelquorum.quorum.facts import Disposition
from otelquorum.quorum.states import Reason, State
from otelquorum.runs import commands
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.store.rows import RunFilter, RunRow

_PAGE = 500
_IDS_SHOWN = 1000


class Filter(StrictModel):
    """Of the runs that need a person. With no key, it takes them all."""

    workflow: Name | None = None
    state: State | None = None
    reason: Reason | None = None
    created_before: Time | None = None


class AcknowledgementBody(StrictModel):
    run_id: Name | None = None
    filter: Filter | None = None
    disposition: Disposition
    reason: Statement
    by: Statement | None = None
    dry_run: StrictBool = False

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.run_id is None) == (self.filter is None):
            raise ValueError("give exactly one of run_id and filter")
        return self


class Acknowledged(TypedDict):
    count: int
    run_ids: list[str]  # the newest 1,000
    dry_run: bool


def router(reader: Reader, writer: Writer) -> APIRouter:
    routes = APIRouter(route_class=JsonRoute, tags=["runs"])
    errors = documented(not_found="No run has that id.", conflict="The run has not ended badly.")

    @routes.post("/acknowledgements", responses=errors)
    async def acknowledge(body: AcknowledgementBody, caller: CallerOf) -> Acknowledged:
        """Close one run, or a filter of runs, as fixed, accepted or a false alarm."""
        result: Acknowledged = {"count": 0, "run_ids": [], "dry_run": body.dry_run}

        async def close(rows: list[RunRow]) -> None:
            if rows and not body.dry_run:
                said = (body.disposition, body.reason, caller.signed(body.by), clock.now())
                await writer.record(commands.acknowledge(rows, *said))
            result["count"] += len(rows)
            result["run_ids"] += [row.run_id for row in rows[: _IDS_SHOWN - len(result["run_ids"])]]

        if body.run_id is not None:
            await close([commands.must_be_bad((await reader.run(body.run_id)).row)])
        elif wanted := body.filter:
            among, before = RunFilter(wanted.state, wanted.workflow, unacknowledged=True), None
            while page := await reader.newest(among, before, _PAGE):
                await close([row for row in page if _fits(row, wanted)])
                before = page[-1].id
        return result

    return routes


def _fits(row: RunRow, wanted: Filter) -> bool:
    is_old_enough = wanted.created_before is None or row.created_at < wanted.created_before
    return is_old_enough and wanted.reason in (None, row.verdict.reason)
