"""Queries that lock and change runs, their facts and their history."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam, delete, select, update

from otelquorum.quorum.facts import Fact
from otelquorum.store.codec import (
    RUN_COLUMNS,
    TRACE_PREFIX,
    TRACES_INDEXED,
    decode_facts,
    decode_run,
    encode,
    encode_counted,
)
from otelquorum.store.facets import facets_text
from otelquorum.store.rows import RunRow, Transition
from otelquorum.store.schema import facts, history, runs
from otelquorum.store.sql import execute_many, is_any_of, new_keys

_ID = attrgetter("run_id")
_RUNS = select(*RUN_COLUMNS)
_LOCK = _RUNS.where(is_any_of(runs.c.run_id, "run_ids")).order_by(runs.c.run_id).with_for_update()
_LOCK_DUE = (
    _RUNS.where(runs.c.due_at <= bindparam("now"))
    .order_by(runs.c.due_at)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
)
_FACTS = select(facts.c.run, facts.c.fact).where(is_any_of(facts.c.run, "keys"))
_INSERT_RUN, _INSERT_FACTS, _INSERT_HISTORY = runs.insert(), facts.insert(), history.insert()
_UPDATE = update(runs).where(runs.c.id == bindparam("key"))
_DELETE_RUNS, _DELETE_FACTS, _DELETE_HISTORY = (
    delete(column.table).where(is_any_of(column, "keys"))
    for column in (runs.c.id, facts.c.run, history.c.run)
)


class RunTable:
    """Writes to the tables `runs`, `facts` and `history`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def lock(self, run_ids: Iterable[str]) -> dict[str, RunRow]:
        rows = map(decode_run, self._connection.execute(_LOCK, {"run_ids": run_ids}))
        return {row.run_id: row for row in rows}

    def lock_due(self, now: int, most: int) -> list[RunRow]:
        rows = self._connection.execute(_LOCK_DUE, {"now": now, "most": most}).all()
        return list(map(decode_run, rows))

    def lock_old(self, states: Iterable[str], before: int, most: int) -> list[RunRow]:
        """Locks runs that are past their retention, except those that have yet to settle."""
        is_old = runs.c.state.in_(states) & (runs.c.kept_from < before) & runs.c.due_at.is_(None)
        query = _RUNS.where(is_old).limit(most).with_for_update(skip_locked=True)
        return list(map(decode_run, self._connection.execute(query)))

    def lock_created_after(self, time: int, most: int) -> list[RunRow]:
        query = _RUNS.where(runs.c.created_at > time).limit(most).with_for_update()
        return list(map(decode_run, self._connection.execute(query)))

    def facts_of(self, rows: Iterable[RunRow]) -> Mapping[int, list[Fact]]:
        found: defaultdict[int, list[Fact]] = defaultdict(list)
        if keys := [run.id for run in rows]:
            for key, text in self._connection.execute(_FACTS, {"keys": keys}):
                found[key] += decode_facts(text)
        return found

    def new_keys(self, count: int) -> list[int]:
        return new_keys(self._connection, runs, count)

    def insert(self, rows: Iterable[RunRow]) -> None:
        """Raises WriteConflict if another replica has just inserted one of the runs."""
        values = [_all_columns(run, id=run.id, run_id=run.run_id) for run in sorted(rows, key=_ID)]
        execute_many(self._connection, _INSERT_RUN, values)

    def update(self, old_and_new: Iterable[tuple[RunRow, RunRow]]) -> None:
        """Sets indexed columns only where one has changed: SQLite rewrites the index of any column
        that is set."""
        settled, judged, whole = [], [], []
        for old, new in old_and_new:
            if _seldom_changed(old) != _seldom_changed(new):
                whole.append(_all_columns(new, key=new.id))
            elif old.verdict is new.verdict:
                settled.append(_settling_columns(new, key=new.id))
            else:
                judged.append(_settling_columns(new, key=new.id, verdict=encode(new.verdict)))
        for rows in (settled, judged, whole):
            execute_many(self._connection, _UPDATE, rows)

    def insert_facts(self, added: Iterable[tuple[int, int, list[Fact]]]) -> None:
        rows = [{"run": key, "position": at, "fact": encode(new)} for key, at, new in added]
        execute_many(self._connection, _INSERT_FACTS, rows)

    def insert_history(self, changes: Iterable[tuple[int, int, Transition]]) -> None:
        rows = [{"run": key, "position": at, **asdict(change)} for key, at, change in changes]
        execute_many(self._connection, _INSERT_HISTORY, rows)

    def delete_facts(self, keys: Sequence[int]) -> None:
        if keys:
            self._connection.execute(_DELETE_FACTS, {"keys": keys})

    def delete(self, keys: Sequence[int]) -> None:
        for deletion in (_DELETE_RUNS, _DELETE_FACTS, _DELETE_HISTORY) if keys else ():
            self._connection.execute(deletion, {"keys": keys})


def _seldom_changed(run: RunRow) -> tuple[object, ...]:
    verdict = run.verdict
    indexed = verdict.workflow, verdict.state, verdict.trace_ids, run.needs_person, run.kept_from
    facets = verdict.context, verdict.repaired
    return indexed, facets, run.is_overflow, run.notified_state, run.series, run.created_at


def _settling_columns(run: RunRow, **row: Any) -> dict[str, Any]:
    row["settled"] = run.settled
    row["standing_since"] = run.settling_since
    row["due_at"] = run.due_at
    row["changes"] = run.changes
    row["counted"] = encode_counted(run.counted)
    row["open_facts"] = run.open_facts
    return row


def _all_columns(run: RunRow, **keys: Any) -> dict[str, Any]:
    verdict = run.verdict
    return {
        **_settling_columns(run, **keys),
        "verdict": encode(verdict),
        "created_at": run.created_at,
        "workflow": verdict.workflow,
        "state": verdict.state,
        "unacknowledged": 1 if run.needs_person else None,
        "service": run.service,
        "is_folded": run.is_overflow,
        "kept_from": run.kept_from,
        "announced": run.notified_state,
        "traces": " ".join([each[:TRACE_PREFIX] for each in verdict.trace_ids[:TRACES_INDEXED]]),
        "series": run.series,
        "facets": facets_text(verdict.context, verdict.repaired),
        "backdated": 1 if run.backdated else None,
    }
