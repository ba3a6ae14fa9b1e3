"""Aggregates spans into the graph's series in memory, and stores the result about once a second.

A crash loses that last second. Facts about runs never pass through here.
"""

from dataclasses import dataclass, field

import numpy as np

from otelquorum.common.arrays import sorted_unique
from otelquorum.common.times import DAY
from otelquorum.graph.build import eviction, rewrite, versions
from otelquorum.graph.build.admission import Admission
from otelquorum.graph.build.joiner import MAX_ADDRESSES, Joiner
from otelquorum.graph.build.node_ids import NodeNames
from otelquorum.graph.build.samples import series_of
from otelquorum.graph.build.span_batch import GraphShape, SpanBatch
from otelquorum.graph.build.span_buffer import Interner
from otelquorum.graph.build.versions import VersionKey
from otelquorum.graph.incidents import progress
from otelquorum.graph.series.dedupe import MeasureDeduplicator
from otelquorum.graph.series.measures import ANSWER, EDGE_MEASURES, SERVED, Series
from otelquorum.graph.series.resolutions import HOURS, RESOLUTIONS
from otelquorum.graph.series.rollup import Rollup
from otelquorum.graph.series.sparse import (
    COUNT,
    SERIES_PER_STEP,
    STEP,
    Aggregate,
    Ints,
    SparseRows,
    aggregate_samples,
    sum_aggregates,
    unique_inverse,
)
from otelquorum.store.graph import GraphTables

# Enough to spread the fixed cost. With one more group of exports, it still fits in one generation.
_JOINED_AT_ONCE = 19_000
_MAX_ROWS_WAITING = 2_000_000
_WITH_HISTOGRAM = (*EDGE_MEASURES, ANSWER, SERVED)


@dataclass
class PendingBatch:
    """Aggregates that are not stored yet. It numbers its series itself, because a new series has no
    id in the database."""

    numbers: Interner[tuple[str, str, str]] = field(default_factory=Interner)
    aggregates: list[Aggregate] = field(default_factory=list)
    addresses: dict[str, str | None] = field(default_factory=dict)
    versions: dict[VersionKey, int] = field(default_factory=dict)
    checkpoint: bytes | None = None
    rows: int = 0
    is_stored: bool = False


