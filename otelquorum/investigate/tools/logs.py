"""LogQL, for Loki."""

import json
import re
from dataclasses import dataclass

from otelquorum.common.times import SECOND
from otelquorum.investigate.evidence import Fact, Period, Signal, clock, figure, listed, sample
from otelquorum.investigate.question.parse import phrases
from otelquorum.investigate.sources.backends import Unknown
from otelquorum.investigate.state import Case
from otelquorum.investigate.tools.base import ANY, STEADY, Choices, Tool, has_risen, or_any, quoted

_WEIGHT = 0.45
_MOST_LINES, _LAST_WORDS = 20, 3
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
    def choices(cls, case: Case) -> Choices:
        return {
            "show": ("count", "lines"),
            "service": or_any(case.inventory.log_services),
            "level": list(_NOUNS),
            "contains": [ANY, *phrases(case.asked.text)],
        }

    def query(self, case: Case, period: Period) -> str:
        loki = case.sources.settings.loki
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

    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        query = self.query(case, period)
        if self.show == "count":
            fact = await self._count(case, query, period, before)
        else:
            fact = await self._lines(case, query, period)
        if case.is_plain and fact.is_empty and self.level != ANY:
            await _require_levels(case, period)
        return fact

    async def _lines(self, case: Case, query: str, period: Period) -> Fact:
        fact, last_at = await newest_lines(case, query, period)
        whose = "the logs" if self.service == ANY else self.service
        fact.says = f"{'No' if fact.is_empty else 'The newest'} {self._noun} from {whose}"
        fact.says += f" in {period.range}." if fact.is_empty else ":"
        node = case.inventory.node(self.service)
        is_whole = self.level == self.contains == ANY
        has_ended = last_at < period.end - _QUIET  # else one of its replicas may only be leaving
        if (
            node
            and is_whole
            and has_ended
            and any(map(_STOPPING.search, fact.samples[:_LAST_WORDS]))
        ):
            fact.says = f"The last lines from {whose} say that it was stopping:"
            fact.signals.append(Signal(node, "stopped", _WEIGHT))
        return fact

    @property
    def _noun(self) -> str:
        return _NOUNS[self.level] + ("" if self.contains == ANY else f' with "{self.contains}"')

    async def _count(self, case: Case, query: str, period: Period, before: Period | None) -> Fact:
        backends = case.sources.backends
        rows = await backends.vector("loki", query, period.end)
        earlier = await backends.vector("loki", query, before.end) if before else []
        now, then = (
            {"".join(r.labels.values()): r.value for r in each} for each in (rows, earlier)
        )
        link = backends.vector_link("loki", query, period, (before or period).start)
        fact = Fact("logs", "", query, link, rows, is_empty=not (now or then))
        parts = []
        for service in now | then:
            count, usual = now.get(service, 0), then.get(service, 0)
            against = f", against {figure(usual)} before {clock(before.end)}" if before else ""
            parts.append(
                f"{service} logged {figure(count)} {self._noun} in {period.range}{against}"
            )
            if before and self.contains == ANY and (node := case.inventory.node(service)):
                fact.signals += self._signals(node, count, usual)
        whose = "No service logged any" if self.service == ANY else f"{self.service} logged no"
        fact.says = f"{listed(parts) or f'{whose} {self._noun} in {period.range}'}."
        return fact

    def _signals(self, node: str, count: float, usual: float) -> list[Signal]:
        if self.level != ANY:
            return [Signal(node, "failing", _WEIGHT)] if has_risen(count, usual) else []
        if count:
            return [Signal(node, "active", _WEIGHT)]
        return [Signal(node, "silent", _WEIGHT)] if usual >= STEADY else []


async def _require_levels(case: Case, period: Period) -> None:
    """A Loki that knows no levels finds no errors, however many there are."""
    loki = case.sources.settings.loki
    assert loki
    query = f'{Logs("lines").query(case, period)} | {loki.level_label}=~".+"'
    if (await newest_lines(case, query, period))[0].is_empty:
        raise Unknown(
            f"No line in Loki from that time has the label {loki.level_label}, so errors and "
            "warnings are unknown: check loki.level_label."
        )


async def newest_lines(case: Case, query: str, period: Period) -> tuple[Fact, int]:
    """And the time of the last."""
    backends, path = case.sources.backends, "/loki/api/v1/query_range"
    fields = {"query": query, "start": period.start, "end": period.end, "limit": _MOST_LINES}
    streams = (await backends.get("loki", path, **fields))["data"]["result"]
    lines = [(int(at), line) for stream in streams for at, line, *_ in stream["values"]]
    samples = [sample(f"{clock(at)[:8]} {_message(line)}") for at, line in sorted(lines)[::-1]]
    link = backends.link("loki", query, period, path, **fields)
    fact = Fact("logs", "", query, link, samples=samples[:_MOST_LINES], is_empty=not lines)
    return fact, max((at for at, _ in lines), default=0)


def _message(line: str) -> str:
    """A JSON line's message goes first, or its other fields would push it out of sight."""
    try:
        fields = json.loads(line)
        message = fields.pop("msg", None) or fields.pop("message")
        return f"{message} {json.dumps(fields, ensure_ascii=False, separators=(',', ':'))}"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return line
