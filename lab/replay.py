"""Runs the daemon's graph code without a daemon, on a clock that the caller controls."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager

from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.ingest.extract import extract
from otelquorum.otlp.spans import Batch
from otelquorum.store.database import Database
from otelquorum.store.graph import GraphTables


class Replay:
    """Feeds decoded exports into a graph database."""

    def __init__(self, url: str, aggregator: Aggregator | None = None) -> None:
        self.database, self.aggregator = Database(url, durable=False), aggregator or Aggregator()

    def ingest(self, batch: Batch, now: int) -> None:
        self.aggregator.add(extract(batch, now, names=self.aggregator.names).seen, now)

    @contextmanager
    def stored(self, now: int) -> Iterator[GraphTables]:
        """Store everything ingested so far, and yield the graph's tables."""
        with self.database.write() as transaction:
            if batch := self.aggregator.take():
                self.aggregator.store(batch, transaction.graph, now)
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
