"""Turns a typed lookup into tools, and refuses one that names anything unknown."""

from collections.abc import Collection

from otelquorum.common.lookups import ToolName
from otelquorum.graph.series.measures import kind_of
from otelquorum.investigate.question.model import Lookup
from otelquorum.investigate.question.parse import words
from otelquorum.investigate.question.refusals import CannotAnswer, ambiguous, no_such
from otelquorum.investigate.sources.inventory import Inventory
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import ANY, Tool
from otelquorum.investigate.tools.documents import Panel, Runbook
from otelquorum.investigate.tools.internal import GraphRequests, Runs, Traffic
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import Metric, Requests
from otelquorum.investigate.tools.traces import Traces, traceql_duration

_BACKENDS = {"logs": "loki", "traces": "tempo", "metric": "mimir", "panel": "grafana"}
_WITHOUT_BACKENDS = (
    "From spans alone, I can look for the cause of a fault, and give the count, rate, failures, "
    "p50, p95 or p99 of requests to a node."
)


def tools_for(lookup: Lookup, state: InvestigationState) -> list[Tool]:
    """Returns the tools that answer the lookup. Raises CannotAnswer, and never widens a query."""
    found = state.inventory
    require_source(lookup.tool, state)
    node, client = (name and one_node(name, found) for name in (lookup.node, lookup.client))
    tool: Tool
    match lookup.tool:
        case "requests":
            return _requests(lookup.measure or "count", client, node, state)
        case "traffic":
            tool = Traffic(node or ANY)
        case "runs":
            workflow = lookup.workflow and _one_of("workflow", lookup.workflow, found.workflows)
            tool = Runs(workflow or ANY, lookup.state or ANY)
        case "logs":
            service = _backend_name(node, found.log_services, found)
            show = "count" if lookup.count else "lines"
            tool = Logs(show, service, lookup.level or ANY, lookup.contains or ANY)
        case "traces":
            longer_than = traceql_duration(lookup.longer_than) if lookup.longer_than else ANY
            show = "count" if lookup.count else "examples"
            tool = Traces(show, node or ANY, lookup.outcome or ANY, longer_than)
        case "metric":
            name = lookup.name or ""
            name = _one_of("metric", found.metric_named(words(name)) or name, found.metrics)
            tool = Metric(name, _backend_name(node, found.metric_services, found))
        case "panel":
            tool = Panel(_one_of("panel", lookup.name or "", found.panels))
        case "runbook":
            tool = Runbook(_one_of("runbook section", lookup.name or "", found.sections))
    if not tool.is_valid(state):
        raise CannotAnswer(
            f"I found no {tool.source} data{f' for {node}' * bool(node)} at that time"
        )
    return [tool]


def require_source(tool: ToolName, state: InvestigationState) -> None:
    """Raises CannotAnswer if the tool's backend is not configured, or is down."""
    if tool == "runbook" and not state.sources.settings.runbooks:
        raise CannotAnswer("no runbooks are configured", _WITHOUT_BACKENDS)
    if backend := _BACKENDS.get(tool):
        _require_backend(backend, state)


def one_node(name: str, inventory: Inventory) -> str:
    """Returns the only node with that id or name."""
    nodes = [name] if name in inventory.nodes else inventory.nodes_named(words(name))
    if not nodes:
        raise no_such("service or node", name, inventory.nodes)
    if nodes[1:]:
        raise ambiguous(name, nodes)
    return nodes[0]


def _require_backend(backend: str, state: InvestigationState) -> None:
    backends = state.sources.backends
    if not backends.has(backend):
        why = "gave no answer" if backend in backends.servers else "is not configured"
        raise CannotAnswer(f"it needs {backend.title()}, which {why}", _WITHOUT_BACKENDS)


def _requests(
    measure: str, client: str | None, node: str | None, state: InvestigationState
) -> list[Tool]:
    """Prefers Mimir's service graph metrics, and falls back to the daemon's own graph."""
    found = state.inventory
    tools: list[Tool] = [
        Requests(
            measure,
            _backend_name(client, found.clients, found),
            _backend_name(node, found.servers, found),
        ),
        GraphRequests(measure, client or ANY, node or ANY),
    ]
    tools = [tool for tool in tools if tool.is_valid(state)][:1]
    # A service's "errors" may equally mean those in its logs.
    if measure == "failures" and not client and (not node or kind_of(node) == "service"):
        logs = Logs("count", _backend_name(node, found.log_services, found), "error")
        tools += [logs] if logs.is_valid(state) else []
    if not tools:
        if found.in_graph and measure not in GraphRequests.choices(state)["measure"]:
            _require_backend("mimir", state)
        raise CannotAnswer(
            f"I found no such measure of requests for {node or client or 'any node'} at that time"
        )
    return tools


def _backend_name(node: str | None, names: list[str], inventory: Inventory) -> str:
    """A node that the backend lacks keeps its id, which makes the tool invalid."""
    return inventory.backend_name(node, names) or node or ANY


def _one_of(what: str, name: str, known: Collection[str]) -> str:
    """Matches a name in any letter case, and a runbook section by its heading alone too."""
    wanted = name.lower()
    fitting = [each for each in known if wanted in (each.lower(), each.lower().partition("#")[2])]
    if name not in known and len(fitting) != 1:
        raise ambiguous(name, fitting) if fitting else no_such(what, name, known)
    return name if name in known else fitting[0]
