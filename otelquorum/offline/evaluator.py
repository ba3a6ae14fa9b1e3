"""Judges spans with the daemon's own ledger, on a scratch database, so that memory stays small."""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from otelquorum.common.times import LATEST
from otelquorum.ingest.extract import ExtractResult, extract
from otelquorum.otlp.spans import Batch
from otelquorum.policy.reading.matcher import Matcher
from otelquorum.runs.config import RunConfig, ServiceCaps
from otelquorum.runs.service import RunService
from otelquorum.settings import Settings
from otelquorum.store.database import Database
from otelquorum.store.rows import RunFilter, RunRow

_SPANS_PER_COMMIT = 20_000
_PAGE = 500


class OfflineEvaluator:
    def __init__(self, settings: Settings) -> None:
        self._frameworks = settings.framework_table
        self._folder = tempfile.TemporaryDirectory(prefix="otelquorum-")
        self._database = Database(f"sqlite:///{self._folder.name}/scratch.db", durable=False)
        # A file has no time of arrival for its clocks to be ahead of.
        tolerances = replace(settings.tolerances, max_clock_ahead=LATEST)
        uncapped = ServiceCaps(open_runs=sys.maxsize, receipts=sys.maxsize)
        self._service = RunService(self._database, RunConfig(tolerances, caps=uncapped))
        self._version, _, in_use = self._service.adopt(settings.policy)
        self._matcher = Matcher(in_use) if in_use else None
        self._extracted = ExtractResult()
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
        self._commit()
        while self._service.derive(until=LATEST):
            pass

    def runs(self) -> Iterator[RunRow]:
        """No span is still to come, so each is as settled as it will be."""
        before = None
        with self._database.read() as snapshot:
            while page := snapshot.newest_runs(RunFilter(), before, _PAGE):
                yield from (replace(row, settled=True) for row in page)
                before = page[-1].id

    def _commit(self) -> None:
        extracted, self._extracted = self._extracted, ExtractResult()
        extracted.batch.policy = self._version
        self._service.record(extracted.batch)
        self.problems += extracted.problems
