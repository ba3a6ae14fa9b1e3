"""Read-only queries. All those of one `Snapshot` see the database at the same moment."""

import json
import re
from functools import cached_property

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from otelquorum.common.times import MINUTE
from otelquorum.quorum.facts import Fact
from otelquorum.quorum.states import BAD_STATES
from otelquorum.store.agents import Agents
from otelquorum.store.codec import RUN_COLUMNS, TRACE_PREFIX, decode_facts, decode_run, encode
from otelquorum.store.discovery import DiscoveryTables
from otelquorum.store.facets import FacetCounts, has_facet
from otelquorum.store.graph import GraphTables
from otelquorum.store.investigations import Investigations
from otelquorum.store.marks import MarkTable
from otelquorum.store.notifications import NotificationQueue
from otelquorum.store.rows import (
    UNKNOWN_WORKFLOW,
    CounterKey,
    Due,
    LabelSet,
    RunFilter,
    RunRow,
    Transition,
)
from otelquorum.store.run_counts import RunCounts
from otelquorum.store.schema import (
    counters,
    facts,
    history,
    inbox,
    policies,
    runs,
    schedules,
    traces,
    workflows,
)
from otelquorum.store.segments import SegmentTable
from otelquorum.store.tasks import Tasks
from otelquorum.store.traces import TraceTable

_RUN = select(*RUN_COLUMNS).where(runs.c.run_id == bindparam("run_id"))
_STATE = select(runs.c.state, runs.c.settled).where(runs.c.run_id == bindparam("run_id"))
_FACTS = select(facts.c.fact).where(facts.c.run == bindparam("run")).order_by(facts.c.position)
_HISTORY = (
    select(history.c.at, history.c.state, history.c.reason, history.c.explanation)
    .where(history.c.run == bindparam("run"))
    .order_by(history.c.position)
)
_NEXT_DUE = select(
    *(
        select(func.min(time)).where(time.is_not(None)).scalar_subquery()
        for time in (
            runs.c.due_at,
            traces.c.due_at,
            traces.c.expires_at,
            schedules.c.due_at,
            inbox.c.received_at,
        )
    )
)
_NEWEST_IN_INBOX = select(func.max(inbox.c.id)).where(inbox.c.received_at.is_not(None))
_NEWEST_POLICY = select(func.max(policies.c.id))
_MAX_CLOCK_SKEW = 2 * MINUTE  # keys follow time only as closely as the replicas' clocks agree
_RECENT_RUNS = 5000
_TRACE_ID = re.compile("[0-9a-fA-F]{8,32}")  # the web UI shortens them to 8 digits


