"""The graph's answers on large graphs, and its cost to ingest: python -m benchmarks.graph"""

import gc
import random
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks import harness, traffic
from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.client import Client
from otelquorum.common.times import MINUTE
from otelquorum.graph.build.aggregator import Aggregator, PendingBatch
from otelquorum.graph.series.measures import ANSWER, CALL, GAP, OWN, SERVED
from otelquorum.graph.series.sparse import BINS, STEP, Aggregate, SparseRows, bin_of, step_keys
from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_protobuf
from otelquorum.runs.config import RunConfig
from otelquorum.runs.service import RunService
from otelquorum.store.database import Database

_CALLS_PER_STEP = 20
_SLOW = "service:s7"


@click.command()
def main() -> None:
    for nodes in (1000, 10_000):
        with harness.scratch_folder() as folder:
            edges = fill(folder / "otelquorum.db", nodes)
            with ChildDaemon(folder, command=harness.pinned_command()) as daemon:
                _ask(daemon, nodes, edges)
    gc.set_threshold(50_000, 20, 100)  # as in the daemon
    without, with_graph = (_ingest(has_graph) for has_graph in (False, True))
    click.echo(
        f"Ingest, in one thread with no listener: {without:,.0f} spans/s with no graph, "
        f"{with_graph:,.0f} with it, {1 - with_graph / without:.0%} less"
    )


def fill(path: Path, nodes: int) -> int:
    """Over an hour of two edges a node, all busy in every step; one node slow for two minutes."""
    chance, noise, names = random.Random(0), np.random.default_rng(0), []
    pairs = {(chance.randrange(n), n) for n in range(1, nodes) for _ in range(2)}
    for source, target in sorted(pairs):
        names += [(m, f"service:s{source}", f"service:s{target}") for m in (CALL, ANSWER, GAP)]
    names += [(m, f"service:s{n}", "") for n in range(nodes) for m in (SERVED, OWN)]
    numbers, slow = np.arange(len(names)), names.index((OWN, _SLOW, ""))

    aggregator, now = Aggregator(), time.time_ns() // STEP * STEP
    with closing(Database(f"sqlite:///{path}", durable=False)) as database:
        # Into the future too, so that nothing falls silent while we fill it.
        for minute in range(now - 66 * MINUTE, now + 6 * MINUTE, MINUTE):
            batch = PendingBatch()
            batch.numbers.update(zip(names, range(len(names)), strict=True))
            for start in range(minute, minute + MINUTE, STEP):
                took = noise.lognormal(3, 0.1, len(names))
                took[slow] *= 20 if start > now - 2 * MINUTE else 1
                log, nothing = np.log2(took + 1), np.zeros(len(names))
                each = np.stack([nothing + 1, nothing, nothing, took, log, log * log + 0.5], 1)
                keys = step_keys(start, numbers)
                bins = (keys * BINS + bin_of(took))[:, None] + np.arange(-4, 4, 2)
                histogram = SparseRows(bins.ravel(), np.full((bins.size, 1), _CALLS_PER_STEP / 4))
                batch.aggregates.append(
                    Aggregate(SparseRows(keys, each * _CALLS_PER_STEP), histogram)
                )
            with database.write() as transaction:
                aggregator.store(batch, transaction.graph, now)
    return len(pairs)


def _ask(daemon: ChildDaemon, nodes: int, edges: int) -> None:
    client, started = Client(daemon.url), time.perf_counter()
    harness.wait_until(lambda: bool(client.get("incidents")["incidents"]), "the incident")
    taken = [f"the hour searched in {time.perf_counter() - started:.1f} s"]
    for path in ("/api/v1/graph", "/api/v1/hypotheses", "/api/v1/incidents", "/metrics"):
        taken.append(f"{path} {harness.milliseconds(partial(client.send, 'GET', path), 5):,.0f} ms")
    found = [each["node"] for each in client.get("hypotheses")["hypotheses"]]
    if (found, len(client.get("graph")["edges"])) != ([_SLOW], edges):
        raise click.ClickException(f"the answers are wrong: {found[:3]}")
    peak = harness.peak_megabytes(daemon)
    click.echo(f"{nodes:,} nodes, {edges:,} edges: {', '.join(taken)}; {peak:.0f} MB")


def _ingest(has_graph: bool) -> float:
    exports, aggregator = list(traffic.Agents(8000).exports()), Aggregator()
    read = partial(extract, names=aggregator.names if has_graph else None)
    with (
        harness.scratch_folder() as folder,
        closing(Database(f"sqlite:///{folder}/db")) as database,
    ):
        runs, started = RunService(database, RunConfig()), time.process_time()
        for number, export in enumerate(exports):
            extracted = read(decode_protobuf.decode(export.body), time.time_ns())
            runs.record(extracted.batch)
            aggregator.add(extracted.seen, time.time_ns())
            if number % 150 == 0 and (batch := aggregator.take()):  # about once a second
                with database.write() as transaction:
                    aggregator.store(batch, transaction.graph, time.time_ns())
        return sum(export.spans for export in exports) / (time.process_time() - started)


if __name__ == "__main__":
    main()
