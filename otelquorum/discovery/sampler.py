"""Picks the live traces that discovery reads, so that its cost stays bounded under any load.

Up to a budget it reads every trace that shows agent work. Beyond that it reads whole traces, chosen
by a hash of their id.
"""

import logging
import threading
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from functools import cached_property
from zlib import crc32

import numpy as np

from otelquorum.common.times import SECOND
from otelquorum.discovery.reading import read_chunk
from otelquorum.otlp.columns import Ints
from otelquorum.policy.core.observation import TraceFragment
from otelquorum.policy.reading.chunk import SpanChunk

log = logging.getLogger(__name__)

SPANS_PER_SECOND = 2000
BURST_SPANS = 100_000

_MAX_TIME_SHARE = 0.04  # lowers the rate for large spans, and on a slow or shared core
_MAX_LEVEL = 12  # at level N, one new trace in 2**N is read
_SPANS_BETWEEN_LEVELS = 500
_SPARE_SECONDS_TO_LOWER_LEVEL = 5
_SPANS_TO_TIME = 20
_MAX_TRACES = 100_000
_MAX_UNSTORED_SPANS = 2 * BURST_SPANS
# A trace's plain spans may arrive just before its first agent span, so the latest are kept.
_LOOKBACK_SPANS = 4096
_LOOKBACK_CHUNKS = 256
_LOOKBACK_BYTES = 4 * 2**20
_LOOKBACK_TIME = 10 * SECOND


@dataclass(slots=True)
class Sampled:
    """What the sampler has read since it was last emptied."""

    fragments: dict[bytes, TraceFragment] = field(default_factory=dict)
    # For each of those traces, the last time at which a span of it may have been skipped.
    skipped_at: dict[bytes, int] = field(default_factory=dict)
    stated: set[bytes] = field(default_factory=set)  # traces that turned out to have fact spans
    spans: int = 0
    seconds: float = 0  # how long reading them took


@dataclass
class _Recent:
    chunk: SpanChunk
    size: int = 0  # on an export's last chunk, the bytes that its chunks keep in memory

    @cached_property
    def trace_ids(self) -> set[bytes]:
        return self.chunk.columns.distinct_trace_ids(np.flatnonzero(self.chunk.has_ids))


