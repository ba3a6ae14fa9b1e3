"""Step 1: lists the nodes, services, metrics, panels and runbooks that can be queried."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from itertools import pairwise

from otelquorum.common.times import DAY, HOUR, SECOND
from otelquorum.graph.query import BASELINE
from otelquorum.graph.rca.hypotheses import TELEMETRY
from otelquorum.investigate.sources import dashboards, runbooks
from otelquorum.investigate.sources.replies import LabelValues, MetricMetadata, TagValues
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import selector
from otelquorum.investigate.tools.metrics import EDGE_METRIC
from otelquorum.investigate.tools.traces import MAX_SEARCH_RANGE
from otelquorum.store.snapshot import Snapshot

_MAX_NAMES = 5000
_METRIC_NAME = re.compile("[a-zA-Z_:][a-zA-Z0-9_:]*")


async def discover(state: InvestigationState) -> None:
    finders = {"loki": _in_loki, "tempo": _in_tempo, "mimir": _in_mimir, "grafana": _in_grafana}

    async def find(backend: str, finder: Callable[[InvestigationState], Awaitable[None]]) -> None:
        if state.sources.backends.has(backend):
            with state.backend_errors():
                await finder(state)

    await state.sources.reader.read(lambda stored: _in_database(state, stored))
    await _in_graph(state)  # afterwards, so that it has every node that was ranked
    await asyncio.gather(_in_runbooks(state), *(find(*each) for each in finders.items()))
    found = state.inventory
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
    state.report_progress(f"Discovered: {listing or 'nothing'}")


def _in_database(state: InvestigationState, stored: Snapshot) -> None:
    graph_queries, window, found = state.sources.graph_queries, state.window, state.inventory
    diagnosis = graph_queries.diagnose(stored.graph, window.start, window.end, now=state.now)
    state.hypotheses = diagnosis.hypotheses
    counts = stored.run_counts.by_state(
        window.start - BASELINE, window.end, window.length + BASELINE
    )
    found.workflows = sorted({workflow for _, workflow, _, _ in counts if workflow})


async def _in_graph(state: InvestigationState) -> None:
    snapshot, found = await state.graph_snapshot(state.window), state.inventory
    found.add_nodes(node.id for node in sorted(snapshot.nodes, key=lambda node: -node.requests))
    state.node_stats = {node.id: node for node in snapshot.nodes}
    found.in_graph = set(found.nodes)
    found.add_edges((edge.source, edge.target) for edge in snapshot.edges)
    # A node that has been down for over a day is no longer in the snapshot.
    in_incidents = {node for each in state.hypotheses for node in (each.node, *each.explains)}
    found.add_nodes(sorted(in_incidents - found.in_graph - {TELEMETRY}))


def _seconds(state: InvestigationState, back: int = BASELINE) -> dict[str, int]:
    return {"start": (state.window.start - back) // SECOND, "end": state.window.end // SECOND + 1}


def _names(values: list[str] | None) -> list[str]:
    return [each for each in (values or [])[:_MAX_NAMES] if each and each.isprintable()]


async def _in_loki(state: InvestigationState) -> None:
    assert state.sources.settings.loki
    label = state.sources.settings.loki.service_label
    path = f"/loki/api/v1/label/{label}/values"
    reply = await state.sources.backends.get(
        "loki", path, LabelValues, **_seconds(state, DAY + HOUR)
    )
    state.inventory.log_services = _names(reply.data)
    if not state.inventory.log_services:
        state.add_open_question(f"Loki has no logs with the label {label} from that time.")


async def _in_tempo(state: InvestigationState) -> None:
    path = "/api/v2/search/tag/resource.service.name/values"
    times = _seconds(state)
    times["start"] = max(times["start"], times["end"] - MAX_SEARCH_RANGE // SECOND)
    reply = await state.sources.backends.get("tempo", path, TagValues, **times, limit=_MAX_NAMES)
    state.inventory.trace_services = _names([each.value for each in reply.tag_values])
    if not state.inventory.trace_services:
        state.add_open_question("Tempo has no traces from that time.")


async def _in_mimir(state: InvestigationState) -> None:
    assert state.sources.settings.mimir
    backends, found = state.sources.backends, state.inventory

    async def values(label: str, **more: str) -> list[str]:
        path = f"/api/v1/label/{label}/values"
        reply = await backends.get("mimir", path, LabelValues, **_seconds(state), **more)
        return _names(reply.data)

    names = [name for name in await values("__name__") if _METRIC_NAME.fullmatch(name)]
    found.metric_services = await values(state.sources.settings.mimir.service_label)
    edges = {"match[]": f"{EDGE_METRIC}_total"}
    # Several deployments may share Mimir, each under its own job. Prefer this one's.
    push = state.sources.settings.remote_write
    own_jobs = [push.job] if push else []
    for labels in (selector(url=state.sources.public_url), ""):
        own_jobs += await values("job", **{"match[]": f"otelquorum_build_info{labels}"})
    with_edges = await values("job", **edges)
    found.own_job = next((job for job in (*own_jobs, "otelquorum") if job in with_edges), None)
    if found.own_job:
        edges = {"match[]": f"{EDGE_METRIC}_total{selector(job=found.own_job)}"}
    found.clients, found.servers = await values("client", **edges), await values("server", **edges)
    found.metrics = types_of(names, {})
    declared = (await backends.get("mimir", "/api/v1/metadata", MetricMetadata)).data
    found.metrics = types_of(names, {name: each[0].type for name, each in declared.items() if each})
    if not names:
        state.add_open_question("Mimir has no metrics from that time.")


def types_of(names: list[str], declared: dict[str, str]) -> dict[str, str]:
    """Returns each metric's type. Remote write often carries no metadata, so the name's suffix is
    the fallback."""
    histograms = {name.removesuffix("_bucket") for name in names if name.endswith("_bucket")}
    types = dict.fromkeys(sorted(histograms), "histogram")
    for name in names:
        if re.sub("_(bucket|sum|count)$", "", name) not in histograms:
            is_counter = name.endswith(("_total", "_sum", "_count"))
            kind = declared.get(name) or ("counter" if is_counter else "gauge")
            types[name] = "native histogram" if kind == "histogram" else kind  # it has no _bucket
    return types


async def _in_grafana(state: InvestigationState) -> None:
    backends = state.sources.backends
    panels = await dashboards.panels(backends, state.asked.text)
    state.inventory.panels = {t: p for t, p in panels.items() if p.backend in backends.servers}


async def _in_runbooks(state: InvestigationState) -> None:
    if folder := state.sources.settings.runbooks:
        try:
            state.inventory.sections = await asyncio.to_thread(runbooks.read, folder)
        except OSError as error:
            state.add_open_question(f"The runbooks could not be read: {error.strerror}.")
