"""Read-only requests to Loki, Tempo, Mimir and Grafana, and links to what they returned."""

import asyncio
import json
import math
from typing import TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, ValidationError

from otelquorum.common.times import MILLISECOND, SECOND
from otelquorum.investigate.evidence import Period, Row
from otelquorum.investigate.sources.replies import Reply, Vector
from otelquorum.outbound.http_client import HttpClient, RequestFailed
from otelquorum.settings.investigate import Backend, InvestigateSettings

_MAX_CONCURRENT_REQUESTS = 4
_MAX_BYTES = 8 * 2**20
_KINDS = {"loki": "loki", "tempo": "tempo", "mimir": "prometheus"}  # as Grafana calls them

R = TypeVar("R", bound=BaseModel)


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

    async def get(self, path: str) -> bytes:
        return await self._client.get(path, self._headers, _MAX_BYTES)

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

    async def get(self, name: str, path: str, shape: type[R], /, **fields: object) -> R:
        async with self.servers[name].slots:
            if name in self._down:
                raise BackendUnavailable(self._down[name])
            try:
                body = await self.servers[name].get(f"{path}?{urlencode(fields)}")
            except RequestFailed as error:
                why = f"{name.title()} gave no answer ({error}), so what it holds is unknown."
                if error.status in (None, 401, 403, 502, 503, 504):
                    why = self._down.setdefault(name, why)
                raise BackendUnavailable(why) from None
        try:
            reply = shape.model_validate_json(body)
        except ValidationError:
            raise BackendUnavailable(
                f"{name.title()} gave a reply that is not its API's, so what it holds is "
                f"unknown: check {name}.url."
            ) from None
        if isinstance(reply, Reply) and reply.is_partial:
            self.partial.add(name)
        return reply

    async def vector(self, name: str, query: str, at: int) -> list[Row]:
        """Runs an instant query on Loki or Mimir, and returns its series, largest first."""
        path, time = _instant(name, at)
        found = (await self.get(name, path, Vector, query=query, time=time)).data.result
        if isinstance(found, tuple):
            rows = [Row({}, found[1])]
        else:
            rows = [Row(series.metric, series.value[1]) for series in found]
        return sorted((row for row in rows if math.isfinite(row.value)), key=lambda r: -r.value)

    def vector_link(self, name: str, query: str, period: Period, since: int) -> str:
        path, time = _instant(name, period.end)
        shown = Period(period.end, period.end - since)
        return self.link(name, query, shown, path, query=query, time=time)

    def link(self, name: str, text: str, period: Period, path: str, /, **fields: object) -> str:
        """Returns a link to Grafana's Explore if possible, and otherwise to the API request."""
        server = self.servers[name]
        return server.explore(text, period) or f"{server.url}{path}?{urlencode(fields)}"


def _instant(name: str, at: int) -> tuple[str, object]:
    return ("/loki/api/v1/query", at) if name == "loki" else ("/api/v1/query", f"{at / SECOND:.3f}")
