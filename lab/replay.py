"""Runs the daemon's graph code without a daemon, on a clock that the caller controls."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager

from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.graph.incidents import detection
from otelquorum.graph.query import GraphQueries
from otelquorum.ingest.extract import extract
from otelquorum.otlp.columns import Batch
from otelquorum.store.database import Database
from otelquorum.store.graph import GraphTables


class Replay:
    """Feeds decoded exports into a graph database."""

    def __init__(self, url: str, aggregator: Aggregator | None = None) -> None:
        self.database, self.aggregator = Database(url, durable=False), aggregator or Aggregator()
        self.graph_queries = GraphQueries()

    def ingest(self, batch: Batch, now: int) -> None:
        self.aggregator.add(extract(batch, now, names=self.aggregator.names).seen, now)

    @contextmanager
    def stored(self, now: int) -> Iterator[GraphTables]:
        """Store everything ingested so far, and yield the graph's tables."""
        with self.database.write() as transaction:
            if batch := self.aggregator.take():
                self.aggregator.store(batch, transaction.graph, now)
            yield transaction.graph

    def detect(self, now: int, graph_queries: GraphQueries | None = None) -> None:
        """Store everything ingested so far, and bring the incidents up to date."""
        queries = graph_queries or self.graph_queries
        with self.stored(now) as tables:
            while detection.is_due(tables, now, may_replay=True):
                claimed = detection.claim(tables, now, may_replay=True)
                assert claimed
                before, index = claimed.cursor, queries.series_index(tables)
                result = detection.evaluate(tables, index, queries.declared, claimed, now)
                detection.commit(tables, result)
                if result.progress.cursor == before and not claimed.dirty:
                    break

    def close(self) -> None:
        self.database.close()


@contextmanager
def scratch_replay() -> Iterator[Replay]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Replay(f"sqlite:///{folder}/graph.db")) as replay,
    ):
        yield replay
