"""What a settled run adds to the counters. A run is counted at most once in each series."""

from otelquorum.quorum.reasons import row_of
from otelquorum.quorum.states import OPEN_STATES
from otelquorum.quorum.verdict import Verdict
from otelquorum.store.facets import Outcome
from otelquorum.store.rows import UNKNOWN_WORKFLOW, Counted, RunRow

# The stored names of the metrics.
RUNS = "runs"
VERDICTS = "verdicts"
FALSE_COMPLETE = "false_complete"
UNSUPPORTED_CLAIMS = "unsupported_claims"
UNCOVERED_BRANCHES = "uncovered_branches"
MISSED_RUNS = "missed_runs"
SHADOW_VERDICTS = "shadow_verdicts"
BLIND_RUNS = "blind_runs"
REPAIRED_RUNS = "repaired_runs"
UNACKNOWLEDGED_RUNS = "unacknowledged_runs"
LAST_ALARM = "last_alarm_timestamp_seconds"  # stored in nanoseconds
# These are for each service.
OPEN_RUNS = "open_runs"
OPEN_FACTS = "open_facts"
FACTS_DROPPED = "facts_dropped"
WORKFLOW_LABELS = "workflow_labels"
BRANCH_LABELS = "branch_labels"
SERVICES = "services"

MISSED_REASONS = ("deadline_expired", "never_started")
BLIND_CAUSES = ("sampled", "broken_trace", "restored", "shared_task")
_BLIND_REASONS = {
    "unknown_ancestry": "broken_trace",
    "restored": "restored",
    "shared_task": "shared_task",
}
FIRST_LABEL_SET = " #00-"  # in the key of a label set that is older than the workflow's plain key
OTHER = "(other)"  # the label of every name past a cap


def workflow_label(run: RunRow) -> str:
    return OTHER if run.is_overflow else run.series or run.verdict.workflow or UNKNOWN_WORKFLOW


def breakdown_outcome(run: RunRow) -> Outcome:
    """Returns how a breakdown counts the run. Shadow mode makes no difference. A run that was
    declined, or that only lacks lost spans, is not bad."""
    if not run.settled or run.verdict.state in OPEN_STATES:
        return "open"
    return "bad" if row_of(run.verdict.reason).alerts else "good"


def counted_for(verdict: Verdict, counted: frozenset[Counted]) -> frozenset[Counted]:
    """Returns the series already counted for the verdict's parent. Each parent that shares a run id
    raises its own alarm, so that staging's cannot swallow production's."""
    if not (prefix := _prefix(verdict)):
        return counted
    own = (each for each in counted if each[0].startswith(prefix))
    return frozenset((name.removeprefix(prefix), branch, outcome) for name, branch, outcome in own)


def to_store(verdict: Verdict, new: set[Counted]) -> set[Counted]:
    """The inverse of `counted_for`."""
    if not (prefix := _prefix(verdict)):
        return new
    return {(prefix + metric, branch, outcome) for metric, branch, outcome in new}


def _prefix(verdict: Verdict) -> str:
    return f"{verdict.later_parent}/" if verdict.later_parent and verdict.alarming else ""


def is_new_alarm(verdict: Verdict, counted: frozenset[Counted]) -> bool:
    return verdict.alarming and (VERDICTS, "", verdict.state) not in counted_for(verdict, counted)


def newly_counted(settled: Verdict, counted: frozenset[Counted]) -> set[Counted]:
    """Returns the series that a settled run must increment, without those already `counted`."""
    state = settled.state
    if state == "ready_to_finalize" and settled.mode != "shadow" and not settled.replayed:
        return {(LAST_ALARM, "", "never_finalized")} - counted
    if state in OPEN_STATES:
        return set()
    series: set[Counted] = {(SHADOW_VERDICTS if settled.mode == "shadow" else VERDICTS, "", state)}
    if settled.mode != "shadow" and not settled.replayed:
        if settled.sampled:
            series.add((BLIND_RUNS, "", "sampled"))
        if cause := _BLIND_REASONS.get(settled.reason):
            series.add((BLIND_RUNS, "", cause))
        if settled.repaired:
            series.add((REPAIRED_RUNS, "", ""))
    if not settled.alarming:
        return series - counted
    gaps = settled.required_gaps
    if (VERDICTS, "", state) not in counted:
        series.update((UNCOVERED_BRANCHES, branch.id, branch.status) for branch in gaps)
    if state == "false_complete":
        series.add((FALSE_COMPLETE, "", ""))
    alarm: Counted | None = None
    if settled.reason in MISSED_REASONS:
        alarm = (MISSED_RUNS, "", settled.reason)
    elif settled.claim == "success":
        alarm = (UNSUPPORTED_CLAIMS, "", state)
    if alarm and alarm not in counted:
        series.add(alarm)
        series.update((LAST_ALARM, name, alarm[2]) for name in [b.id for b in gaps] or [""])
    return series - counted
