"""Detects scheduled runs that never started. They send no span, so only the clock shows them."""

from collections.abc import Iterator
from typing import Any

from otelquorum.common.times import format_time
from otelquorum.policy.core.model import Policy, Workflow
from otelquorum.quorum.facts import Fact, Freeze, Missed
from otelquorum.quorum.manifest import Mode
from otelquorum.store.marks import LAST_MATCH
from otelquorum.store.rows import RunFilter, RunRow, ScheduleRow
from otelquorum.store.transaction import Transaction

_PAGE_SIZE = 50


def adopt_schedules(policy: Policy, transaction: Transaction, now: int) -> None:
    """Stores the policy's schedules. A new one counts from now; a known one keeps its position."""
    since = {row.workflow: row.since for row in transaction.schedules.lock_all()}
    rows = []
    for workflow in policy.workflows:
        if workflow.expect:
            start = since.get(workflow.name, now)
            due_at = start + workflow.expect.every + workflow.expect.grace
            text = workflow.model_dump_json(exclude_unset=True)
            rows.append(ScheduleRow(workflow.name, text, start, due_at))
    transaction.schedules.replace(rows)


def missed_runs(transaction: Transaction, now: int) -> Iterator[tuple[str, list[Fact]]]:
    """Advances each schedule that is due, and yields the id and facts of each missed run."""
    for row in transaction.schedules.lock_due(now):
        workflow = Workflow.model_validate_json(row.entry)
        assert workflow.expect is not None
        every, grace = workflow.expect.every, workflow.expect.grace
        runs = _started_runs(transaction, workflow.name, workflow.mode, row.since)
        since = max([row.since, *(_start(run) for run in runs)])
        due_at = since + every + grace
        if due_at <= now < due_at + workflow.timeout and _is_in_progress(
            workflow, since, runs, transaction
        ):
            due_at += workflow.timeout
        elif due_at <= now:
            # After a long outage, one run stands for all the periods that were missed.
            periods = (now - grace - since) // every
            expected = since + periods * every
            when: dict[str, Any] = {"received_at": now, "derived": True}
            yield (
                f"{workflow.name[:150]}/missed/{format_time(expected)[:19]}Z",
                [
                    Freeze(at=expected, manifest=workflow.manifest.text, **when),
                    Missed(at=expected + grace, since=since, **when),
                ],
            )
            since, due_at = expected, expected + every + grace
        transaction.schedules.move(row.workflow, since, due_at)


def arrived_late(missed: RunRow, facts: list[Fact], transaction: Transaction) -> bool:
    """Whether a run that was recorded as missed did start, and its spans only arrived late."""
    windows = [fact for fact in facts if isinstance(fact, Missed)]
    since = min(each.since for each in windows)
    runs = _started_runs(transaction, missed.verdict.workflow, missed.verdict.mode, since)
    return any(each.since < _start(run) <= each.at for each in windows for run in runs)


def save_last_starts(purged: list[RunRow], transaction: Transaction) -> None:
    """Saves the last start times of purged runs, as a schedule may be longer than retention."""
    real = sorted(filter(_is_a_start, purged), key=_start)
    starts = {run.verdict.workflow: _start(run) for run in real if run.verdict.workflow}
    for row in transaction.schedules.lock_all() if starts else ():
        if starts.get(row.workflow, 0) > row.since:
            transaction.schedules.move(row.workflow, starts[row.workflow], row.due_at)


def _started_runs(
    transaction: Transaction, workflow: str | None, mode: Mode, since: int
) -> list[RunRow]:
    """Returns the newest runs that count as starts, paging past those from other scopes."""
    among, before = RunFilter(workflow=workflow, start=since), None
    found: list[RunRow] = []
    while not found and (page := transaction.newest_runs(among, before, _PAGE_SIZE)):
        found = [run for run in page if _is_a_start(run) and run.verdict.mode in (mode, "alert")]
        before = page[-1].id
    return found


def _is_a_start(run: RunRow) -> bool:
    verdict = run.verdict
    return not verdict.missed and (verdict.has_parent_in_scope or not verdict.out_of_scope)


def _start(run: RunRow) -> int:
    return min(run.verdict.frozen_at or 0, run.created_at)


def _is_in_progress(
    workflow: Workflow, since: int, runs: list[RunRow], transaction: Transaction
) -> bool:
    """Whether a run has begun. A parent's span arrives only at its end, but its branches' spans
    arrive earlier."""
    last_seen = max([since, *(max(r.created_at, r.verdict.claim_received_at or 0) for r in runs)])
    return any(
        transaction.marks.get(LAST_MATCH + rule_id) > last_seen
        for rule_id in workflow.branches_by_rule_id
    )
