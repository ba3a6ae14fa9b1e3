"""The routes of the dependency graph and its hypotheses."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Response
from typing_extensions import TypedDict

from otelquorum.api.problems import documented
from otelquorum.api.views import HypothesisView, hypothesis
from otelquorum.api.windows import Blank, Window
from otelquorum.clock import clock
from otelquorum.graph import formats
from otelquorum.graph.atlas import BASELINE, Atlas
from otelquorum.graph.picture import Picture
from otelquorum.graph.series import Kind
from otelquorum.quorum.fields import Duration, Text
from otelquorum.runs.reader import Reader

_MERMAID, _DOT = "text/plain", "text/vnd.graphviz"


class GraphQuery(Window):
    format: Literal["json", "mermaid", "dot", "grafana"] = "json"


class HypothesesQuery(Window):
    baseline: Annotated[Duration | None, Blank] = None
    symptom: Annotated[Text | None, Blank] = None


class LatencyView(TypedDict):
    p50: float
    p95: float
    p99: float


class _Figures(TypedDict):
    id: str
    requests: int
    errors: int
    latency_ms: LatencyView | None


class NodeView(_Figures):
    kind: Kind
    name: str


class EdgeView(_Figures):
    source: str
    target: str
    origin: Literal["observed", "declared"]


class GraphView(TypedDict):
    nodes: list[NodeView]
    edges: list[EdgeView]


class Hypotheses(TypedDict):
    hypotheses: list[HypothesisView]


def router(reader: Reader, atlas: Atlas) -> APIRouter:
    routes = APIRouter(tags=["graph"])

    @routes.get(
        "/graph", response_model=GraphView, responses={200: {"content": {_MERMAID: {}, _DOT: {}}}}
    )
    async def get_graph(query: Annotated[GraphQuery, Query()]) -> Response:
        """Who feeds whom, by default in the last hour. `format` gives Mermaid or DOT text, or the
        frames of Grafana's node graph."""
        now = clock.now()
        return await reader.read(
            lambda stored: _formatted(
                atlas.picture(stored.graph, query.since(now), query.end, now=now), query.format
            )
        )

    @routes.get("/hypotheses", responses=documented(not_found="No node is called `symptom`."))
    async def get_hypotheses(query: Annotated[HypothesesQuery, Query()]) -> Hypotheses:
        """The likely causes, best first, of what changed in the window (by default the last 5
        minutes) against the `baseline` before it (1h)."""
        baseline, now = BASELINE if query.baseline is None else query.baseline, clock.now()
        start = query.since(now)
        diagnosis = await reader.read(
            lambda stored: atlas.diagnose(stored.graph, start, query.end, baseline, now=now)
        )
        found = diagnosis.about(query.symptom) if query.symptom else diagnosis.hypotheses
        return {"hypotheses": [hypothesis(each) for each in found]}

    return routes


def _formatted(picture: Picture, form: str) -> Response:
    if form == "mermaid":
        return Response(formats.mermaid(picture), media_type=_MERMAID)
    if form == "dot":
        return Response(formats.dot(picture), media_type=_DOT)
    plain = formats.node_graph(picture) if form == "grafana" else picture
    return Response(msgspec.json.encode(plain), media_type="application/json")
