"""Work that never starts sends no span, so only the clock can show it."""

from collections.abc import Iterator
from typing import Any

from otelquorum.common.times import format_time
from otelquorum.policy.core.model import Policy, Workflow
from otelquorum.quorum.facts import Fact, Freeze, Missed
from otelquorum.quorum.manifest import Mode
from otelquorum.store.marks import LAST_MATCH
from otelquorum.store.rows import RunFilter, RunRow, ScheduleRow
from otelquorum.store.transaction import Transaction

_RUNS_LOOKED_AT = 50


def adopt_schedules(policy: Policy, transaction: Transaction, now: int) -> None:
    """A schedule counts from when it is first seen, and keeps its place across restarts."""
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
    """Moves on each schedule that is due, and gives a run for each that was missed."""
    for row in transaction.schedules.lock_due(now):
        workflow = Workflow.model_validate_json(row.entry)
        assert workflow.expect is not None
        every, grace = workflow.expect.every, workflow.expect.grace
        runs = _real_runs(transaction, workflow.name, workflow.mode, row.since)
        since = max([row.since, *(_start(run) for run in runs)])
        due_at = since + every + grace
        if due_at <= now < due_at + workflow.timeout and _is_at_work(
            workflow, since, runs, transaction
        ):
            due_at += workflow.timeout
        elif due_at <= now:
            # After a long outage, one run stands for all the turns that were missed.
            turns = (now - grace - since) // every
            expected = since + turns * every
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


def has_started_after_all(missed: RunRow, facts: list[Fact], transaction: Transaction) -> bool:
    """Its spans were still on their way when it was found missing."""
    windows = [fact for fact in facts if isinstance(fact, Missed)]
    since = min(each.since for each in windows)
    runs = _real_runs(transaction, missed.verdict.workflow, missed.verdict.mode, since)
    return any(each.since < _start(run) <= each.at for each in windows for run in runs)


def remember_starts(purged: list[RunRow], transaction: Transaction) -> None:
    """A schedule may be longer than retention."""
    real = sorted(filter(_is_a_start, purged), key=_start)
    starts = {run.verdict.workflow: _start(run) for run in real if run.verdict.workflow}
    for row in transaction.schedules.lock_all() if starts else ():
        if starts.get(row.workflow, 0) > row.since:
            transaction.schedules.move(row.workflow, starts[row.workflow], row.due_at)


def _real_runs(
    transaction: Transaction, workflow: str | None, mode: Mode, since: int
) -> list[RunRow]:
    """The newest that count as starts. Any number from another scope may have come after them."""
    among, before = RunFilter(workflow=workflow, start=since), None
    found: list[RunRow] = []
    while not found and (page := transaction.newest_runs(among, before, _RUNS_LOOKED_AT)):
        found = [run for run in page if _is_a_start(run) and run.verdict.mode in (mode, "alert")]
        before = page[-1].id
    return found


def _is_a_start(run: RunRow) -> bool:
    verdict = run.verdict
    return not verdict.missed and not verdict.out_of_scope


def _start(run: RunRow) -> int:
    return min(run.verdict.frozen_at or 0, run.created_at)


def _is_at_work(
    workflow: Workflow, since: int, runs: list[RunRow], transaction: Transaction
) -> bool:
    """A parent's span arrives only at its end, but its branches' spans show that it has begun."""
    last_heard = max([since, *(max(r.created_at, r.verdict.claim_received_at or 0) for r in runs)])
    return any(
        transaction.marks.get(LAST_MATCH + rule_id) > last_heard
        for rule_id in workflow.branches_by_rule_id
    )
