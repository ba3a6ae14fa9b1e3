"""Gathers what spans add to the graph, and stores it every second or so.

A crash loses those last moments. Facts never pass through here.
"""

from dataclasses import dataclass, field

import numpy as np

from otelquorum.common.times import DAY
from otelquorum.graph.build import eviction, rewrite
from otelquorum.graph.build.admission import Admission
from otelquorum.graph.build.joiner import MAX_ADDRESSES, Joiner
from otelquorum.graph.build.node_ids import NodeNames
from otelquorum.graph.build.samples import series_of
from otelquorum.graph.build.span_batch import Shape, SpanBatch
from otelquorum.graph.build.span_buffer import Numbers
from otelquorum.graph.series.dedupe import Rivals
from otelquorum.graph.series.measures import ANSWER, EDGE_MEASURES, SERVED, Series
from otelquorum.graph.series.resolutions import HOURS, LEVELS
from otelquorum.graph.series.rollup import Gains
from otelquorum.graph.series.sparse import (
    COUNT,
    SERIES_PER_STEP,
    Cells,
    Ints,
    Sums,
    numbered,
    summed,
    tally,
)
from otelquorum.store.graph import GraphTables

_JOINED_AT_ONCE = 12_000  # enough to spread the fixed cost, and few enough to hold up no request
_MAX_ROWS_WAITING = 2_000_000
_SKETCHED = (*EDGE_MEASURES, ANSWER, SERVED)


@dataclass
class Gathered:
    """Its cells have numbers of its own, because a new series has none in the database yet."""

    numbers: Numbers[tuple[str, str, str]] = field(default_factory=Numbers)
    tallies: list[Sums] = field(default_factory=list)
    addresses: dict[str, str | None] = field(default_factory=dict)
    handover: bytes | None = None
    rows: int = 0
    is_stored: bool = False


