"""Deletes the runs that have passed their retention. Counters keep their values."""

from otelquorum.quorum.states import STATES
from otelquorum.runs.admission import REMEMBERED_FOR
from otelquorum.runs.marks import FORGOTTEN
from otelquorum.runs.rules import Retention
from otelquorum.runs.schedules import remember_starts
from otelquorum.runs.tally import Tally
from otelquorum.store.rows import Tombstone
from otelquorum.store.writes import Transaction

_MOST_RUNS = 500  # exports wait meanwhile


def purge(transaction: Transaction, retention: Retention, now: int) -> bool:
    """Says whether more may be due."""
    runs = transaction.lock_old_runs(["complete"], now - retention.complete, _MOST_RUNS)
    others = [state for state in STATES if state != "complete"]
    runs += transaction.lock_old_runs(others, now - retention.other, _MOST_RUNS)
    facts, tally, stones = transaction.facts_of(runs), Tally(transaction), {}
    for run in runs:
        tally.move(run, -1)
        newest = max(run.verdict.deadline or 0, *(fact.at for fact in facts[run.id]))
        stones[run.run_id] = Tombstone(max(now, newest), newest, is_shed=False)
    remember_starts(runs, transaction)
    transaction.delete_runs([run.id for run in runs])
    transaction.tombstones.set(stones)
    tally.write()
    if runs:
        transaction.periods.drop_empty({run.created_at for run in runs})

    forgotten = transaction.tombstones.forget(now - REMEMBERED_FOR, 4 * _MOST_RUNS)
    if forgotten:
        transaction.move_marks({FORGOTTEN: max(forgotten)})
    return len(runs) >= _MOST_RUNS or len(forgotten) == 4 * _MOST_RUNS


def purge_services(transaction: Transaction, now: int) -> None:
    """Forgets the services that have not been heard from for long."""
    transaction.sources.purge(now - REMEMBERED_FOR)
    transaction.watermarks.purge(now - REMEMBERED_FOR)
