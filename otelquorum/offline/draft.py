"""Drafts a policy from files of spans, by the same steps that discovery takes in the daemon."""

import time
from collections import defaultdict
from collections.abc import Container

from otelquorum.discovery.draft import Draft, draft
from otelquorum.discovery.history import History
from otelquorum.discovery.reading import read_chunk
from otelquorum.discovery.report import is_worth_listing
from otelquorum.discovery.segments import FoundSegment, find_segments
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.ingest.extract import extract
from otelquorum.otlp.columns import Batch
from otelquorum.policy.core.observation import TraceFragment
from otelquorum.policy.reading.chunk import SpanChunk


class Drafter:
    """Collects spans, and then drafts an entry for each workflow among them."""

    def __init__(self, frameworks: FrameworkTable) -> None:
        self._frameworks = frameworks
        self._traces: dict[bytes, TraceFragment] = {}

    def ingest(self, batch: Batch) -> None:
        extract(batch, time.time_ns(), frameworks=self._frameworks, on_chunk=[self._read])

    def histories(self) -> dict[str, History]:
        # A run that skips all but one step looks like a workflow only beside the other runs.
        found = self._find(known=self._find(known=()))
        histories = {name: History() for name in sorted(found)}
        for name, history in histories.items():
            history.update(found[name])
        return {name: each for name, each in histories.items() if is_worth_listing(each)}

    def drafts(self) -> dict[str, Draft]:
        """The user chose these files, so even one run is enough for a draft."""
        histories = self.histories().items()
        return {name: draft(name, each, each.profile(), min_runs=1) for name, each in histories}

    def _read(self, chunk: SpanChunk) -> None:
        read_chunk(chunk, chunk.has_ids, self._traces)

    def _find(self, known: Container[str]) -> dict[str, list[FoundSegment]]:
        found = defaultdict(list)
        for trace_id, trace in self._traces.items():
            for each in find_segments(trace_id.hex(), trace, known, is_chosen=True):
                found[each.workflow].append(each)
        return found
