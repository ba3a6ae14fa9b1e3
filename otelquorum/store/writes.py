"""Queries that change runs. All those of one `Transaction` commit together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, func, select, update

from otelquorum.quorum.facts import Fact
from otelquorum.store.codec import TRACE_PREFIX, TRACES_INDEXED, decode_facts, decode_run, encode
from otelquorum.store.driver import Driver
from otelquorum.store.inbox import Inbox
from otelquorum.store.periods import Cell, period_rows
from otelquorum.store.reads import Snapshot
from otelquorum.store.rows import CounterKey, LabelSet, RunRow, Transition
from otelquorum.store.schedules import Schedules
from otelquorum.store.schema import counters, marks, notices, runs, schedules, traces
from otelquorum.store.sources import Sources, Watermarks
from otelquorum.store.statements import RUN_COLUMNS, Statements
from otelquorum.store.tombstones import Tombstones
from otelquorum.store.traces import Traces


class Transaction(Snapshot):
    """Locks are taken in one order, so that replicas cannot deadlock: the inbox, traces, runs,
    tombstones, then counters; of each the stored ones and then the new, sorted."""

    def __init__(self, connection: Connection, statements: Statements) -> None:
        super().__init__(connection)
        self._sql, self._driver = statements, Driver(connection)
        self.schedules = Schedules(connection)
        self.traces = Traces(self._driver, statements)
        self.inbox = Inbox(self._driver, statements)
        self.tombstones = Tombstones(self._driver, statements)
        self.watermarks = Watermarks(self._driver, statements)
        self.sources = Sources(self._driver, statements)

    def lock_runs(self, run_ids: Iterable[str]) -> dict[str, RunRow]:
        rows = map(decode_run, self._driver.fetch(self._sql.lock_runs, self._driver.many(run_ids)))
        return {row.run_id: row for row in rows}

    def lock_due_runs(self, now: int, most: int) -> list[RunRow]:
        found = self._connection.execute(self._sql.lock_due, {"now": now, "most": most})
        return [decode_run(row) for row in found]

    def lock_old_runs(self, states: Iterable[str], before: int, most: int) -> list[RunRow]:
        """Never one that is still to settle."""
        is_old = runs.c.state.in_(states) & (runs.c.kept_from < before) & runs.c.due_at.is_(None)
        query = select(*RUN_COLUMNS).where(is_old).limit(most).with_for_update(skip_locked=True)
        return [decode_run(row) for row in self._connection.execute(query)]

    def facts_of(self, rows: Iterable[RunRow]) -> Mapping[int, list[Fact]]:
        found: defaultdict[int, list[Fact]] = defaultdict(list)
        if keys := [run.id for run in rows]:
            for key, text in self._driver.fetch(self._sql.facts_of, self._driver.many(keys)):
                found[key] += decode_facts(text)
        return found

    def new_run_keys(self, count: int) -> list[int]:
        return self._driver.new_keys(runs, count)

    def insert_runs(self, rows: Iterable[RunRow]) -> None:
        """Fails the transaction with `Contended` if another replica has just made one of them."""
        values = [
            (run.id, run.run_id, *_everything(run))
            for run in sorted(rows, key=lambda run: run.run_id)
        ]
        self._driver.each(self._sql.insert_runs, values)

    def update_runs(self, old_and_new: Iterable[tuple[RunRow, RunRow]]) -> None:
        stayed, moved = [], []
        for old, new in old_and_new:
            if _steady(old) == _steady(new):
                stayed.append((*_changing(new), new.id))
            else:
                moved.append((*_everything(new), new.id))
        self._driver.each(self._sql.update_runs, stayed)
        self._driver.each(self._sql.update_runs_and_state, moved)

    def insert_facts(self, facts: Iterable[tuple[int, int, list[Fact]]]) -> None:
        rows = [(run, position, encode(new)) for run, position, new in facts]
        self._driver.each(self._sql.insert_facts, rows)

    def insert_history(self, changes: Iterable[tuple[int, int, Transition]]) -> None:
        rows = [(run, position, *change) for run, position, change in changes]
        self._driver.each(self._sql.insert_history, rows)

    def add_to_counters(self, amounts: Mapping[CounterKey, int]) -> None:
        self._driver.each(
            self._sql.add_to_counters, [(*key, n) for key, n in sorted(amounts.items())]
        )

    def add_to_periods(self, amounts: Mapping[Cell, int]) -> None:
        self._driver.each(self._sql.add_to_periods, period_rows(amounts))

    def stamp_counters(self, values: Mapping[CounterKey, int]) -> None:
        rows = [(*key, value) for key, value in sorted(values.items())]
        self._driver.each(self._sql.stamp_counters, rows)

    def counter(self, series: CounterKey) -> int:
        found = self._driver.fetch(self._sql.counter, *series)
        return int(found[0][0]) if found else 0

    def branch_labels(self, metric: str, workflow: str) -> set[str]:
        of_workflow = (counters.c.metric == metric) & (counters.c.workflow == workflow)
        return set(self._connection.scalars(select(counters.c.branch).where(of_workflow)))

    def set_labels(self, by_key: Mapping[str, LabelSet]) -> None:
        rows = [(key, encode(by_key[key].labels), by_key[key].workflow) for key in sorted(by_key)]
        self._driver.each(self._sql.set_labels, rows)

    def mark(self, name: str) -> int:
        found = self._driver.fetch(self._sql.mark, name)
        return int(found[0][0]) if found else 0

    def marks_named(self, *names: str) -> dict[str, int]:
        found = self._driver.fetch(self._sql.marks_named, self._driver.many(names))
        return dict(map(tuple, found))

    def move_marks(self, times: Mapping[str, int]) -> None:
        self._driver.each(self._sql.move_mark, sorted(times.items()))

    def has_times_after(self, time: int) -> bool:
        latest = (func.max(runs.c.created_at), func.max(marks.c.at))
        return any((self._connection.scalar(select(each)) or 0) > time for each in latest)

    def lock_runs_created_after(self, time: int, most: int) -> list[RunRow]:
        query = select(*RUN_COLUMNS).where(runs.c.created_at > time).limit(most).with_for_update()
        return [decode_run(row) for row in self._connection.execute(query)]

    def bring_times_back(self, now: int) -> None:
        """Makes all that was stamped or scheduled by a clock that was ahead due now."""
        ahead = schedules.c.since - now
        for statement in (
            update(traces).where(traces.c.due_at > now).values(due_at=now),
            update(runs).where(runs.c.standing_since > now).values(due_at=now),
            update(marks).where(marks.c.at > now).values(at=now),
            update(notices).where(notices.c.due_at > now).values(due_at=now),
            update(schedules).where(ahead > 0).values(since=now, due_at=schedules.c.due_at - ahead),
        ):
            self._connection.execute(statement)

    def delete_facts(self, keys: list[int]) -> None:
        self._driver.for_all(self._sql.delete_facts, keys)

    def delete_runs(self, keys: list[int]) -> None:
        for sql in (self._sql.delete_runs, self._sql.delete_facts, self._sql.delete_history):
            self._driver.for_all(sql, keys)


def _steady(run: RunRow) -> tuple[object, ...]:
    """What most changes leave alone. Nearly all of it is indexed."""
    verdict = run.verdict
    indexed = verdict.workflow, verdict.state, verdict.trace_ids, run.needs_person, run.kept_from
    return indexed, run.is_folded, run.announced, run.series, run.created_at


def _everything(run: RunRow) -> tuple[object, ...]:
    verdict = run.verdict
    return (
        run.created_at,
        verdict.workflow,
        verdict.state,
        *_changing(run)[:-1],
        1 if run.needs_person else None,
        run.service,
        run.open_facts,
        run.is_folded,
        run.kept_from,
        run.announced,
        " ".join([each[:TRACE_PREFIX] for each in verdict.trace_ids[:TRACES_INDEXED]]),
        run.series,
        1 if run.backdated else None,
    )


def _changing(run: RunRow) -> tuple[object, ...]:
    verdict, counted = encode(run.verdict), encode(run.counted)
    return (
        verdict,
        run.settled,
        run.standing_since,
        run.due_at,
        run.changes,
        counted,
        run.open_facts,
    )