class Snapshot:
    """A read transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def graph(self) -> GraphTables:
        return GraphTables(self._connection)

    @property
    def discovery(self) -> DiscoveryTables:
        return DiscoveryTables(self._connection)

    @property
    def run_counts(self) -> RunCounts:
        return RunCounts(self._connection)

    @property
    def facet_counts(self) -> FacetCounts:
        return FacetCounts(self._connection)

    @cached_property
    def traces(self) -> TraceTable:
        return TraceTable(self._connection)

    @cached_property
    def segments(self) -> SegmentTable:
        return SegmentTable(self._connection)

    @property
    def investigations(self) -> Investigations:
        return Investigations(self._connection)

    @property
    def notifications(self) -> NotificationQueue:
        return NotificationQueue(self._connection)

    @property
    def marks(self) -> MarkTable:
        return MarkTable(self._connection)

    @property
    def tasks(self) -> Tasks:
        return Tasks(self._connection)

    @property
    def agents(self) -> Agents:
        return Agents(self._connection)

    def run(self, run_id: str) -> RunRow | None:
        found = self._connection.execute(_RUN, {"run_id": run_id}).first()
        return decode_run(found) if found else None

    def state_of(self, run_id: str) -> tuple[str, bool] | None:
        """Returns a run's state and whether it is settled, without decoding its verdict."""
        found = self._connection.execute(_STATE, {"run_id": run_id}).first()
        return (found.state, found.settled) if found else None

    def facts(self, run: RunRow) -> list[Fact]:
        texts = self._connection.scalars(_FACTS, {"run": run.id})
        return [fact for text in texts for fact in decode_facts(text)]

    def history(self, run: RunRow) -> list[Transition]:
        return [Transition(*row) for row in self._connection.execute(_HISTORY, {"run": run.id})]

    def newest_runs(self, among: RunFilter, before: int | None, limit: int) -> list[RunRow]:
        """Returns a page of matching runs, newest first, with keys below `before`."""
        if among.unacknowledged and among.state == "complete":
            return []  # or it would read every complete run to find none
        for facet in among.facets:  # they have no index, so the counts narrow the window
            if (window := self.facet_counts.window_of(facet)) is None:
                return []
            start, end = max(window[0], among.start or 0), min(window[1], among.end or window[1])
            among = among._replace(start=start, end=end)
        if not among.search:
            return self._newest(among, before, limit)
        # The index gives every match before any is sorted, so a common prefix is tried without it.
        if not _TRACE_ID.fullmatch(among.search):
            last = before or self._connection.scalar(select(func.max(runs.c.id))) or 0
            begins = func.substr(runs.c.run_id, 1, len(among.search)) == among.search
            recent = self._newest(among, before, limit, runs.c.id > last - _RECENT_RUNS, begins)
            if len(recent) == limit:
                return recent
        return self._newest(among, before, limit, _matches_search(among.search))

    def exact_match(self, among: RunFilter) -> RunRow | None:
        """Returns the run whose whole id is the search, if it meets the other conditions."""
        found = self._newest(among, None, 1, runs.c.run_id == among.search)
        return found[0] if found else None

    def _newest(
        self, among: RunFilter, before: int | None, limit: int, *conditions: ColumnElement[bool]
    ) -> list[RunRow]:
        query = select(*RUN_COLUMNS).where(*conditions).order_by(runs.c.id.desc()).limit(limit)
        if among.state is not None:
            query = query.where(runs.c.state == among.state)
        if among.unacknowledged:
            query = query.where(runs.c.unacknowledged.is_not(None))
        if before is not None:
            query = query.where(runs.c.id < before)
        if among.gap:
            query = query.where(_has_gap(*among.gap))
        query = query.where(*map(has_facet, among.facets))
        if among.uncovered:
            query = query.where(_lacks(among.uncovered))
        # These are separate queries, because an OR would lose the index.
        queries = [query.where(*each) for each in self._in_window(among.start, among.end)]
        unnamed = queries if among.workflow == UNKNOWN_WORKFLOW else []
        if among.workflow:
            queries = [each.where(runs.c.workflow == among.workflow) for each in queries]
        queries += [each.where(runs.c.workflow.is_(None)) for each in unnamed]
        found = {row.id: row for each in queries for row in self._connection.execute(each)}
        return [decode_run(found[key]) for key in sorted(found, reverse=True)[:limit]]

    def _in_window(self, start: int | None, end: int | None) -> list[list[ColumnElement[bool]]]:
        """Returns two sets of conditions for a time window: one for runs whose keys are in time
        order, and one for backdated runs."""
        usual: list[ColumnElement[bool]] = []
        backdated: list[ColumnElement[bool]] = [
            runs.c.backdated.is_not(None),
            runs.c.created_at.between(start or 0, (end or 2**62) - 1),
        ]
        # The times are hidden from the planner, which would sort a window's every run.
        if start is not None:
            usual += [
                runs.c.created_at + 0 >= start,
                runs.c.id >= self._key_near(start - _MAX_CLOCK_SKEW),
            ]
        if end is not None:
            usual += [
                runs.c.created_at + 0 < end,
                runs.c.id < self._key_near(end + _MAX_CLOCK_SKEW),
            ]
        return [usual, backdated] if usual else [usual]

    def newest_policy(self) -> int:
        return self._connection.scalar(_NEWEST_POLICY) or 0

    def newest_in_inbox(self) -> int | None:
        key: int | None = self._connection.scalar(_NEWEST_IN_INBOX)
        return key

    def count_dead_letters(self) -> int:
        query = select(func.count()).where(inbox.c.received_at.is_(None))
        return self._connection.scalar(query) or 0

    def counter_values(self) -> dict[CounterKey, int]:
        return {
            CounterKey(*row[:-1]): row[-1] for row in self._connection.execute(select(counters))
        }

    def totals_by_outcome(self, metric: str) -> dict[str, int]:
        total = func.sum(counters.c.value)
        query = select(counters.c.outcome, total).where(counters.c.metric == metric)
        found = self._connection.execute(query.group_by(counters.c.outcome).having(total > 0))
        return {outcome: int(value) for outcome, value in found}

    def label_sets(self, workflow: str | None = None) -> dict[str, LabelSet]:
        """Returns workflows' metric labels, by their key in the counters table."""
        name = func.coalesce(workflows.c.name, workflows.c.workflow)
        query = select(workflows.c.workflow, name, workflows.c.labels)
        found = self._connection.execute(query.where(name == workflow) if workflow else query)
        return {key: LabelSet(owner, json.loads(labels)) for key, owner, labels in found}

    def next_due(self) -> Due:
        return Due(*self._connection.execute(_NEXT_DUE).one())

    def _key_near(self, time: int) -> int:
        """Returns the key of the first run opened at or after `time`."""
        query = select(runs.c.id).where(runs.c.created_at >= time, runs.c.backdated.is_(None))
        return self._connection.scalar(query.order_by(runs.c.created_at).limit(1)) or 2**62


def _holds(**fields: object) -> ColumnElement[bool]:
    """Whether the verdict's JSON has these fields in a row. It omits a field with its default."""
    # Not LIKE, which ignores letter case in SQLite. No name can imitate these keys in JSON.
    return func.replace(runs.c.verdict, encode(fields)[1:-1], "") != runs.c.verdict


def _lacks(branch: str) -> ColumnElement[bool]:
    """Matches the bad runs in which a branch is not covered, whether or not they alert."""
    required, optional = (
        _holds(id=branch, required=each) & ~_holds(id=branch, required=each, status="covered")
        for each in (True, False)
    )
    return runs.c.state.in_(BAD_STATES) & (required | optional)


def _has_gap(branch: str, status: str) -> ColumnElement[bool]:
    is_bad = runs.c.state.in_(BAD_STATES) & runs.c.settled
    is_counted = _holds(alarming=True) & ~_holds(state="incomplete", reason="never_started")
    return is_bad & _holds(id=branch, required=True, status=status) & is_counted


def _matches_search(search: str) -> ColumnElement[bool]:
    other = runs.alias("found")
    keys = select(other.c.id)
    begins = keys.where(other.c.run_id >= search, other.c.run_id < search + "\U0010ffff")
    if not _TRACE_ID.fullmatch(search):
        return runs.c.id.in_(begins)
    traced = keys.where(other.c.traces.contains(search.lower()[:TRACE_PREFIX]))
    is_exact = runs.c.verdict.contains(f'"{search.lower()}') | runs.c.run_id.startswith(search)
    return runs.c.id.in_(begins.union(traced)) & is_exact
