"""Finds what there is to ask about. No model takes part."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from itertools import pairwise

from otelquorum.common.times import DAY, HOUR, SECOND
from otelquorum.graph.query import BASELINE
from otelquorum.investigate.sources import dashboards, runbooks
from otelquorum.investigate.state import Case
from otelquorum.investigate.tools.metrics import EDGE_METRIC
from otelquorum.store.snapshot import Snapshot

_MOST_NAMES = 5000
_METRIC_NAME = re.compile("[a-zA-Z_:][a-zA-Z0-9_:]*")


async def discover(case: Case) -> None:
    finders = {"loki": _in_loki, "tempo": _in_tempo, "mimir": _in_mimir, "grafana": _in_grafana}

    async def find(backend: str, finder: Callable[[Case], Awaitable[None]]) -> None:
        if case.sources.backends.has(backend):
            with case.asking(backend):
                await finder(case)

    await case.sources.reader.read(lambda stored: _in_database(case, stored))
    await _in_graph(case)  # afterwards, so that it has every node that was ranked
    await asyncio.gather(_in_runbooks(case), *(find(*each) for each in finders.items()))
    found = case.inventory
    found.add_services([*found.trace_services, *found.log_services])
    for chain in runbooks.chains(found.sections.values()):
        if sum(found.node(name) is not None for name in chain) >= 2:  # else it is a menu's path
            found.add_services(chain)
            found.add_edges(pairwise(filter(None, map(found.node, chain))))
    counts = {
        "nodes": found.nodes,
        "workflows": found.workflows,
        "metrics": found.metrics,
        "panels": found.panels,
        "runbook sections": found.sections,
    }
    listing = ", ".join(f"{name} {len(each):,}" for name, each in counts.items() if each)
    case.tell(f"Discovered: {listing or 'nothing'}")


def _in_database(case: Case, stored: Snapshot) -> None:
    graph_queries, window, found = case.sources.graph_queries, case.window, case.inventory
    diagnosis = graph_queries.diagnose(stored.graph, window.start, window.end, now=case.now)
    case.ranked = diagnosis.hypotheses
    counts = stored.run_counts.by_state(
        window.start - BASELINE, window.end, window.length + BASELINE
    )
    found.workflows = sorted({workflow for _, workflow, _, _ in counts if workflow})


async def _in_graph(case: Case) -> None:
    picture, found = await case.picture(case.window), case.inventory
    found.add_nodes(node.id for node in sorted(picture.nodes, key=lambda node: -node.requests))
    found.in_graph = set(found.nodes)
    found.add_edges((edge.source, edge.target) for edge in picture.edges)


def _seconds(case: Case, back: int = BASELINE) -> dict[str, int]:
    return {"start": (case.window.start - back) // SECOND, "end": case.window.end // SECOND + 1}


def _names(values: list[str] | None) -> list[str]:
    return [each for each in (values or [])[:_MOST_NAMES] if each and each.isprintable()]


async def _in_loki(case: Case) -> None:
    assert case.sources.settings.loki
    label = case.sources.settings.loki.service_label
    path = f"/loki/api/v1/label/{label}/values"
    reply = await case.sources.backends.get("loki", path, **_seconds(case, DAY + HOUR))
    case.inventory.log_services = _names(reply.get("data"))
    if not case.inventory.log_services:
        case.leave_open(f"Loki has no logs with the label {label} from that time.")


async def _in_tempo(case: Case) -> None:
    path = "/api/v2/search/tag/resource.service.name/values"
    reply = await case.sources.backends.get("tempo", path, **_seconds(case), limit=_MOST_NAMES)
    case.inventory.trace_services = _names([v.get("value") for v in reply.get("tagValues", ())])
    if not case.inventory.trace_services:
        case.leave_open("Tempo has no traces from that time.")


async def _in_mimir(case: Case) -> None:
    assert case.sources.settings.mimir
    backends, found = case.sources.backends, case.inventory

    async def values(label: str, **more: str) -> list[str]:
        path = f"/api/v1/label/{label}/values"
        return _names((await backends.get("mimir", path, **_seconds(case), **more))["data"])

    names = [name for name in await values("__name__") if _METRIC_NAME.fullmatch(name)]
    found.metric_services = await values(case.sources.settings.mimir.service_label)
    edges = {"match[]": f"{EDGE_METRIC}_total"}
    found.clients, found.servers = await values("client", **edges), await values("server", **edges)
    found.metrics = types_of(names, {})
    declared = (await backends.get("mimir", "/api/v1/metadata"))["data"]
    found.metrics = types_of(
        names, {name: each[0]["type"] for name, each in declared.items() if each}
    )
    if not names:
        case.leave_open("Mimir has no metrics from that time.")


def types_of(names: list[str], declared: dict[str, str]) -> dict[str, str]:
    """Remote write often brings no types, so a name's ending stands in."""
    histograms = {name.removesuffix("_bucket") for name in names if name.endswith("_bucket")}
    types = dict.fromkeys(sorted(histograms), "histogram")
    for name in names:
        if re.sub("_(bucket|sum|count)$", "", name) not in histograms:
            is_counter = name.endswith(("_total", "_sum", "_count"))
            kind = declared.get(name) or ("counter" if is_counter else "gauge")
            types[name] = "native histogram" if kind == "histogram" else kind  # it has no _bucket
    return types


async def _in_grafana(case: Case) -> None:
    backends = case.sources.backends
    panels = await dashboards.panels(backends, case.asked.text)
    case.inventory.panels = {t: p for t, p in panels.items() if p.backend in backends.servers}


async def _in_runbooks(case: Case) -> None:
    if folder := case.sources.settings.runbooks:
        try:
            case.inventory.sections = await asyncio.to_thread(runbooks.read, folder)
        except OSError as error:
            case.leave_open(f"The runbooks could not be read: {error.strerror}.")
