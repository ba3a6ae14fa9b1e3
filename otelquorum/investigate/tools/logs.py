"""The tool that queries Loki, with LogQL."""

import json
import re
from dataclasses import dataclass

from otelquorum.common.times import SECOND
from otelquorum.investigate.evidence import (
    Period,
    QueryResult,
    Signal,
    format_number,
    join_limited,
    safe_sample,
)
from otelquorum.investigate.sources.backends import BackendUnavailable
from otelquorum.investigate.sources.replies import LogStreams
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import (
    ANY,
    MIN_BASELINE_COUNT,
    Choices,
    Tool,
    has_risen,
    or_any,
    quoted,
)

_WEIGHT = 0.45
_MAX_LINES = 20
_FINAL_LINES = 3
_QUIET = 20 * SECOND
_ERRORS = "err|error|severe|crit|critical|fatal|panic"
_LEVELS = {"error": _ERRORS, "warning": f"warn|warning|{_ERRORS}"}
_NOUNS = {ANY: "lines", "error": "errors", "warning": "warnings or errors"}
_STOPPING = re.compile(
    r"\b(shutting down|shutdown complete|sigterm|sigkill|exiting|terminating|out of memory|panic:)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Logs(Tool):
    """Counts log lines, or shows the newest. The level `warning` includes errors."""

    source = "logs"
    backend = "loki"

    show: str = "count"
    service: str = ANY
    level: str = ANY
    contains: str = ANY

    @classmethod
    def choices(cls, state: InvestigationState) -> Choices:
        return {
            "show": ("count", "lines"),
            "service": or_any(state.inventory.log_services),
            "level": list(_NOUNS),
            "contains": [ANY, *state.asked.phrases],
        }

    def query(self, state: InvestigationState, period: Period) -> str:
        loki = state.sources.settings.loki
        assert loki
        which = '=~".+"' if self.service == ANY else f"={quoted(self.service)}"
        lines = f"{{{loki.service_label}{which}}}"
        if self.contains != ANY:
            lines += f" |= {quoted(self.contains)}"
        if self.level != ANY:
            lines += f' | {loki.level_label}=~"(?i){_LEVELS[self.level]}"'
        if self.show == "lines":
            return lines
        return f"sum by ({loki.service_label}) (count_over_time({lines} [{period.range}]))"

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        query = self.query(state, period)
        if self.show == "count":
            result = await self._count(state, query, period, before)
        else:
            result = await self._lines(state, query, period)
        if state.is_lookup and self.level != ANY and (result.is_empty or self.service == ANY):
            note = await _note_on_levels(state, self.service, period)
            parts = (note, result.summary) if result.samples else (result.summary, note)
            result.summary = " ".join(parts).strip()
        return result

    async def _lines(self, state: InvestigationState, query: str, period: Period) -> QueryResult:
        result, last_at = await newest_lines(state, query, period)
        whose = "the logs" if self.service == ANY else self.service
        result.summary = f"{'No' if result.is_empty else 'The newest'} {self._noun} from {whose}"
        result.summary += f" in {period.range}." if result.is_empty else ":"
        node = state.inventory.node(self.service)
        is_whole = self.level == self.contains == ANY
        has_ended = last_at < period.end - _QUIET  # else only one replica may have stopped
        if (
            node
            and is_whole
            and has_ended
            and any(map(_STOPPING.search, result.samples[:_FINAL_LINES]))
        ):
            result.summary = f"The last lines from {whose} say that it was stopping:"
            result.signals.append(Signal(node, "stopped", _WEIGHT))
        return result

    @property
    def _noun(self) -> str:
        return _NOUNS[self.level] + ("" if self.contains == ANY else f' with "{self.contains}"')

    async def _count(
        self, state: InvestigationState, query: str, period: Period, before: Period | None
    ) -> QueryResult:
        backends = state.sources.backends
        rows = await backends.vector("loki", query, period.end)
        earlier = await backends.vector("loki", query, before.end) if before else []
        now, then = (
            {"".join(r.labels.values()): r.value for r in each} for each in (rows, earlier)
        )
        link = backends.vector_link("loki", query, period, (before or period).start)
        result = QueryResult("logs", "", query, link, rows, is_empty=not (now or then))
        parts = []
        for service in now | then:
            count, baseline = now.get(service, 0), then.get(service, 0)
            against = (
                f", against {format_number(baseline)} before {state.format_time(before.end)}"
                if before
                else ""
            )
            parts.append(
                f"{service} logged {format_number(count)} {self._noun} in {period.range}{against}"
            )
            if before and self.contains == ANY and (node := state.inventory.node(service)):
                result.signals += self._signals(node, count, baseline)
        whose = "No service logged any" if self.service == ANY else f"{self.service} logged no"
        result.summary = f"{join_limited(parts) or f'{whose} {self._noun} in {period.range}'}."
        return result

    def _signals(self, node: str, count: float, baseline: float) -> list[Signal]:
        if self.level != ANY:
            return [Signal(node, "failing", _WEIGHT)] if has_risen(count, baseline) else []
        if count:
            return [Signal(node, "active", _WEIGHT)]
        return [Signal(node, "silent", _WEIGHT)] if baseline >= MIN_BASELINE_COUNT else []


async def _note_on_levels(state: InvestigationState, service: str, period: Period) -> str:
    """Names the services whose lines have no level, since a level filter misses all their errors.
    Raises if that is true of every service. Loki sets `unknown` where it detects no level."""
    loki = state.sources.settings.loki
    assert loki

    async def services(lines: str) -> set[str]:
        query = f"sum by ({loki.service_label}) (count_over_time({lines} [{period.range}]))"
        rows = await state.sources.backends.vector("loki", query, period.end)
        return {"".join(row.labels.values()) for row in rows}

    lines = Logs("lines", service).query(state, period)
    with_levels = await services(f'{lines} | {loki.level_label}!~"unknown|"')
    if not (without := sorted(await services(lines) - with_levels)):
        return ""
    names = join_limited(without, separator=", ")
    note = f"The lines of {names} have no level in Loki, so their errors are unknown"
    if not with_levels:
        raise BackendUnavailable(f"{note}: check loki.level_label.")
    return f"{note}."


async def newest_lines(
    state: InvestigationState, query: str, period: Period
) -> tuple[QueryResult, int]:
    """Returns the newest matching lines, and the time of the last one."""
    backends, path = state.sources.backends, "/loki/api/v1/query_range"
    fields = {"query": query, "start": period.start, "end": period.end, "limit": _MAX_LINES}
    streams = (await backends.get("loki", path, LogStreams, **fields)).data.result
    lines = [(value[0], value[1]) for stream in streams for value in stream.values]
    samples = [
        safe_sample(f"{state.format_time(at)} {_message(line)}") for at, line in sorted(lines)[::-1]
    ]
    link = backends.link("loki", query, period, path, **fields)
    result = QueryResult("logs", "", query, link, samples=samples[:_MAX_LINES], is_empty=not lines)
    return result, max((at for at, _ in lines), default=0)


def _message(line: str) -> str:
    """Moves a JSON line's message to the front, so that truncation does not cut it off."""
    try:
        fields = json.loads(line)
        message = fields.pop("msg", None) or fields.pop("message")
        return f"{message} {json.dumps(fields, ensure_ascii=False, separators=(',', ':'))}"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return line