class Aggregator:
    """Turns spans into stored series. The methods that take `tables` run on the writer's thread,
    and the others on the event loop."""

    def __init__(self, joiner: Joiner | None = None) -> None:
        self.admission = Admission()
        self.names = NodeNames(self.admission)
        self.joiner = Joiner() if joiner is None else joiner
        self._versions = versions.VersionLog()
        self.dropped = 0  # samples lost to a cap, or too old or too far ahead to keep
        self._batch, self._unjoined, self._last_received_at = PendingBatch(), SpanBatch(), 0
        self._addresses_since_trim = 0  # since the stored ones were last trimmed
        self._ids: dict[tuple[str, str, str], int] = {}
        self._nodes: set[str] = set()  # of `_ids`
        self._last_id = 0
        self._touched: set[int] = set()
        self._deduplicator: MeasureDeduplicator | None = None  # among `_ids`

    def add(self, spans: SpanBatch, now: int) -> None:
        self._unjoined.extend(spans)
        self._last_received_at = now
        if len(self._unjoined) >= _JOINED_AT_ONCE:
            self._gather()

    def take(self, is_last: bool = False) -> PendingBatch | None:
        """Return what is pending, if anything. `is_last` adds a checkpoint of the unjoined
        spans."""
        self._gather()
        batch, self._batch = self._batch, PendingBatch()
        batch.addresses, self.joiner.new_addresses = self.joiner.new_addresses, {}
        if is_last and self.joiner.buffer.size > 1:
            batch.checkpoint = self.joiner.dump_checkpoint()
        return (
            batch
            if batch.aggregates or batch.addresses or batch.versions or batch.checkpoint
            else None
        )

    def _gather(self) -> None:
        batch, spans, self._unjoined = self._batch, self._unjoined, SpanBatch()
        for samples in self.joiner.join(spans, self._admit) if spans else ():
            if batch.rows >= _MAX_ROWS_WAITING or len(batch.numbers) >= eviction.MAX_SERIES:
                self.dropped += len(samples.series)
            elif len(samples.series):
                codes, which = unique_inverse(samples.series)
                named = (series_of(code, self.joiner.buffer) for code in codes.tolist())
                numbers = np.array([batch.numbers[each] for each in named], np.int64)
                batch.aggregates.append(aggregate_samples(samples._replace(series=numbers[which])))
                batch.rows += len(batch.aggregates[-1].histogram.keys)
        batch.versions |= self._versions.new_among(
            spans.versions, self.admission, self._last_received_at
        )

    def _admit(
        self, shapes: list[GraphShape], counts: list[int], ends: list[int]
    ) -> list[GraphShape]:
        services = self.joiner.addresses
        resolved = {shape.address for shape in shapes if services.get(shape.address)}
        return self.admission.admit(shapes, counts, ends, resolved, self._last_received_at)

    def start(self, tables: GraphTables, now: int) -> None:
        """Resume from what the last daemon stored. Call it before any span is added."""
        tables.lock()
        rewrite.redact_stored_names(tables)
        rewrite.redact_stored_addresses(tables, now)
        self.purge(tables, now)
        progress.initialise(tables, now)
        if packed := tables.take_checkpoint(since=now - DAY):
            self.joiner.load_checkpoint(packed)

    def store(self, batch: PendingBatch, tables: GraphTables, now: int) -> None:
        tables.lock()
        tables.set_addresses(batch.addresses, now)
        tables.add_versions(batch.versions)
        self._addresses_since_trim += len(batch.addresses)
        if self._addresses_since_trim > MAX_ADDRESSES:
            self._trim_addresses(tables)
        if batch.aggregates:
            sums = sum_aggregates(batch.aggregates)
            ids = self._identify(list(batch.numbers), sums.stats, tables, now)
            has_histogram = np.array(
                [measure in _WITH_HISTOGRAM for measure, _, _ in batch.numbers], bool
            )
            self.names.scopes.save(tables, self._nodes)
            rollup = Rollup(sums, ids, has_histogram, now)
            self._deduplicator = self._deduplicator or MeasureDeduplicator(self._ids)
            rollup.add(tables, self._deduplicator)
            self.dropped += rollup.dropped
            _note_progress(sums.stats, list(batch.numbers), tables, now)
            if eviction.is_full(len(self._nodes), len(self._ids)):
                self._evict(tables, now)
        if batch.checkpoint:  # in one transaction with its samples, which may be retracted
            tables.save_checkpoint(batch.checkpoint, now)

    def purge(self, tables: GraphTables, now: int) -> None:
        """Delete data that is past its retention. Call it hourly."""
        tables.lock()
        before = {
            resolution.width: now - resolution.retention - resolution.width
            for resolution in RESOLUTIONS
        }
        # An address that has moved to another service is learnt anew.
        tables.purge(before, series_before=now - HOURS.retention, addresses_before=now - 7 * DAY)
        tables.purge_versions(now - versions.RETENTION)
        tables.incidents.purge(now - HOURS.retention)
        self._reload(tables)
        rewrite.prune_totals(tables, self._ids.values())
        self._trim_addresses(tables)
        self.joiner.addresses = tables.addresses() | self.joiner.new_addresses

    def reset_ids(self) -> None:
        """Forget the cached series ids. After a rollback, they may not be in the database."""
        self._ids, self._nodes, self._touched = {}, set(), set()
        self._last_id, self._deduplicator = 0, None

    def _trim_addresses(self, tables: GraphTables) -> None:
        """Delete the oldest addresses. One that is still in use is learnt again from its next
        answer."""
        tables.delete_addresses(list(tables.addresses())[:-MAX_ADDRESSES])
        self._addresses_since_trim = 0

    def _evict(self, tables: GraphTables, now: int) -> None:
        stored = {key: Series._make(series) for series, key in self._ids.items()}
        keys = eviction.series_to_evict(
            stored, rewrite.total_calls(tables), tables.series_used_at(), now
        )
        tables.delete_series(keys)
        self.dropped += len(keys)
        self._reload(tables)
        rewrite.prune_totals(tables, self._ids.values())

    def _identify(
        self, wanted: list[tuple[str, str, str]], stats: SparseRows, tables: GraphTables, now: int
    ) -> Ints:
        """Return the stored id of each series, adding the new ones. A series over the cap gets
        0."""
        self._learn_ids(tables)  # another replica may have added some
        if tables.series_version()[0] != len(self._ids):  # or deleted some
            self._reload(tables)
        if new := [number for number, series in enumerate(wanted) if series not in self._ids]:
            room = max(0, eviction.MAX_SERIES - len(self._ids))
            if len(new) > room:
                calls = np.bincount(
                    stats.keys % SERIES_PER_STEP, stats.values[:, COUNT], len(wanted)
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
        self.reset_ids()
        self._learn_ids(tables)
        self.admission.start_from(map(Series._make, self._ids))
        self.names.scopes.reload(tables, self.admission)

    def _learn_ids(self, tables: GraphTables) -> None:
        if new := tables.series(after=self._last_id):
            self._ids |= {(measure, source, target): key for key, measure, source, target in new}
            self._last_id, self._deduplicator = new[-1][0], None
            nodes = {node for _, _, *edge in new for node in edge if node}
            self._nodes |= nodes
            self.admission.learn(nodes)


def _note_progress(
    stats: SparseRows, series: list[tuple[str, str, str]], tables: GraphTables, now: int
) -> None:
    """Tell the incident detector which times changed, and how recent each service's spans are."""
    steps, numbers = np.divmod(stats.keys, SERIES_PER_STEP)
    newest = np.zeros(len(series), np.int64)
    newest[numbers] = steps * STEP  # the keys are in order of time
    by_service = {
        node: time
        for (measure, node, _), time in zip(series, newest.tolist(), strict=True)
        if measure == SERVED and time
    }
    progress.note_samples(tables, (sorted_unique(steps) * STEP).tolist(), by_service, now)
