"""The investigator's typed tools and their parameters, shared by the API, the CLI and MCP."""

from typing import Literal, NamedTuple

ToolName = Literal["requests", "traffic", "runs", "logs", "traces", "metric", "panel", "runbook"]
Measure = Literal["count", "rate", "failures", "failed_share", "mean", "p50", "p90", "p95", "p99"]
Level = Literal["error", "warning"]
Outcome = Literal["failed", "4xx", "5xx"]


class ToolSpec(NamedTuple):
    """What a tool returns, worded to follow "I can give", and the parameters that it takes."""

    returns: str
    parameters: tuple[str, ...]


TOOLS: dict[ToolName, ToolSpec] = {
    "requests": ToolSpec(
        "the count, rate, failures, failed share, or the mean, p50, p90, p95 or p99 latency of "
        "requests to a node",
        ("measure", "node", "client"),
    ),
    "traffic": ToolSpec("the callers and dependencies of a node", ("node",)),
    "runs": ToolSpec("the number of runs in each state, by workflow", ("workflow", "state")),
    "logs": ToolSpec(
        "a service's newest log lines or their count: all of them, errors, warnings and errors, or "
        "those that contain a quoted phrase",
        ("node", "level", "contains", "count"),
    ),
    "traces": ToolSpec(
        "example traces or a count of spans: all, failed, 4xx, 5xx, or longer than a duration",
        ("node", "outcome", "longer_than", "count"),
    ),
    "metric": ToolSpec(
        "a counter's rate, a histogram's p95 or a gauge's value, by service", ("name", "node")
    ),
    "panel": ToolSpec("what a dashboard's panel shows, by its title", ("name",)),
    "runbook": ToolSpec("a section of a runbook, by its heading", ("name",)),
}
