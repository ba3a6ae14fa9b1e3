"""The route that acknowledges bad runs, so that they no longer need a person."""

from collections.abc import AsyncIterator
from typing import Self

from fastapi import APIRouter
from pydantic import StrictBool, model_validator
from typing_extensions import TypedDict

from otelquorum.api.auth import CurrentCaller
from otelquorum.api.json_route import JsonRoute
from otelquorum.api.problems import documented
from otelquorum.api.requests import Conditional, NonBlankText
from otelquorum.common.clock import clock
from otelquorum.common.errors import changed
from otelquorum.common.fingerprint import fingerprint
from otelquorum.common.models import Name, StrictModel, Time
from otelquorum.quorum.facts import Acknowledgement, Disposition
from otelquorum.quorum.states import Reason, State
from otelquorum.runs import commands
from otelquorum.runs.queries import RunRecord
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.store.batch import IngestBatch
from otelquorum.store.rows import RunFilter, RunRow

_PAGE_SIZE = 500
_IDS_SHOWN = 1000


class Filter(StrictModel):
    """Selects among the runs that need a person. An empty filter selects them all."""

    workflow: Name | None = None
    state: State | None = None
    reason: Reason | None = None
    created_before: Time | None = None


class AcknowledgementBody(Conditional):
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
    fingerprint: str  # pass a dry run's as `if_match`, to close exactly those runs


def router(reader: Reader, writer: Writer) -> APIRouter:
    routes = APIRouter(route_class=JsonRoute, tags=["runs"])
    errors = documented(
        not_found="No run has that id.",
        conflict="The run has not ended badly, or `if_match` is out of date.",
    )

    @routes.post("/acknowledgements", responses=errors)
    async def acknowledge(body: AcknowledgementBody, caller: CurrentCaller) -> Acknowledged:
        """Close one run, or a filter of runs, as fixed, accepted or a false alarm."""
        decision = body.disposition, body.reason, caller.recorded_name(body.by)

        async def close(rows: list[RunRow]) -> None:
            if rows and not body.dry_run:
                batch, now = IngestBatch(), clock.now()
                for row in rows:
                    batch.add(row.run_id, [commands.acknowledgement(row.verdict, *decision, now)])
                await writer.record(batch)

        if body.run_id is not None:
            record = await reader.run(body.run_id)
            if not _is_resend(record, decision):
                commands.check_unchanged(record.row, body.if_match)
                await close([commands.must_be_bad(record.row)])
            return {
                "count": 1,
                "run_ids": [body.run_id],
                "dry_run": body.dry_run,
                "fingerprint": record.row.verdict.fingerprint,
            }

        assert body.filter
        approved: set[str] | None = None
        if body.if_match and not body.dry_run:
            # All is checked before the first write, and a run that changes after that is skipped.
            approved = {_version(row) async for page in _pages(reader, body.filter) for row in page}
            if fingerprint(sorted(approved)) != body.if_match:
                raise changed("the set of runs", f"the filter matches {len(approved):,}.")
        versions: list[str] = []
        run_ids: list[str] = []
        async for page in _pages(reader, body.filter):
            rows = [row for row in page if approved is None or _version(row) in approved]
            await close(rows)
            versions += map(_version, rows)
            run_ids += [row.run_id for row in rows[: _IDS_SHOWN - len(run_ids)]]
        return {
            "count": len(versions),
            "run_ids": run_ids,
            "dry_run": body.dry_run,
            "fingerprint": fingerprint(sorted(versions)),
        }

    return routes


def _is_resend(record: RunRecord, decision: tuple[Disposition, str, str | None]) -> bool:
    earlier = [fact for fact in record.facts if isinstance(fact, Acknowledgement)]
    if not (earlier and record.row.verdict.acknowledged):
        return False
    return (earlier[-1].disposition, earlier[-1].reason, earlier[-1].by) == decision


def _version(row: RunRow) -> str:
    return f"{row.id} {row.verdict.fingerprint}"


async def _pages(reader: Reader, wanted: Filter) -> AsyncIterator[list[RunRow]]:
    selection, before = RunFilter(wanted.state, wanted.workflow, unacknowledged=True), None
    while page := await reader.newest(selection, before, _PAGE_SIZE):
        yield [row for row in page if _matches(row, wanted)]
        before = page[-1].id


def _matches(row: RunRow, wanted: Filter) -> bool:
    is_old_enough = wanted.created_before is None or row.created_at < wanted.created_before
    return is_old_enough and wanted.reason in (None, row.verdict.reason)
