"""The routes that list incidents, and close one as the new normal."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from typing_extensions import TypedDict

from otelquorum.api.auth import CurrentCaller
from otelquorum.api.json_route import JsonRoute
from otelquorum.api.problems import documented
from otelquorum.api.requests import NonBlankText
from otelquorum.api.responses import Timestamp, optional_time
from otelquorum.api.windows import Window
from otelquorum.common.clock import clock
from otelquorum.common.models import Name, StrictModel
from otelquorum.common.times import format_time
from otelquorum.graph.incidents import detection
from otelquorum.graph.incidents.detector import Detector
from otelquorum.graph.incidents.model import Incident
from otelquorum.graph.query import GraphQueries
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer

_UNKNOWN = "No incident has that id."


class IncidentView(TypedDict):
    """A cause and its symptoms, from onset to recovery."""

    id: str
    node: str
    kind: str
    state: Literal["open", "recovered", "accepted", "withdrawn"]
    started_at: Timestamp
    ended_at: Timestamp | None
    score: float
    explains: list[str]
    symptoms: dict[str, str]
    evidence: list[str]
    closed_by: str | None  # who accepted it as the new normal
    close_reason: str | None
    merged_into: str | None  # the incident of which a withdrawn one proved to be a symptom


class Incidents(TypedDict):
    """The open incidents first, and then the newest."""

    incidents: list[IncidentView]


class CloseBody(StrictModel):
    """Why the present state of the incident's nodes is the new normal."""

    reason: NonBlankText
    by: NonBlankText | None = None


def router(
    reader: Reader, writer: Writer, graph_queries: GraphQueries, detector: Detector
) -> APIRouter:
    routes, actions = APIRouter(tags=["graph"]), APIRouter(route_class=JsonRoute)

    @routes.get("/incidents")
    async def list_incidents(query: Annotated[Window, Query()]) -> Incidents:
        """The incidents that overlap the window, by default the last hour."""
        await detector.catch_up()
        now = clock.now()
        found = await reader.read(
            lambda stored: graph_queries.incidents(
                stored.graph, query.since(now), query.end, now=now
            ),
            "stale",
        )
        return {"incidents": [_view(each) for each in found]}

    @routes.get("/incidents/{incident_id}", responses=documented(not_found=_UNKNOWN))
    async def get_incident(incident_id: Name) -> IncidentView:
        """One incident. Its id stays valid, even if late spans cause it to be withdrawn."""
        return _view(await reader.read(lambda s: detection.find(s.graph, incident_id), "stale"))

    @actions.post(
        "/incidents/{incident_id}/close",
        responses=documented(not_found=_UNKNOWN, conflict="The incident has already ended."),
    )
    async def close_incident(
        incident_id: Name, body: CloseBody, caller: CurrentCaller
    ) -> IncidentView:
        """Close an open incident as the new normal, as for a service that was retired."""
        by, now = caller.recorded_name(body.by), clock.now()
        return _view(
            await writer.transact(
                lambda s: detection.close_as_normal(s.graph, incident_id, by, body.reason, now)
            )
        )

    routes.include_router(actions)
    return routes


def _view(incident: Incident) -> IncidentView:
    state: Literal["open", "recovered", "accepted", "withdrawn"] = "open"
    if incident.status == "withdrawn":
        state = "withdrawn"
    elif incident.ended_at is not None:
        state = "accepted" if incident.close_reason else "recovered"
    return {
        "id": incident.id,
        "node": incident.node,
        "kind": incident.kind,
        "state": state,
        "started_at": format_time(incident.started_at),
        "ended_at": optional_time(incident.ended_at),
        "score": incident.score,
        "explains": incident.explains,
        "symptoms": incident.symptoms,
        "evidence": incident.evidence + incident.deploys,
        "closed_by": incident.closed_by,
        "close_reason": incident.close_reason,
        "merged_into": incident.merged_into,
    }
