"""Judges spans with the daemon's own ledger, on a scratch database, so that memory stays small."""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from otelquorum.ingest.matcher import Matcher
from otelquorum.ingest.scan import Harvest, scan
from otelquorum.otlp.spans import Batch
from otelquorum.quorum.times import LATEST
from otelquorum.runs.ledger import Ledger
from otelquorum.runs.rules import Caps, Rules
from otelquorum.settings import Settings
from otelquorum.store.database import Database
from otelquorum.store.rows import RunFilter, RunRow

_SPANS_PER_COMMIT = 20_000
_PAGE = 500


class Court:
    def __init__(self, settings: Settings) -> None:
        self._frameworks = settings.framework_table
        self._folder = tempfile.TemporaryDirectory(prefix="otelquorum-")
        self._database = Database(f"sqlite:///{self._folder.name}/scratch.db", durable=False)
        # A file has no time of arrival for its clocks to be ahead of.
        tolerances = replace(settings.tolerances, max_clock_ahead=LATEST)
        uncapped = Caps(open_runs=sys.maxsize, receipts=sys.maxsize)
        self._ledger = Ledger(self._database, Rules(tolerances, caps=uncapped))
        self._version, _, in_use = self._ledger.adopt(settings.policy)
        self._matcher = Matcher(in_use) if in_use else None
        self._harvest = Harvest()
        self.spans = 0
        self.problems: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()
        self._folder.cleanup()

    def hear(self, batch: Batch) -> None:
        before = self._harvest.spans
        scan(batch, time.time_ns(), self._matcher, self._harvest, frameworks=self._frameworks)
        self.spans += self._harvest.spans - before
        if self._harvest.spans >= _SPANS_PER_COMMIT:
            self._commit()

    def close_hearing(self) -> None:
        self._commit()
        while self._ledger.derive(until=LATEST):
            pass

    def runs(self) -> Iterator[RunRow]:
        """No span is still to come, so each is as settled as it will be."""
        before = None
        with self._database.read() as snapshot:
            while page := snapshot.newest_runs(RunFilter(), before, _PAGE):
                yield from (replace(row, settled=True) for row in page)
                before = page[-1].id

    def _commit(self) -> None:
        harvest, self._harvest = self._harvest, Harvest()
        harvest.arrivals.policy = self._version
        self._ledger.record(harvest.arrivals)
        self.problems += harvest.problems
