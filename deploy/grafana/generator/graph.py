"""The dashboard of the dependency graph."""

from grafana_foundation_sdk.builders import dashboard, nodegraph
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig

from .parts import SOURCE, board, listing, rows, transform
from .queries import gained, series

_ENDS = "client, server"
_REQUESTS = gained(series("traces_service_graph_request_total"), _ENDS)
_FAILED = gained(series("traces_service_graph_request_failed_total"), _ENDS)
# Ten series an edge, so a short memory. At worst, the percentile covers older calls too.
_BUCKETS = gained(
    series("traces_service_graph_request_client_seconds_bucket"), f"{_ENDS}, le", memory="1h"
)


def _as_edges(expr: str) -> str:
    for field, labels in (
        ("id", '"client", "server"'),
        ("source", '"client"'),
        ("target", '"server"'),
    ):
        expr = f'label_join({expr}, "{field}", "->", {labels})'
    return f"max by (id, source, target) ({expr})"


def _copied(query: str, field: str) -> DataTransformerConfig:
    """The panel reads a field's real name, which a rename leaves as it was."""
    reduce = {"reducer": "sum", "include": [f"Value #{query}"]}
    return transform(
        "calculateField", mode="reduceRow", reduce=reduce, alias=field, timeSeries=False
    )


def _picture() -> nodegraph.Panel:
    """Edges only. The panel makes the nodes from them, so no edge can lack an end."""
    return (
        nodegraph.Panel()
        .title("Dependency graph")
        .description("Requests in the time range, then failures. A node adds up what comes in.")
        .datasource(SOURCE)
        .span(24)
        .height(18)
        .with_target(rows(_as_edges(_REQUESTS), "edges"))
        .with_target(rows(_as_edges(_FAILED), "failed"))
        .with_transformation(transform("merge"))
        .with_transformation(_copied("edges", "mainstat"))
        .with_transformation(_copied("failed", "secondarystat"))
        .edges(nodegraph.EdgeOptions().main_stat_unit("req").secondary_stat_unit("failed"))
    )


def build() -> dashboard.Dashboard:
    return (
        board("graph", "Dependency graph", since="1h")
        .with_panel(_picture())
        .with_panel(
            listing(
                "Edges",
                "Latency is as the caller saw it. `otelquorum why` names the cause of a change.",
                {
                    "failed": _FAILED,
                    "requests": _REQUESTS,
                    "p95 (ms)": f"1000 * histogram_quantile(0.95, {_BUCKETS}) >= 0",
                },
                width=24,
            )
        )
    )
