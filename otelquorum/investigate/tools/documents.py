"""Tools that read the user's own Grafana panels and runbooks."""

from dataclasses import dataclass

from otelquorum.common.sanitize import plain
from otelquorum.common.times import MILLISECOND
from otelquorum.investigate.evidence import Period, QueryResult
from otelquorum.investigate.sources.dashboards import INTERVAL
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import Choices, Tool
from otelquorum.investigate.tools.logs import newest_lines
from otelquorum.investigate.tools.metrics import described

_MAX_SECTION_LENGTH = 1200


@dataclass(frozen=True)
class Panel(Tool):
    """Runs the queries of a dashboard's panel."""

    source = "panels"
    backend = "grafana"

    title: str

    @classmethod
    def choices(cls, state: InvestigationState) -> Choices:
        return {"title": list(state.inventory.panels)}

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        panel, backends = state.inventory.panels[self.title], state.sources.backends
        queries = [INTERVAL.sub(period.range, query) for query in panel.queries]
        times = f"from={(before or period).start // MILLISECOND}&to={period.end // MILLISECOND}"
        result = QueryResult("panels", "", "\n".join(queries), f"{panel.link}&{times}")
        for query in queries:
            if panel.backend == "loki" and query.lstrip().startswith("{"):
                result.samples += (await newest_lines(state, query, period))[0].samples
            else:
                result.rows += await backends.vector(panel.backend, query, period.end)
        shown = "these lines:" if result.samples else f"{described(result.rows)}."
        result.summary = f'The panel "{self.title}" shows {shown}'
        result.is_empty = not (result.rows or result.samples)
        return result


@dataclass(frozen=True)
class Runbook(Tool):
    """Quotes a section of a runbook."""

    source = "documents"

    section: str

    @classmethod
    def choices(cls, state: InvestigationState) -> Choices:
        return {"section": list(state.inventory.sections)}

    async def run(
        self, state: InvestigationState, period: Period, before: Period | None
    ) -> QueryResult:
        text = state.inventory.sections[self.section].text
        text = text if len(text) <= _MAX_SECTION_LENGTH else f"{text[:_MAX_SECTION_LENGTH]}…"
        paragraphs = [plain(" ".join(each.split())) for each in text.split("\n\n")]
        return QueryResult("documents", f"{self.section} says:", self.section, samples=paragraphs)
