"""Finds the models of runs that state their own facts, as the SDK's do.

A model span names no run. It shares a trace with the run's fact spans, and may arrive before or
after them, so this joins the two in memory. A policy's runs get their models from their segments.
"""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from otelquorum.common.models import item_name
from otelquorum.common.times import LATEST, MILLISECOND
from otelquorum.quorum.context import MAX_VALUES
from otelquorum.quorum.facts import Claim, Freeze, ModelUse
from otelquorum.store.batch import IngestBatch

ModelCall = tuple[bytes, str, int]  # a trace id, the model's name, and the span's end

MAX_TRACES = 20_000
_MAX_RUNS_PER_TRACE = 16
_ROUNDING = MILLISECOND  # some SDKs date spans in whole milliseconds


@dataclass(slots=True)
class _Trace:
    models: dict[str, list[int]] = field(default_factory=dict)  # each one's first and last call
    runs: dict[str, list[int]] = field(default_factory=dict)  # each one's freeze and claim
    reported: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each run's models


class ModelJoiner:
    """Remembers the models and runs of the most recently active traces."""

    def __init__(self) -> None:
        self._traces: OrderedDict[bytes, _Trace] = OrderedDict()

    def join(self, calls: Iterable[ModelCall], batch: IngestBatch, now: int) -> None:
        """Adds a fact to the batch for each run whose trace called a model while it ran."""
        changed: dict[bytes, _Trace] = {}
        for trace_id, model, at in calls:
            models = (changed.get(trace_id) or self._touch(trace_id, changed)).models
            if (times := models.get(model)) is None:
                if len(models) < MAX_VALUES:
                    models[model] = [at, at]
            elif at > times[1]:
                times[1] = at
            elif at < times[0]:
                times[0] = at
        for run_id, facts in batch.facts.items():
            for fact in facts:
                if isinstance(fact, Freeze | Claim) and fact.trace_id:
                    _note_run(self._touch(bytes.fromhex(fact.trace_id), changed), run_id, fact)
        for trace_id, trace in changed.items():
            for run_id, (start, end) in trace.runs.items() if trace.models else ():
                used = _used_between(trace, start, end or LATEST)
                # The export that first reported them may have been refused, so they are repeated
                # wherever the run is updated anyway.
                if used and (used != trace.reported.get(run_id) or run_id in batch.facts):
                    trace.reported[run_id] = used
                    use = ModelUse(
                        models=used, dated=False, trace_id=trace_id.hex(), at=now, received_at=now
                    )
                    batch.add(run_id, [use])

    def _touch(self, trace_id: bytes, changed: dict[bytes, _Trace]) -> _Trace:
        if (trace := changed.get(trace_id)) is None:
            trace = self._traces.pop(trace_id, None) or _Trace()
            self._traces[trace_id] = changed[trace_id] = trace
            if len(self._traces) > MAX_TRACES:
                self._traces.popitem(last=False)
        return trace


def _note_run(trace: _Trace, run_id: str, fact: Freeze | Claim) -> None:
    times = trace.runs.setdefault(run_id, [0, 0])
    if isinstance(fact, Freeze):
        times[0] = min(times[0] or fact.at, fact.at)
    else:
        times[1] = max(times[1], fact.at)
    if len(trace.runs) > _MAX_RUNS_PER_TRACE:
        oldest = next(iter(trace.runs))
        del trace.runs[oldest]
        trace.reported.pop(oldest, None)


def _used_between(trace: _Trace, start: int, end: int) -> tuple[str, ...]:
    return tuple(
        sorted(
            item_name(model)
            for model, (first, last) in trace.models.items()
            if first <= end + _ROUNDING and last >= start - _ROUNDING
        )
    )
