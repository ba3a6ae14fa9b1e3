"""The routes of the dependency graph and its hypotheses."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Response
from typing_extensions import TypedDict

from otelquorum.api.problems import documented
from otelquorum.api.responses import HypothesisView, hypothesis
from otelquorum.api.windows import EmptyAsNone, Window
from otelquorum.common.clock import clock
from otelquorum.common.models import Duration, Text
from otelquorum.graph import export
from otelquorum.graph.incidents.detector import Detector
from otelquorum.graph.query import GraphQueries
from otelquorum.graph.series.measures import Kind
from otelquorum.graph.snapshot import GraphSnapshot
from otelquorum.runs.reader import Reader

_MERMAID, _DOT = "text/plain", "text/vnd.graphviz"


class GraphQuery(Window):
    """The window and output format of the graph."""

    format: Literal["json", "mermaid", "dot", "grafana"] = "json"


class HypothesesQuery(Window):
    """The window to diagnose, and optionally the node to ask about."""

    baseline: Annotated[Duration | None, EmptyAsNone] = None
    symptom: Annotated[Text | None, EmptyAsNone] = None


class LatencyView(TypedDict):
    """Latency percentiles, in milliseconds."""

    p50: float
    p95: float
    p99: float


class _TrafficView(TypedDict):
    id: str
    requests: int
    errors: int
    latency_ms: LatencyView | None


class NodeView(_TrafficView):
    """A node, and the requests that it served."""

    kind: Kind
    name: str
    namespace: str | None
    environment: str | None


class EdgeView(_TrafficView):
    """An edge, and the requests along it as the caller saw them."""

    source: str
    target: str
    origin: Literal["observed", "declared"]


class GraphView(TypedDict):
    """The dependency graph in a window."""

    nodes: list[NodeView]
    edges: list[EdgeView]


class Hypotheses(TypedDict):
    """The likely root causes, best first."""

    hypotheses: list[HypothesisView]


def router(reader: Reader, graph_queries: GraphQueries, detector: Detector) -> APIRouter:
    routes = APIRouter(tags=["graph"])

    @routes.get(
        "/graph", response_model=GraphView, responses={200: {"content": {_MERMAID: {}, _DOT: {}}}}
    )
    async def get_graph(query: Annotated[GraphQuery, Query()]) -> Response:
        """The dependency graph, by default for the last hour. `format` selects Mermaid or DOT
        text, or the frames of Grafana's node graph."""
        now = clock.now()
        return await reader.read(
            lambda stored: _formatted(
                graph_queries.snapshot(stored.graph, query.since(now), query.end, now=now),
                query.format,
            )
        )

    @routes.get("/hypotheses", responses=documented(not_found="No node is called `symptom`."))
    async def get_hypotheses(query: Annotated[HypothesesQuery, Query()]) -> Hypotheses:
        """The likely causes, best first, in the window (by default the last 5 minutes): its
        incidents, and any other change against the `baseline` before it (1h)."""
        await detector.catch_up()
        baseline, now = query.baseline, clock.now()
        start = query.since(now)
        diagnosis = await reader.read(
            lambda stored: graph_queries.diagnose(stored.graph, start, query.end, baseline, now=now)
        )
        found = diagnosis.about(query.symptom) if query.symptom else diagnosis.hypotheses
        return {"hypotheses": [hypothesis(each) for each in found]}

    return routes


def _formatted(snapshot: GraphSnapshot, form: str) -> Response:
    if form == "mermaid":
        return Response(export.mermaid(snapshot), media_type=_MERMAID)
    if form == "dot":
        return Response(export.dot(snapshot), media_type=_DOT)
    plain = export.node_graph(snapshot) if form == "grafana" else snapshot
    return Response(msgspec.json.encode(plain), media_type="application/json")
