"""The route that acknowledges bad runs, so that they no longer need a person."""

from typing import Self

from fastapi import APIRouter
from pydantic import StrictBool, model_validator
from typing_extensions import TypedDict

from otelquorum.api.auth import CurrentCaller
from otelquorum.api.json_route import JsonRoute
from otelquorum.api.problems import documented
from otelquorum.api.requests import NonBlankText
from otelquorum.common.clock import clock
from otelquorum.common.models import Name, StrictModel, Time
from otelquorum.quorum.facts import Disposition
from otelquorum.quorum.states import Reason, State
from otelquorum.runs import commands
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.store.rows import RunFilter, RunRow

_PAGE_SIZE = 500
_IDS_SHOWN = 1000


class Filter(StrictModel):
    """Selects selection the runs that need a person. An empty filter selects them all."""

    workflow: Name | None = None
    state: State | None = None
    reason: Reason | None = None
    created_before: Time | None = None


class AcknowledgementBody(StrictModel):
    """Which runs to acknowledge, and why. Their verdicts do not change."""

    run_id: Name | None = None
    filter: Filter | None = None
    disposition: Disposition
    reason: NonBlankText
    by: NonBlankText | None = None
    dry_run: StrictBool = False

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.run_id is None) == (self.filter is None):
            raise ValueError("give exactly one of run_id and filter")
        return self


class Acknowledged(TypedDict):
    """The runs that were acknowledged, or that a dry run would acknowledge."""

    count: int
    run_ids: list[str]  # the newest 1,000
    dry_run: bool


def router(reader: Reader, writer: Writer) -> APIRouter:
    routes = APIRouter(route_class=JsonRoute, tags=["runs"])
    errors = documented(not_found="No run has that id.", conflict="The run has not ended badly.")

    @routes.post("/acknowledgements", responses=errors)
    async def acknowledge(body: AcknowledgementBody, caller: CurrentCaller) -> Acknowledged:
        """Close one run, or a filter of runs, as fixed, accepted or a false alarm."""
        result: Acknowledged = {"count": 0, "run_ids": [], "dry_run": body.dry_run}

        async def close(rows: list[RunRow]) -> None:
            if rows and not body.dry_run:
                decision = (body.disposition, body.reason, caller.signed(body.by), clock.now())
                await writer.record(commands.acknowledge(rows, *decision))
            result["count"] += len(rows)
            result["run_ids"] += [row.run_id for row in rows[: _IDS_SHOWN - len(result["run_ids"])]]

        if body.run_id is not None:
            await close([commands.must_be_bad((await reader.run(body.run_id)).row)])
        elif wanted := body.filter:
            selection, before = RunFilter(wanted.state, wanted.workflow, unacknowledged=True), None
            while page := await reader.newest(selection, before, _PAGE_SIZE):
                await close([row for row in page if _matches(row, wanted)])
                before = page[-1].id
        return result

    return routes


def _matches(row: RunRow, wanted: Filter) -> bool:
    is_old_enough = wanted.created_before is None or row.created_at < wanted.created_before
    return is_old_enough and wanted.reason in (None, row.verdict.reason)
