"""Exports the graph as Mermaid, DOT or Grafana node graph frames. Names from spans are escaped."""

import re
from typing import Any

from otelquorum.common.sanitize import plain
from otelquorum.graph.snapshot import EdgeStats, GraphSnapshot, NodeStats

_MERMAID_SHAPES = {
    "database": "[({})]",
    "queue": "[[{}]]",
    "agent": "([{}])",
    "model": "{{{{{}}}}}",
}
_DOT_SHAPES = {"service": "box", "database": "cylinder", "queue": "cds", "model": "hexagon"}


def _traffic(each: EdgeStats | NodeStats) -> str:
    if isinstance(each, EdgeStats) and each.origin == "declared":
        return "declared"
    return f"{each.requests:,}" + (f", {each.errors:,} failed" if each.errors else "")


def mermaid(snapshot: GraphSnapshot) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w ,./-]", lambda found: f"#{ord(found[0])};", plain(text)) + '"'

    names = {node.id: f"n{number}" for number, node in enumerate(snapshot.nodes)}
    lines = ["flowchart LR"]
    for node in snapshot.nodes:
        shape = _MERMAID_SHAPES.get(node.kind, "[{}]")
        lines.append(f"  {names[node.id]}{shape.format(quoted(f'{node.kind} {node.name}'))}")
    for edge in snapshot.edges:
        line = "-->" if edge.requests else "-.->"
        lines.append(
            f"  {names[edge.source]} {line}|{quoted(_traffic(edge))}| {names[edge.target]}"
        )
    return "\n".join([*lines, ""])


def dot(snapshot: GraphSnapshot) -> str:
    def quoted(text: str) -> str:
        return (
            '"' + plain(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
        )

    lines = ["digraph {", "  rankdir=LR"]
    lines += [
        f"  {quoted(n.id)} [shape={_DOT_SHAPES.get(n.kind, 'ellipse')}]" for n in snapshot.nodes
    ]
    for edge in snapshot.edges:
        look = f"label={quoted(_traffic(edge))}, style={'solid' if edge.requests else 'dashed'}"
        lines.append(f"  {quoted(edge.source)} -> {quoted(edge.target)} [{look}]")
    return "\n".join([*lines, "}", ""])


def node_graph(snapshot: GraphSnapshot) -> dict[str, list[dict[str, Any]]]:
    """Return the two data frames that Grafana's node graph panel reads."""

    def stats(each: EdgeStats | NodeStats) -> dict[str, Any]:
        return {
            "id": each.id,
            "mainstat": each.requests,
            "secondarystat": each.latency_ms.p95 if each.latency_ms else 0,
            "detail__errors": each.errors,
        }

    def arcs(node: NodeStats) -> dict[str, float]:
        failed = min(1.0, node.errors / node.requests) if node.requests else 0.0
        ok = 1 - failed if node.requests else 0.0
        return {"arc__ok": ok, "arc__failed": failed, "arc__silent": float(not node.requests)}

    return {
        "nodes": [
            stats(n) | {"title": n.name, "subtitle": n.kind} | arcs(n) for n in snapshot.nodes
        ],
        "edges": [
            stats(edge)
            | {"source": edge.source, "target": edge.target, "detail__origin": edge.origin}
            | {"strokeDasharray": "" if edge.requests else "4 4"}
            for edge in snapshot.edges
        ],
    }
