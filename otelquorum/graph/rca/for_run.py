"""The join with quorum: what was wrong, while a run was open, with what its gaps depend on."""

from otelquorum.common.times import MINUTE
from otelquorum.graph.query import HYPOTHESES_WINDOW, GraphQueries
from otelquorum.graph.rca.hypotheses import TELEMETRY, Hypothesis
from otelquorum.quorum.verdict import Verdict
from otelquorum.store.graph import GraphTables

_MOST_BRANCHES = 20
_AFTERMATH = MINUTE  # a fault that began with the run takes a while to show


def uncovered_branches(verdict: Verdict) -> list[str]:
    return [gap.id for gap in verdict.required_gaps if gap.status != "declined"]


def run_window(verdict: Verdict, now: int) -> tuple[int, int]:
    end = min(min(verdict.claimed_at or verdict.deadline or now, now) + _AFTERMATH, now)
    return min(verdict.frozen_at or end, end - HYPOTHESES_WINDOW), end


def hypotheses_by_branch(
    graph_queries: GraphQueries, tables: GraphTables, verdict: Verdict, now: int
) -> dict[str, list[Hypothesis]]:
    """By required branch that is not covered. A branch that is no node goes by its workflow's."""
    gaps = uncovered_branches(verdict)
    if not gaps or verdict.frozen_at is None:
        return {}
    diagnosis = graph_queries.diagnose(tables, *run_window(verdict, now), now=now)
    if not diagnosis.hypotheses or diagnosis.hypotheses[0].node == TELEMETRY:
        return {}  # the run's own spans arrived, so that is not why
    names = {
        gap: gap if diagnosis.named(gap) else verdict.workflow or ""
        for gap in gaps[:_MOST_BRANCHES]
    }
    return {gap: diagnosis.behind(name) for gap, name in names.items()}
