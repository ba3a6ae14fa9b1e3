"""Sends one workload through the daemon, measures its cost, and checks the results."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import click
import psutil
import psycopg

from benchmarks import harness, senders
from benchmarks.exports import Workload
from otelquorum.cli.child_daemon import ChildDaemon

postgresql_option = click.option(
    "--postgresql",
    metavar="URL",
    help="A server on this machine, where scratch databases may be made.",
)


class Cost(NamedTuple):
    seconds: float  # until the last acknowledgement
    cpu: float  # until the last verdict had settled
    megabytes: float


def measure(
    daemons: Sequence[ChildDaemon],
    workload: Workload,
    transport: str = "grpc",
    clients: int = 10,  # as a Collector has
    others: Sequence[int] = (),
) -> Cost:
    """The CPU of the `others` counts too. With replicas, edges are not checked: the spans are not
    routed by trace id."""
    first, pids = daemons[0], [*(each.process.pid for each in daemons), *others]
    verdicts, edges = (
        harness.totals(first, "otelquorum_verdicts_total", "state"),
        harness.edges(first),
    )
    before = sum(map(harness.cpu_seconds, pids))
    seconds = senders.flood(daemons, transport, workload.exports, clients)
    harness.wait_until_counted(first, verdicts.total() + sum(workload.verdicts.values()))
    cpu = sum(map(harness.cpu_seconds, pids)) - before

    found = harness.totals(first, "otelquorum_verdicts_total", "state") - verdicts
    if dict(found) != {state: n for state, n in workload.verdicts.items() if n}:
        raise click.ClickException(f"the verdicts are {found}, not {workload.verdicts}")
    if len(daemons) == 1:
        gained = {edge: n - edges.get(edge, 0) for edge, n in harness.edges(first).items()}
        if wrong := {(e, n) for e, n in gained.items() if n} ^ set(workload.edges.items()):
            raise click.ClickException(f"edges differ: {sorted(wrong)[:6]}")
    return Cost(seconds, cpu, max(map(harness.peak_megabytes, daemons)))


@contextmanager
def scratch_database(server: str) -> Iterator[tuple[str, int]]:
    """Yields a new database's URL, and the process id of its server."""
    name = f"benchmark_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            main = psutil.Process(connection.info.backend_pid).ppid()
            yield f"{server.rpartition('/')[0]}/{name}", main
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