class Sampler:
    """Receives every chunk of spans from ingest, on any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sampled = Sampled()
        # The traces being read, each with its `skipped_at`; None for a trace with fact spans.
        self._traces: OrderedDict[bytes, int | None] = OrderedDict()
        self._recent: deque[_Recent] = deque()
        self._recent_spans = self._recent_bytes = 0
        self._tokens, self._refilled_at = float(BURST_SPANS), 0
        self._skipped_at = [0] * (_MAX_LEVEL + 1)  # by a trace's rank
        self._rate = float(SPANS_PER_SECOND)
        self._has_failed = False
        self.level = 0
        self.spans_seen = 0

    def add(self, chunk: SpanChunk) -> None:
        with self._lock:
            try:
                self._add(chunk)
            except Exception:  # discovery must never cost an export its verdicts
                if not self._has_failed:
                    log.exception("discovery could not read some spans")
                self._has_failed = True

    def end_export(self, size: int) -> None:
        with self._lock:
            if self._recent and not self._recent[-1].size:
                self._recent[-1].size = size
                self._recent_bytes += size
            while self._recent and self._recent_bytes > _LOOKBACK_BYTES:
                self._forget_oldest()

    def take(self, now: int, is_behind: bool = False) -> Sampled:
        """Returns what was read, and adjusts the sampling level. `is_behind` says that earlier
        traces are still waiting to be analysed."""
        with self._lock:
            sampled, self._sampled = self._sampled, Sampled()
            if sampled.spans >= _SPANS_TO_TIME:
                affordable = _MAX_TIME_SHARE * sampled.spans / max(sampled.seconds, 1e-6)
                self._rate = (self._rate + min(SPANS_PER_SECOND, affordable)) / 2
            earned = self._rate * max(0, now - self._refilled_at) / SECOND
            self._tokens, self._refilled_at = min(BURST_SPANS, self._tokens + earned), now
            spare = self._rate * _SPARE_SECONDS_TO_LOWER_LEVEL
            if is_behind and sampled.spans:
                self._set_level(self.level + 1, now)
            elif self._tokens > spare and 2 * sampled.spans < earned:
                self._set_level(self.level - 1, now)
            while self._recent and self._recent[0].chunk.received_at < now - _LOOKBACK_TIME:
                self._forget_oldest()
            return sampled

    def _add(self, chunk: SpanChunk) -> None:
        columns, traces = chunk.columns, self._traces
        self.spans_seen += len(columns)
        for trace_id in columns.distinct_trace_ids(
            np.flatnonzero(chunk.is_fact_span & chunk.has_ids)
        ):
            if traces.get(trace_id) is not None:  # the SDK's runs already get verdicts
                self._sampled.stated.add(trace_id)
            self._remember(trace_id, None)
        work_rows = columns.rows_where([found.is_agent_work for found in chunk.classes])
        if len(work_rows) and (admitted := self._admit(chunk, work_rows)):
            for recent in self._recent:
                if earlier := admitted & recent.trace_ids:
                    self._read(recent, earlier)
        self._recent.append(recent := _Recent(chunk))
        self._recent_spans += len(columns)
        if traces and (wanted := {t for t in recent.trace_ids if traces.get(t) is not None}):
            self._read(recent, wanted)
        while len(self._recent) > _LOOKBACK_CHUNKS or (
            self._recent_spans - len(columns) > _LOOKBACK_SPANS
        ):
            self._forget_oldest()

    def _admit(self, chunk: SpanChunk, work_rows: Ints) -> set[bytes]:
        """Starts to read the new traces that show agent work and are in the sample."""
        if self._tokens < 0 and self.level < _MAX_LEVEL:
            self._tokens = _SPANS_BETWEEN_LEVELS
            self._set_level(self.level + 1, chunk.received_at)
        mask, traces = 2**self.level - 1, self._traces
        working = chunk.columns.distinct_trace_ids(work_rows[chunk.has_ids[work_rows]])
        admitted = {each for each in working if each not in traces and not crc32(each) & mask}
        for trace_id in admitted:
            self._remember(trace_id, self._skipped_at[_rank(trace_id)])
        return admitted

    def _set_level(self, level: int, now: int) -> None:
        self._skipped_at[: self.level] = [now] * self.level
        self.level = max(0, min(level, _MAX_LEVEL))

    def _remember(self, trace_id: bytes, skipped_at: int | None) -> None:
        self._traces[trace_id] = skipped_at
        self._traces.move_to_end(trace_id)
        if len(self._traces) > _MAX_TRACES:
            self._traces.popitem(last=False)

    def _read(self, recent: _Recent, trace_ids: set[bytes]) -> None:
        sampled, chunk = self._sampled, recent.chunk
        if sampled.spans > _MAX_UNSTORED_SPANS:  # the database is down
            self._skipped_at = [chunk.received_at] * len(self._skipped_at)
            for trace_id in trace_ids:
                self._remember(trace_id, chunk.received_at)
            return
        for trace_id in trace_ids:
            self._traces.move_to_end(trace_id)
            sampled.skipped_at[trace_id] = self._traces[trace_id] or 0
        started = time.perf_counter()
        wanted = np.fromiter(map(trace_ids.__contains__, chunk.columns.trace_ids()), bool)
        wanted &= chunk.has_ids
        read_chunk(chunk, wanted, sampled.fragments)
        sampled.seconds += time.perf_counter() - started
        sampled.spans += (count := int(wanted.sum()))
        self._tokens -= count

    def _forget_oldest(self) -> None:
        oldest = self._recent.popleft()
        self._recent_spans -= len(oldest.chunk.columns)
        self._recent_bytes -= oldest.size


def _rank(trace_id: bytes) -> int:
    """Returns the highest level at which the trace is still read."""
    bits = crc32(trace_id) | 1 << _MAX_LEVEL
    return (bits & -bits).bit_length() - 1
