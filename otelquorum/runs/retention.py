"""Deletes the runs that have passed their retention. Counters keep their values."""

from otelquorum.quorum.states import STATES
from otelquorum.runs.admission import REMEMBERED_FOR
from otelquorum.runs.config import Retention
from otelquorum.runs.counters.buffer import CounterBuffer
from otelquorum.runs.schedules import remember_starts
from otelquorum.store.marks import NEWEST_FORGOTTEN_FACT
from otelquorum.store.rows import Tombstone
from otelquorum.store.transaction import Transaction

_MOST_RUNS = 500  # exports wait meanwhile


def purge_runs(transaction: Transaction, retention: Retention, now: int) -> bool:
    """Says whether more may be due."""
    runs = transaction.runs.lock_old(["complete"], now - retention.complete, _MOST_RUNS)
    others = [state for state in STATES if state != "complete"]
    runs += transaction.runs.lock_old(others, now - retention.other, _MOST_RUNS)
    facts, counters, tombstones = transaction.runs.facts_of(runs), CounterBuffer(transaction), {}
    for run in runs:
        counters.move(run, -1)
        newest = max(run.verdict.deadline or 0, *(fact.at for fact in facts[run.id]))
        tombstones[run.run_id] = Tombstone(max(now, newest), newest, is_shed=False)
    remember_starts(runs, transaction)
    transaction.runs.delete([run.id for run in runs])
    transaction.tombstones.set(tombstones)
    counters.write()
    if runs:
        transaction.run_counts.drop_empty({run.created_at for run in runs})

    forgotten = transaction.tombstones.forget(now - REMEMBERED_FOR, 4 * _MOST_RUNS)
    if forgotten:
        transaction.marks.set({NEWEST_FORGOTTEN_FACT: max(forgotten)})
    return len(runs) >= _MOST_RUNS or len(forgotten) == 4 * _MOST_RUNS


def purge_services(transaction: Transaction, now: int) -> None:
    """Forgets the services that have not been heard from for long."""
    transaction.sources.purge(now - REMEMBERED_FOR)
    transaction.watermarks.purge(now - REMEMBERED_FOR)
