"""The route by which an agent asks what its run still owes."""

from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import AfterValidator, Field, model_validator
from typing_extensions import TypedDict

from otelquorum.api.auth import needs
from otelquorum.api.problems import documented
from otelquorum.api.windows import EmptyAsNone
from otelquorum.common.clock import clock
from otelquorum.common.models import Name, StrictModel
from otelquorum.common.semconv import trace_id_in
from otelquorum.quorum.owed import Owed
from otelquorum.quorum.states import BranchStatus
from otelquorum.runs.owed import OwedQueries
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.store.snapshot import Snapshot


def _trace_id(given: str) -> str:
    if not (trace_id := trace_id_in(given)) or not trace_id.strip("0"):
        raise ValueError("must be 32 hex digits that are not all 0, or a W3C traceparent")
    return trace_id


_TraceId = Annotated[str, AfterValidator(_trace_id)]
_SpanId = Annotated[str, Field(pattern="^[0-9a-fA-F]{16}$")]


class OwedQuery(StrictModel):
    """The query of `GET /owed`."""

    workflow: Annotated[Name | None, EmptyAsNone] = None
    trace_id: Annotated[_TraceId | None, EmptyAsNone] = None
    span_id: Annotated[_SpanId | None, EmptyAsNone] = None
    run_id: Annotated[Name | None, EmptyAsNone] = None

    @model_validator(mode="after")
    def _names_one_run(self) -> Self:
        if (self.trace_id is None) == (self.run_id is None):
            raise ValueError("give exactly one of trace_id and run_id")
        return self


class OwedGap(TypedDict):
    """A branch that is owed."""

    id: str
    status: BranchStatus


class OwedView(TypedDict):
    """What a run still owes."""

    gaps: list[OwedGap]
    message: str  # for the agent's model
    run_id: str | None  # null until the run has an id


def router(reader: Reader, writer: Writer) -> APIRouter:
    routes, queries = APIRouter(tags=["runs"]), OwedQueries(writer.config.tolerances)

    @routes.get(
        "/owed",
        dependencies=[needs("read", "ingest")],
        responses=documented(not_found="No such run, and no such workflow in the policy."),
    )
    async def get_owed(query: Annotated[OwedQuery, Query()]) -> OwedView:
        """What a run still owes, by the spans received so far. Its parent need not have ended.
        `span_id`, the caller's current span, tells apart the runs of one trace."""

        def read(stored: Snapshot) -> Owed:
            if query.trace_id is None:
                return queries.of_run(stored, query.run_id or "", clock.now())
            span_id = bytes.fromhex(query.span_id) if query.span_id else None
            return queries.of_trace(stored, query.trace_id, query.workflow, span_id, clock.now())

        owed = await reader.read(read)
        # The missing work may be in an earlier turn's trace, which has only just arrived.
        if owed.gaps:
            await writer.derive_changed_traces()
            owed = await reader.read(read)
        gaps: list[OwedGap] = [{"id": gap.id, "status": gap.status} for gap in owed.gaps]
        return {"gaps": gaps, "message": owed.message, "run_id": owed.run_id}

    return routes
