"""Prints the graph, its incidents and its hypotheses in the terminal."""

from typing import Any

from otelquorum.cli.rendering import Padding, Text
from otelquorum.cli.tables import console, first_few, print_table, short_time
from otelquorum.common.sanitize import plain


def print_graph(graph: dict[str, Any]) -> None:
    linked = {edge[end] for edge in graph["edges"] for end in ("source", "target")}
    rows = [(edge["source"], edge["target"], *_metric_cells(edge)) for edge in graph["edges"]]
    rows += [
        (node["id"], "-", *_metric_cells(node))
        for node in graph["nodes"]
        if node["id"] not in linked
    ]
    print_table(["from", "to", "requests", "errors", "p95"], rows)


def _metric_cells(each: dict[str, Any]) -> tuple[object, ...]:
    if each.get("origin") == "declared":
        return Text("declared", "dim"), "", ""
    p95 = f"{each['latency_ms']['p95']:,.1f} ms" if each["latency_ms"] else ""
    errors = Text(f"{each['errors']:,}", "red" if each["errors"] else "")
    return f"{each['requests']:,}" if each["requests"] else Text("silent", "yellow"), errors, p95


def print_incidents(incidents: list[dict[str, Any]]) -> None:
    rows = [
        (
            each["id"],
            each["node"],
            each["kind"].replace("_", " "),
            short_time(each["started_at"]),
            short_time(each["ended_at"]) if each["ended_at"] else Text("open", "red"),
            str(len(each["explains"])),
        )
        for each in incidents
    ]
    print_table(["id", "cause", "kind", "began (UTC)", "ended (UTC)", "explains"], rows)


def print_hypotheses(hypotheses: list[dict[str, Any]]) -> None:
    out = console()
    for number, each in enumerate(hypotheses, 1):
        title = Text.assemble(f"{number}. ", (plain(each["node"]), "bold"), ": ")
        title.append(plain(each["kind"].replace("_", " ")), "red")
        onset, ended_at = short_time(each["onset"]), each.get("ended_at")
        period = f"from {onset} to {short_time(ended_at)}" if ended_at else f"since {onset}"
        incident = f", incident {each['incident_id']}" if each.get("incident_id") else ""
        title.append(f", {period} UTC (score {each['score']:.2f}{plain(incident)})")
        out.print(title)
        lines = [f"Explains {first_few(each['explains'], 8)}."] * bool(each["explains"])
        for line in (*lines, *each["evidence"]):
            out.print(Padding.indent(Text(plain(line)), 3))
