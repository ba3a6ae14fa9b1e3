"""The daemon's own graph with no daemon around it, on a clock that the caller gives."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager

from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.ingest.extract import extract
from otelquorum.otlp.spans import Batch
from otelquorum.store.database import Database
from otelquorum.store.graph import GraphTables


class Replay:
    def __init__(self, url: str, recorder: Aggregator | None = None) -> None:
        self.database, self.recorder = Database(url, durable=False), recorder or Aggregator()

    def ingest(self, batch: Batch, now: int) -> None:
        self.recorder.add(extract(batch, now, names=self.recorder.names).seen, now)

    @contextmanager
    def stored(self, now: int) -> Iterator[GraphTables]:
        """The tables, with every batch that was ingested."""
        with self.database.write() as transaction:
            if batch := self.recorder.take():
                self.recorder.store(batch, transaction.graph, now)
            yield transaction.graph

    def close(self) -> None:
        self.database.close()


@contextmanager
def scratch_replay() -> Iterator[Replay]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Replay(f"sqlite:///{folder}/graph.db")) as replay,
    ):
        yield replay
