"""Finds the models of runs that state their own facts, as the SDK's do.

A model span names no run. It shares a trace with the run's fact spans, and may arrive before or
after them, so this joins the two in memory. A policy's runs get their models from their segments.
"""

from collections.abc import Iterable

import msgspec
import numpy as np

from otelquorum.common.models import item_name
from otelquorum.common.times import LATEST, MILLISECOND
from otelquorum.policy.reading.chunk import SpanChunk
from otelquorum.quorum.context import MAX_VALUES
from otelquorum.quorum.facts import Claim, Freeze, ModelUse
from otelquorum.store.batch import IngestBatch

# A trace id in hex, a model's name, and when its first and its last call ended.
ModelCalls = tuple[str, str, int, int]

MAX_TRACES = 20_000  # in each of two generations
_MAX_RUNS_PER_TRACE = 16
_ROUNDING = MILLISECOND  # some SDKs date spans in whole milliseconds


def model_calls(chunk: SpanChunk) -> Iterable[ModelCalls]:
    """Summarises a chunk's calls to each model in each trace. A pair may come more than once."""
    columns = chunk.columns
    models = [
        item_name(each.node[1]) if each.kind == "model" and each.node and each.node[1] else ""
        for each in chunk.classes
    ]
    rows = columns.rows_where(models)
    if not len(rows := rows[chunk.has_ids[rows]]):
        return ()
    keys = np.stack([columns.shape_of[rows], *columns.ids.take(rows, 0)[:, :2].view(np.int64).T])
    order = keys.sum(0).argsort()
    keys, rows = keys.take(order, 1), rows[order]
    firsts = np.flatnonzero(np.append(True, (keys[:, 1:] != keys[:, :-1]).any(0)))
    ends = columns.ends[rows]
    return zip(
        columns.hex_trace_ids(rows[firsts]),
        map(models.__getitem__, keys[0, firsts].tolist()),
        np.minimum.reduceat(ends, firsts).tolist(),
        np.maximum.reduceat(ends, firsts).tolist(),
        strict=True,
    )


class _Run(msgspec.Struct, gc=False):
    frozen_at: int = 0
    claimed_at: int = 0
    reported: tuple[str, ...] = ()  # the models in its last fact


class _Calls(msgspec.Struct, gc=False):
    first: int
    last: int


class _Trace(msgspec.Struct, gc=False):
    models: dict[str, _Calls] = {}
    runs: dict[str, _Run] = {}
    is_reported: bool = False  # each run has every model, so another call to one adds nothing


class ModelJoiner:
    """Remembers the models and runs of the most recently active traces."""

    def __init__(self) -> None:
        # Two generations, which costs less for each call than keeping them in order of use.
        self._traces: dict[str, _Trace] = {}
        self._older: dict[str, _Trace] = {}

    def join(self, calls: Iterable[ModelCalls], batch: IngestBatch, now: int) -> list[str]:
        """Adds a fact to the batch for each run whose trace called a model while it ran. Returns
        those traces, for `report_again`."""
        if len(self._traces) >= MAX_TRACES:
            self._older, self._traces = self._traces, {}
        changed: dict[str, _Trace] = {}
        for trace_id, model, first, last in calls:
            trace = self._traces.get(trace_id) or self._renew(trace_id)
            if (known := trace.models.get(model)) is not None:
                if first < known.first:
                    known.first = first
                if last > known.last:
                    known.last = last
            elif len(trace.models) < MAX_VALUES:
                trace.models[model] = _Calls(first, last)
            if known is None or not trace.is_reported:
                changed[trace_id] = trace
        for run_id, facts in batch.facts.items():
            for fact in facts:
                if (type(fact) is Freeze or type(fact) is Claim) and (key := fact.trace_id):
                    trace = changed[key] = self._traces.get(key) or self._renew(key)
                    _note_run(trace, run_id, fact)
        reported = []
        for trace_id, trace in changed.items():
            if trace.models and _report(trace_id, trace, batch, now):
                reported.append(trace_id)
        return reported

    def report_again(self, trace_ids: Iterable[str]) -> None:
        """Forgets the facts of a batch that was not committed, so that its retry has them too."""
        for trace_id in trace_ids:
            if trace := self._traces.get(trace_id) or self._older.get(trace_id):
                trace.is_reported = False
                for run in trace.runs.values():
                    run.reported = ()

    def _renew(self, trace_id: str) -> _Trace:
        trace = self._older.pop(trace_id, None) or _Trace()
        self._traces[trace_id] = trace
        return trace


def _report(trace_id: str, trace: _Trace, batch: IngestBatch, now: int) -> bool:
    """Returns whether it added a fact."""
    trace.is_reported, has_added = True, False
    for run_id, run in trace.runs.items():
        used = _used_by(run, trace)
        trace.is_reported &= len(used) == len(trace.models)
        if used and used != run.reported:
            run.reported, has_added = used, True
            fact = ModelUse(models=used, dated=False, trace_id=trace_id, at=now, received_at=now)
            batch.add(run_id, [fact])
    return has_added


def _note_run(trace: _Trace, run_id: str, fact: Freeze | Claim) -> None:
    if (run := trace.runs.get(run_id)) is None:
        run = trace.runs[run_id] = _Run()
        if len(trace.runs) > _MAX_RUNS_PER_TRACE:
            del trace.runs[next(iter(trace.runs))]
    run.reported = ()  # a fact that came before this one may have been over its service's cap
    if type(fact) is Freeze:
        run.frozen_at = min(run.frozen_at or fact.at, fact.at)
    else:
        run.claimed_at = max(run.claimed_at, fact.at)


def _used_by(run: _Run, trace: _Trace) -> tuple[str, ...]:
    start, end = run.frozen_at - _ROUNDING, (run.claimed_at or LATEST) + _ROUNDING
    used = [name for name, own in trace.models.items() if own.first <= end and own.last >= start]
    return tuple(sorted(used))
