"""Root-cause hypotheses for a run's uncovered branches, for the time in which the run was open."""

from dataclasses import replace

from otelquorum.common.times import MINUTE
from otelquorum.graph.query import HYPOTHESES_WINDOW, GraphQueries
from otelquorum.graph.rca.hypotheses import TELEMETRY, Hypothesis
from otelquorum.quorum.verdict import Verdict
from otelquorum.store.graph import GraphTables

_MAX_BRANCHES = 20
_AFTER_RUN = MINUTE  # a fault that began with the run takes a while to show


def uncovered_branches(verdict: Verdict) -> list[str]:
    return [gap.id for gap in verdict.required_gaps if gap.status != "declined"]


def run_window(verdict: Verdict, now: int) -> tuple[int, int]:
    end = min(min(verdict.claimed_at or verdict.deadline or now, now) + _AFTER_RUN, now)
    return min(verdict.frozen_at or end, end - HYPOTHESES_WINDOW), end


def hypotheses_by_branch(
    graph_queries: GraphQueries, tables: GraphTables, verdict: Verdict, now: int
) -> dict[str, list[Hypothesis]]:
    """Return the hypotheses for each uncovered required branch. A branch that matches no node uses
    its workflow's node."""
    gaps = uncovered_branches(verdict)
    if not gaps or verdict.frozen_at is None:
        return {}
    diagnosis = graph_queries.diagnose(tables, *run_window(verdict, now), now=now)
    # The run's own spans arrived, so lost telemetry is not the cause.
    diagnosis = replace(
        diagnosis, hypotheses=[each for each in diagnosis.hypotheses if each.node != TELEMETRY]
    )
    if not diagnosis.hypotheses:
        return {}
    names = {
        gap: gap if diagnosis.named(gap) else verdict.workflow or "" for gap in gaps[:_MAX_BRANCHES]
    }
    return {gap: diagnosis.downstream_of(name) for gap, name in names.items()}
