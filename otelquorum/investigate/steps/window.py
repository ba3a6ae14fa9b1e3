"""Step 0: finds the time window and the run that a request is about, before it is accepted."""

import re

from otelquorum.common.errors import Invalid
from otelquorum.common.times import MINUTE, SECOND
from otelquorum.graph.rca.for_run import run_window
from otelquorum.investigate.evidence import Period
from otelquorum.investigate.question.model import MAX_WINDOW, Question
from otelquorum.investigate.question.parse import ago, lookback
from otelquorum.quorum.states import BAD_STATES
from otelquorum.runs.queries import no_such_run
from otelquorum.store.rows import RunFilter, RunRow
from otelquorum.store.snapshot import Snapshot

_DEFAULT_WINDOW = 5 * MINUTE
_BEFORE_AN_ALERT = 10 * MINUTE
_RUN_ID = re.compile(r"""\brun ["'`]?([!-~]{1,200}?)["'`]?[?.,!]?(?:\s|$)""", re.IGNORECASE)


def resolve_window(asked: Question, stored: Snapshot, now: int) -> tuple[Period, RunRow | None]:
    """Returns the time window, and the run if there is one. An explicit `start` beats a time in the
    question, which beats `last`. Raises if the run is unknown or the window is invalid."""
    run = _run(asked, stored)
    end = min(asked.end or now, now)
    start = end - _DEFAULT_WINDOW
    if run and not asked.end:
        start, end = run_window(run.verdict, now)
        start = max(start, end - MAX_WINDOW)
    elif asked.alert and (fired_at := asked.alert.newest.starts_at):
        start = max(min(start, fired_at - _BEFORE_AN_ALERT), end - MAX_WINDOW)
    if (length := lookback(asked.question or "")) is not None and not asked.start:
        end = min(asked.end or now, now)
        start = end - length
    elif (distance := ago(asked.question or "")) and not asked.start:
        # "2 hours ago" is approximate, and more so the further back it is.
        margin = max(_DEFAULT_WINDOW, distance // 8) // SECOND * SECOND
        end = min(asked.end or now, now)
        start, end = max(0, end - distance - margin), min(end, end - distance + margin)
    else:
        start = asked.since(now) or start
    if not SECOND <= end - start <= MAX_WINDOW + MINUTE:
        raise Invalid("the time in question must be from 1s to 7d long, and not in the future")
    return Period(end, end - start), run


def newest_bad_run(
    stored: Snapshot, workflow: str | None, start: int | None = None, end: int | None = None
) -> RunRow | None:
    filters = [RunFilter(state, workflow, start=start, end=end) for state in BAD_STATES]
    runs = [run for among in filters for run in stored.newest_runs(among, None, 1)]
    return max(runs, key=lambda run: run.id, default=None)


def _run(asked: Question, stored: Snapshot) -> RunRow | None:
    if asked.run_id:
        if run := stored.run(asked.run_id):
            return run
        raise no_such_run(asked.run_id)
    if asked.alert:
        workflow = asked.alert.newest.labels.get("workflow", "")
        return newest_bad_run(stored, workflow) if workflow and workflow.isprintable() else None
    named = _RUN_ID.search(asked.question or "")
    return stored.run(named[1]) if named else None
