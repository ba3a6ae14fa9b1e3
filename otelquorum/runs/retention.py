"""Deletes the runs that have passed their retention. Counters keep their values."""

from otelquorum.quorum.states import STATES
from otelquorum.runs.admission import TOMBSTONE_TTL
from otelquorum.runs.config import Retention
from otelquorum.runs.counters.buffer import CounterBuffer
from otelquorum.runs.schedules import save_last_starts
from otelquorum.store.marks import NEWEST_EXPIRED_TOMBSTONE
from otelquorum.store.rows import Tombstone
from otelquorum.store.transaction import Transaction

_BATCH_SIZE = 500  # exports wait meanwhile


def purge_runs(transaction: Transaction, retention: Retention, now: int) -> bool:
    """Deletes one batch of old runs, leaving tombstones. Returns whether more may be due."""
    runs = transaction.runs.lock_old(["complete"], now - retention.complete, _BATCH_SIZE)
    others = [state for state in STATES if state != "complete"]
    runs += transaction.runs.lock_old(others, now - retention.other, _BATCH_SIZE)
    facts, counters, tombstones = transaction.runs.facts_of(runs), CounterBuffer(transaction), {}
    for run in runs:
        counters.move(run, -1)
        newest = max(run.verdict.deadline or 0, *(fact.at for fact in facts[run.id]))
        tombstones[run.run_id] = Tombstone(max(now, newest), newest, is_shed=False)
    save_last_starts(runs, transaction)
    transaction.runs.delete([run.id for run in runs])
    transaction.tombstones.set(tombstones)
    counters.write()
    if runs:
        transaction.run_counts.drop_empty({run.created_at for run in runs})

    expired = transaction.tombstones.forget(now - TOMBSTONE_TTL, 4 * _BATCH_SIZE)
    if expired:
        transaction.marks.set({NEWEST_EXPIRED_TOMBSTONE: max(expired)})
    return len(runs) >= _BATCH_SIZE or len(expired) == 4 * _BATCH_SIZE


def purge_services(transaction: Transaction, now: int) -> None:
    """Deletes the watermarks and branch sources of services that have long sent nothing."""
    transaction.sources.purge(now - TOMBSTONE_TTL)
    transaction.watermarks.purge(now - TOMBSTONE_TTL)
