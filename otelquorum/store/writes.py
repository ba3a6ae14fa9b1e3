"""Queries that change runs. All those of one `Transaction` commit together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, select

from otelquorum.quorum.facts import Fact
from otelquorum.store.codec import decode_fact, decode_run, encode
from otelquorum.store.reads import Snapshot
from otelquorum.store.rows import Change, RunRow, Series
from otelquorum.store.schema import counters
from otelquorum.store.statements import Statements

_DISTURBED = "disturbed"


class Transaction(Snapshot):
    """Locks are taken in one order, so that replicas cannot deadlock: stored runs, new runs,
    then counters, each sorted."""

    def __init__(self, connection: Connection, statements: Statements) -> None:
        super().__init__(connection)
        self._sql = statements

    def lock_runs(self, run_ids: Iterable[str]) -> dict[str, RunRow]:
        rows = map(decode_run, self._fetch(self._sql.lock_runs, self._many(run_ids)))
        return {row.run_id: row for row in rows}

    def lock_due_runs(self, now: int, most: int) -> list[RunRow]:
        found = self._connection.execute(self._sql.lock_due, {"now": now, "most": most})
        return [decode_run(row) for row in found]

    def facts_of(self, runs: Iterable[RunRow]) -> Mapping[int, list[Fact]]:
        found: defaultdict[int, list[Fact]] = defaultdict(list)
        if keys := [run.id for run in runs]:
            for key, text in self._fetch(self._sql.facts_of, self._many(keys)):
                found[key].append(decode_fact(text))
        return found

    def new_run_keys(self, count: int) -> list[int]:
        if not count:
            return []
        if self._sql.is_sqlite:
            [(last,)] = self._fetch("SELECT coalesce(max(id), 0) FROM runs")
            return list(range(last + 1, last + 1 + count))
        query = "SELECT nextval('runs_id_seq') FROM generate_series(1, %s)"
        return [key for (key,) in self._fetch(query, count)]

    def insert_runs(self, runs: Iterable[RunRow]) -> None:
        """Fails the transaction with `Contended` if another replica has just made one of them."""
        rows = [
            (run.id, run.run_id, run.created_at, *_indexed(run), *_changing(run))
            for run in sorted(runs, key=lambda run: run.run_id)
        ]
        self._each(self._sql.insert_runs, rows)

    def update_runs(self, old_and_new: Iterable[tuple[RunRow, RunRow]]) -> None:
        stayed, moved = [], []
        for old, new in old_and_new:
            if _indexed(old) == _indexed(new):
                stayed.append((*_changing(new), new.id))
            else:
                moved.append((*_indexed(new), *_changing(new), new.id))
        self._each(self._sql.update_runs, stayed)
        self._each(self._sql.update_runs_and_state, moved)

    def insert_facts(self, facts: Iterable[tuple[int, int, Fact]]) -> None:
        rows = [(run, position, encode(fact)) for run, position, fact in facts]
        self._each(self._sql.insert_facts, rows)

    def insert_history(self, changes: Iterable[tuple[int, int, Change]]) -> None:
        rows = [(run, position, *change) for run, position, change in changes]
        self._each(self._sql.insert_history, rows)

    def add_to_counters(self, amounts: Mapping[Series, int]) -> None:
        self._each(self._sql.add_to_counters, [(*key, n) for key, n in sorted(amounts.items())])

    def branch_labels(self, metric: str, workflow: str) -> set[str]:
        of_workflow = (counters.c.metric == metric) & (counters.c.workflow == workflow)
        return set(self._connection.scalars(select(counters.c.branch).where(of_workflow)))

    def disturbed_at(self) -> int:
        found = self._fetch(self._sql.mark, _DISTURBED)
        return int(found[0][0]) if found else 0

    def mark_disturbed(self, at: int) -> None:
        self._each(self._sql.move_mark, [(_DISTURBED, at)])

    def _many(self, values: Iterable[str | int]) -> object:
        return encode(list(values)) if self._sql.is_sqlite else list(values)

    def _fetch(self, sql: str, *parameters: object) -> Sequence[Any]:
        return self._connection.exec_driver_sql(sql, [parameters]).fetchall()

    def _each(self, sql: str, rows: list[tuple[Any, ...]]) -> None:
        if rows:
            self._connection.exec_driver_sql(sql, rows)


def _indexed(run: RunRow) -> tuple[str | None, str]:
    return run.verdict.workflow, run.verdict.state


def _changing(run: RunRow) -> tuple[object, ...]:
    verdict, counted = encode(run.verdict), encode(run.counted)
    return verdict, run.settled, run.standing_since, run.due_at, run.changes, counted
