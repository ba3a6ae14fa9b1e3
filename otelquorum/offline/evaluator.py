"""Judges spans offline with the daemon's own run service, on a temporary SQLite database."""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from otelquorum.common.times import LATEST
from otelquorum.ingest.extract import ExtractResult, extract
from otelquorum.ingest.models import ModelJoiner
from otelquorum.otlp.columns import Batch
from otelquorum.policy.reading.matcher import Matcher
from otelquorum.runs.config import RunConfig, ServiceCaps
from otelquorum.runs.service import RunService
from otelquorum.settings import Settings
from otelquorum.store.database import Database
from otelquorum.store.rows import RunFilter, RunRow

_SPANS_PER_COMMIT = 20_000
_RUNS_PER_QUERY = 500


class OfflineEvaluator:
    """Turns span batches into verdicts: call `ingest` for each batch, then `finish`, then `runs`.

    State lives in the temporary database, so memory stays small however large the input is.
    """

    def __init__(self, settings: Settings) -> None:
        self._frameworks = settings.framework_table
        self._folder = tempfile.TemporaryDirectory(prefix="otelquorum-")
        self._database = Database(f"sqlite:///{self._folder.name}/scratch.db", durable=False)
        # Spans in a file have no arrival time, so the check for clocks that run ahead is off.
        tolerances = replace(settings.tolerances, max_clock_ahead=LATEST)
        uncapped = ServiceCaps(open_runs=sys.maxsize, receipts=sys.maxsize)
        self._service = RunService(self._database, RunConfig(tolerances, caps=uncapped))
        self._version, _, in_use = self._service.adopt(settings.policy)
        self._matcher = Matcher(in_use) if in_use else None
        self._extracted = ExtractResult()
        self._models = ModelJoiner()
        self.spans = 0
        self.problems: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()
        self._folder.cleanup()

    def ingest(self, batch: Batch) -> None:
        before = self._extracted.spans
        extract(batch, time.time_ns(), self._matcher, self._extracted, frameworks=self._frameworks)
        self.spans += self._extracted.spans - before
        if self._extracted.spans >= _SPANS_PER_COMMIT:
            self._commit()

    def finish(self) -> None:
        """Stores the last batch, and derives the runs that the policy finds in all traces."""
        self._commit()
        while self._service.derive(until=LATEST):
            pass

    def runs(self) -> Iterator[RunRow]:
        """Yields every run, newest first. All count as settled, because no more spans will come."""
        before = None
        with self._database.read() as snapshot:
            while page := snapshot.newest_runs(RunFilter(), before, _RUNS_PER_QUERY):
                yield from (replace(row, settled=True) for row in page)
                before = page[-1].id

    def _commit(self) -> None:
        extracted, self._extracted = self._extracted, ExtractResult()
        extracted.batch.policy = self._version
        self._models.join(extracted.model_calls, extracted.batch, time.time_ns())
        self._service.record(extracted.batch)
        self.problems += extracted.problems
