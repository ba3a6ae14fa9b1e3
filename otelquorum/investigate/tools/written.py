"""What the user's own team wrote: dashboards' panels and runbooks."""

from dataclasses import dataclass

from otelquorum.common.sanitize import plain
from otelquorum.common.times import MILLISECOND
from otelquorum.investigate.evidence import Fact, Period
from otelquorum.investigate.sources.dashboards import INTERVAL
from otelquorum.investigate.state import Case
from otelquorum.investigate.tools.base import Choices, Tool
from otelquorum.investigate.tools.logs import newest_lines
from otelquorum.investigate.tools.metrics import described

_LONGEST_SECTION = 1200


@dataclass(frozen=True)
class Panel(Tool):
    """Runs the queries of a dashboard's panel."""

    source = "panels"
    backend = "grafana"

    title: str

    @classmethod
    def choices(cls, case: Case) -> Choices:
        return {"title": list(case.inventory.panels)}

    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        panel, backends = case.inventory.panels[self.title], case.sources.backends
        queries = [INTERVAL.sub(period.range, query) for query in panel.queries]
        times = f"from={(before or period).start // MILLISECOND}&to={period.end // MILLISECOND}"
        fact = Fact("panels", "", "\n".join(queries), f"{panel.link}&{times}")
        for query in queries:
            if panel.backend == "loki" and query.lstrip().startswith("{"):
                fact.samples += (await newest_lines(case, query, period))[0].samples
            else:
                fact.rows += await backends.vector(panel.backend, query, period.end)
        shown = "these lines:" if fact.samples else f"{described(fact.rows)}."
        fact.says = f'The panel "{self.title}" shows {shown}'
        fact.is_empty = not (fact.rows or fact.samples)
        return fact


@dataclass(frozen=True)
class Runbook(Tool):
    """Quotes a section of a runbook."""

    source = "documents"

    section: str

    @classmethod
    def choices(cls, case: Case) -> Choices:
        return {"section": list(case.inventory.sections)}

    async def run(self, case: Case, period: Period, before: Period | None) -> Fact:
        text = case.inventory.sections[self.section].text
        text = text if len(text) <= _LONGEST_SECTION else f"{text[:_LONGEST_SECTION]}…"
        paragraphs = [plain(" ".join(each.split())) for each in text.split("\n\n")]
        return Fact("documents", f"{self.section} says:", self.section, samples=paragraphs)
