"""What a settled run adds to the counters. A run is counted at most once in each series."""

from otelquorum.quorum.states import OPEN_STATES
from otelquorum.quorum.verdict import Verdict
from otelquorum.store.rows import Counted

# The stored names of the metrics.
RUNS = "runs"
VERDICTS = "verdicts"
FALSE_COMPLETE = "false_complete"
UNSUPPORTED_CLAIMS = "unsupported_claims"
UNCOVERED_BRANCHES = "uncovered_branches"
MISSED_RUNS = "missed_runs"
SHADOW_VERDICTS = "shadow_verdicts"
UNACKNOWLEDGED_RUNS = "unacknowledged_runs"

MISSED_REASONS = ("deadline_expired", "never_started")
UNKNOWN_WORKFLOW = "unknown"


def workflow_label(verdict: Verdict) -> str:
    return verdict.workflow or UNKNOWN_WORKFLOW


def newly_counted(settled: Verdict, counted: frozenset[Counted]) -> set[Counted]:
    state = settled.state
    if state in OPEN_STATES:
        return set()
    owed: set[Counted] = {(SHADOW_VERDICTS if settled.mode == "shadow" else VERDICTS, "", state)}
    if not settled.alarming:
        return owed - counted
    if settled.reason in MISSED_REASONS:
        owed.add((MISSED_RUNS, "", settled.reason))
    if (VERDICTS, "", state) not in counted and settled.reason != "never_started":
        owed.update(
            (UNCOVERED_BRANCHES, branch.id, branch.status)
            for branch in settled.branches
            if branch.required and branch.status != "covered"
        )
    if settled.claim == "success":
        owed.add((UNSUPPORTED_CLAIMS, "", state))
    if state == "false_complete":
        owed.add((FALSE_COMPLETE, "", ""))
    return owed - counted
