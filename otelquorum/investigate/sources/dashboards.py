"""Finds the Grafana panels whose queries can run without user input."""

import asyncio
import re
from collections.abc import Iterator
from urllib.parse import quote

from otelquorum.investigate.sources.backends import Backends, BackendUnavailable
from otelquorum.investigate.sources.inventory import PanelQueries, closest
from otelquorum.investigate.sources.replies import (
    Dashboard,
    DashboardReply,
    DashboardSearch,
    GrafanaPanel,
    PanelTarget,
)

PAGE = 1000
_MAX_PAGES = 5
MAX_DASHBOARDS = 20
_MAX_QUERIES = 4
INTERVAL = re.compile(r"\$\{?__(?:rate_interval|interval|range|auto)\b\}?")
_MATCHES_A_VARIABLE = re.compile(r"""(?<=\w)\s*=~?\s*(["'`])\$\{?\w+(?::\w+)?\}?\1""")
_NAMELESS_SELECTOR = re.compile(r"(?<![\w:])\{[^{}]*\}")


async def panels(backends: Backends, question: str) -> dict[str, PanelQueries]:
    """Returns panels by title, from the dashboards whose titles are closest to the question."""
    titles: dict[str, str] = {}
    for page in range(1, _MAX_PAGES + 1):
        fields = {"type": "dash-db", "limit": PAGE, "page": page}
        found = (await backends.get("grafana", "/api/search", DashboardSearch, **fields)).root
        titles |= {f"{each.title} {each.uid}": quote(each.uid, safe="") for each in found}
        if len(found) < PAGE:
            break
    uids = [titles[title] for title in closest(question, titles)[:MAX_DASHBOARDS]]
    dashboards = await asyncio.gather(*(_dashboard(backends, uid) for uid in uids))
    known: dict[str, PanelQueries] = {}
    for uid, dashboard in zip(uids, dashboards, strict=True):
        for each in _flattened(dashboard):
            view = f"viewPanel={each.id}" if each.id else ""
            link = f"{backends.servers['grafana'].url}/d/{uid}?{view}"
            if (title := each.title) and (panel := _runnable(each, link)):
                known[f"{title} ({dashboard.title})" if title in known else title] = panel
    return known


async def _dashboard(backends: Backends, uid: str) -> Dashboard:
    try:
        return (
            await backends.get("grafana", f"/api/dashboards/uid/{uid}", DashboardReply)
        ).dashboard
    except BackendUnavailable:
        if backends.has("grafana"):  # only this one is unreadable, or deleted since the search
            return Dashboard()
        raise


def _flattened(container: Dashboard | GrafanaPanel) -> Iterator[GrafanaPanel]:
    for panel in container.panels or ():
        yield panel
        yield from _flattened(panel)


def _runnable(panel: GrafanaPanel, link: str) -> PanelQueries | None:
    """Returns the panel's queries. A variable in a label matcher becomes a match-all, and a query
    with any other variable is skipped."""
    shown = [t for t in panel.targets or () if t.expr and not t.hide]
    if not shown:
        return None
    backend = _backend(shown[0], panel)  # a panel may mix them
    written = [each.expr for each in shown if each.expr and _backend(each, panel) == backend]
    queries = list(map(_without_variables, written))
    queries = [each for each in queries if not re.search(r"\$[{a-zA-Z_]", INTERVAL.sub("", each))]
    return PanelQueries(backend, tuple(queries[:_MAX_QUERIES]), link) if queries else None


def _without_variables(query: str) -> str:
    """Makes each variable match any value, and a missing label too. A selector with no metric
    name needs one matcher that excludes the empty value, so one is narrowed if there is none."""

    def narrowed(selector: re.Match[str]) -> str:
        has_one = re.search(r"""\w\s*=~?\s*["'`](?!\.\*["'`])""", selector[0])
        return selector[0] if has_one else selector[0].replace('=~".*"', '=~".+"', 1)

    return _NAMELESS_SELECTOR.sub(narrowed, _MATCHES_A_VARIABLE.sub('=~".*"', query))


def _backend(target: PanelTarget, panel: GrafanaPanel) -> str:
    """Returns the backend of a query. Older dashboards store a data source by name, and newer ones
    by type."""
    source = target.datasource or panel.datasource
    kind = source.get("type") if isinstance(source, dict) else source
    return "loki" if "loki" in str(kind).lower() else "mimir"
