"""Read-only requests to Loki, Tempo, Mimir and Grafana, and links to what they returned."""

import asyncio
import json
import math
from typing import Any
from urllib.parse import urlencode

from pydantic_core import from_json

from otelquorum.common.times import MILLISECOND, SECOND
from otelquorum.investigate.evidence import Period, Row
from otelquorum.outbound.http_client import HttpClient, RequestFailed
from otelquorum.settings.investigate import Backend, InvestigateSettings

_MAX_CONCURRENT_REQUESTS = 4
_MAX_BYTES = 8 * 2**20
_KINDS = {"loki": "loki", "tempo": "tempo", "mimir": "prometheus"}  # as Grafana calls them
# What reading a reply of another shape raises.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class BackendUnavailable(Exception):
    """A backend gave no usable reply. This is different from an empty result."""


class Server:
    """The HTTP client of one configured backend, shared by all investigations."""

    def __init__(self, name: str, settings: Backend, grafana: Backend | None) -> None:
        self.name, self.url = name, settings.url.get_secret_value()
        self._client = HttpClient(
            name, settings, _MAX_CONCURRENT_REQUESTS, settings.timeout / SECOND
        )
        self._headers = {"X-Scope-OrgID": settings.tenant} if settings.tenant else {}
        self._datasource = settings.datasource
        self._grafana = grafana.url.get_secret_value() if grafana else None
        self.slots = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)

    async def get(self, path: str) -> Any:
        return from_json(await self._client.get(path, self._headers, _MAX_BYTES))

    def explore(self, query: str, period: Period) -> str | None:
        """Returns a link to the query in Grafana's Explore, if Grafana is configured."""
        if not (self._grafana and self._datasource):
            return None
        source = {"type": _KINDS[self.name], "uid": self._datasource}
        text = {"queryType": "traceql", "query": query} if self.name == "tempo" else {"expr": query}
        pane = {
            "datasource": self._datasource,
            "queries": [{"refId": "A", "datasource": source, **text}],
            "range": {
                "from": str(period.start // MILLISECOND),
                "to": str(period.end // MILLISECOND),
            },
        }
        panes = json.dumps({"a": pane}, separators=(",", ":"))
        return f"{self._grafana}/explore?{urlencode({'schemaVersion': 1, 'panes': panes})}"


def servers(settings: InvestigateSettings) -> dict[str, Server]:
    given = {name: getattr(settings, name) for name in (*_KINDS, "grafana")}
    return {name: Server(name, each, settings.grafana) for name, each in given.items() if each}


class Backends:
    """One investigation's access to the servers. A server that is down is not asked again."""

    def __init__(self, servers: dict[str, Server]) -> None:
        self.servers = servers
        self.partial: set[str] = set()  # backends that returned incomplete results
        self._down: dict[str, str] = {}

    def has(self, name: str) -> bool:
        return name in self.servers and name not in self._down

    async def get(self, name: str, path: str, **fields: object) -> Any:
        async with self.servers[name].slots:
            if name in self._down:
                raise BackendUnavailable(self._down[name])
            try:
                reply = await self.servers[name].get(f"{path}?{urlencode(fields)}")
            except RequestFailed as error:
                why = f"{name.title()} gave no answer ({error}), so what it holds is unknown."
                if error.status in (None, 401, 403, 502, 503, 504):
                    why = self._down.setdefault(name, why)
                raise BackendUnavailable(why) from None
        if _is_partial(reply):
            self.partial.add(name)
        return reply

    async def vector(self, name: str, query: str, at: int) -> list[Row]:
        """Runs an instant query on Loki or Mimir, and returns its series, largest first."""
        path, time = _instant(name, at)
        data = (await self.get(name, path, query=query, time=time))["data"]
        is_scalar = data["resultType"] == "scalar"
        found = [{"metric": {}, "value": data["result"]}] if is_scalar else data["result"]
        rows = [Row(each["metric"], float(each["value"][1])) for each in found]
        return sorted((row for row in rows if math.isfinite(row.value)), key=lambda r: -r.value)

    def vector_link(self, name: str, query: str, period: Period, since: int) -> str:
        path, time = _instant(name, period.end)
        shown = Period(period.end, period.end - since)
        return self.link(name, query, shown, path, query=query, time=time)

    def link(self, name: str, text: str, period: Period, path: str, /, **fields: object) -> str:
        """Returns a link to Grafana's Explore if possible, and otherwise to the API request."""
        server = self.servers[name]
        return server.explore(text, period) or f"{server.url}{path}?{urlencode(fields)}"


def _is_partial(reply: Any) -> bool:
    """Returns whether the backend left out data. Loki, Mimir and Thanos warn about a store that
    they could not read. Tempo sets a status, and counts a search's jobs; it stops early on purpose
    only when it has found enough traces."""
    if not isinstance(reply, dict):
        return False
    jobs = reply.get("metrics") or {}
    is_unfinished = int(jobs.get("completedJobs", 0)) < int(jobs.get("totalJobs", 0))
    return (
        any(not each.startswith("PromQL ") for each in reply.get("warnings") or ())
        or reply.get("status") == "PARTIAL"
        or (is_unfinished and not reply.get("traces"))
    )


def _instant(name: str, at: int) -> tuple[str, object]:
    return ("/loki/api/v1/query", at) if name == "loki" else ("/api/v1/query", f"{at / SECOND:.3f}")