class Aggregator:
    """The event loop calls this, apart from what takes `tables`, which the writer runs."""

    def __init__(self, joiner: Joiner | None = None) -> None:
        self.names, self.admission = NodeNames(), Admission()
        self.joiner = Joiner() if joiner is None else joiner
        self.dropped = 0  # figures lost to a cap, or too old or too far ahead to keep
        self._batch, self._unjoined, self._heard_at = Gathered(), SpanBatch(), 0
        self._new_addresses = 0  # since the stored ones were last trimmed
        self._ids: dict[tuple[str, str, str], int] = {}
        self._nodes: set[str] = set()  # of `_ids`
        self._last_id = 0
        self._touched: set[int] = set()
        self._rivals: Rivals | None = None  # among `_ids`

    def add(self, seen: SpanBatch, now: int) -> None:
        self._unjoined.extend(seen)
        self._heard_at = now
        if len(self._unjoined) >= _JOINED_AT_ONCE:
            self._gather()

    def take(self, is_last: bool = False) -> Gathered | None:
        self._gather()
        batch, self._batch = self._batch, Gathered()
        batch.addresses, self.joiner.learnt = self.joiner.learnt, {}
        if is_last and self.joiner.table.size > 1:
            batch.handover = self.joiner.hand_over()
        return batch if batch.tallies or batch.addresses or batch.handover else None

    def _gather(self) -> None:
        batch, seen, self._unjoined = self._batch, self._unjoined, SpanBatch()
        for entries in self.joiner.join(seen, self._admit) if seen else ():
            if batch.rows >= _MAX_ROWS_WAITING or len(batch.numbers) >= eviction.MAX_SERIES:
                self.dropped += len(entries.series)
            elif len(entries.series):
                codes, which = numbered(entries.series)
                named = (series_of(code, self.joiner.table) for code in codes.tolist())
                numbers = np.array([batch.numbers[each] for each in named], np.int64)
                batch.tallies.append(tally(entries._replace(series=numbers[which])))
                batch.rows += len(batch.tallies[-1].sketch.keys)

    def _admit(self, shapes: list[Shape], counts: list[int], ends: list[int]) -> list[Shape]:
        services = self.joiner.addresses
        resolved = {shape.address for shape in shapes if services.get(shape.address)}
        return self.admission.admit(shapes, counts, ends, resolved, self._heard_at)

    def start(self, tables: GraphTables, now: int) -> None:
        """Takes up what the last daemon left. Run it before any span is added."""
        tables.lock()
        rewrite.redact_stored_names(tables)
        rewrite.redact_stored_addresses(tables, now)
        self.tidy(tables, now)
        if packed := tables.take_over(since=now - DAY):
            self.joiner.take_over(packed)

    def store(self, batch: Gathered, tables: GraphTables, now: int) -> None:
        tables.lock()
        tables.set_addresses(batch.addresses, now)
        self._new_addresses += len(batch.addresses)
        if self._new_addresses > MAX_ADDRESSES:
            self._trim_addresses(tables)
        if batch.tallies:
            sums = summed(batch.tallies)
            ids = self._identify(list(batch.numbers), sums.figures, tables, now)
            is_sketched = np.array([measure in _SKETCHED for measure, _, _ in batch.numbers], bool)
            gains = Gains(sums, ids, is_sketched, now)
            self._rivals = self._rivals or Rivals(self._ids)
            gains.add(tables, self._rivals)
            self.dropped += gains.dropped
            if eviction.is_full(len(self._nodes), len(self._ids)):
                self._evict(tables, now)
        if batch.handover:  # with its spans' counts, which the next daemon may take back
            tables.hand_over(batch.handover, now)

    def tidy(self, tables: GraphTables, now: int) -> None:
        """Drops what has aged. Run it hourly."""
        tables.lock()
        before = {level.width: now - level.kept - level.width for level in LEVELS}
        # An address that has moved to another service is learnt anew.
        tables.purge(before, series_before=now - HOURS.kept, addresses_before=now - 7 * DAY)
        self._reload(tables)
        rewrite.prune_totals(tables, self._ids.values())
        self._trim_addresses(tables)
        self.joiner.addresses = tables.addresses() | self.joiner.learnt

    def forget(self) -> None:
        """After a rollback, the numbers that were given may not be stored."""
        self._ids, self._nodes, self._touched = {}, set(), set()
        self._last_id, self._rivals = 0, None

    def _trim_addresses(self, tables: GraphTables) -> None:
        """One that is still in use is learnt again from its next answer."""
        tables.delete_addresses(list(tables.addresses())[:-MAX_ADDRESSES])
        self._new_addresses = 0

    def _evict(self, tables: GraphTables, now: int) -> None:
        stored = {key: Series._make(series) for series, key in self._ids.items()}
        keys = eviction.victims(stored, rewrite.total_calls(tables), tables.series_used_at(), now)
        tables.delete_series(keys)
        self.dropped += len(keys)
        self._reload(tables)
        rewrite.prune_totals(tables, self._ids.values())

    def _identify(
        self, wanted: list[tuple[str, str, str]], figures: Cells, tables: GraphTables, now: int
    ) -> Ints:
        self._learn_ids(tables)  # another replica may have added some
        if tables.series_version()[0] != len(self._ids):  # or deleted some
            self._reload(tables)
        if new := [number for number, series in enumerate(wanted) if series not in self._ids]:
            room = max(0, eviction.MAX_SERIES - len(self._ids))
            if len(new) > room:
                calls = np.bincount(
                    figures.keys % SERIES_PER_STEP, figures.values[:, COUNT], len(wanted)
                )
                new.sort(key=lambda number: -calls[number])
                self.dropped += len(new) - room
            tables.add_series((wanted[number] for number in new[:room]), now)
            self._learn_ids(tables)
        ids = [self._ids.get(series, 0) for series in wanted]
        untouched = set(ids) - self._touched
        tables.touch_series(untouched, now)
        self._touched |= untouched
        return np.array(ids, np.int64)

    def _reload(self, tables: GraphTables) -> None:
        self.forget()
        self._learn_ids(tables)
        self.admission.start_from(map(Series._make, self._ids))

    def _learn_ids(self, tables: GraphTables) -> None:
        if new := tables.series(after=self._last_id):
            self._ids |= {(measure, source, target): key for key, measure, source, target in new}
            self._last_id, self._rivals = new[-1][0], None
            nodes = {node for _, _, *edge in new for node in edge if node}
            self._nodes |= nodes
            self.admission.learn(nodes)
