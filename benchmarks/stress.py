"""Stress tests: a full database, replicas, a soak and overload. See --help."""

import json
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import click
import grpc
import psutil
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from urllib3.exceptions import HTTPError

from benchmarks import filled, harness, senders
from benchmarks.exports import Trace, Values, batched, template
from benchmarks.measure import measure, postgresql_option, scratch_database
from benchmarks.traffic import Agents
from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.client import Client
from otelquorum.common import semconv as keys

_STEADY_RATE = 25_000  # spans a second


@click.group()
def main() -> None:
    pass


@main.command()
@postgresql_option
def facts(postgresql: str | None) -> None:
    """Runs a second, when every span is a fact."""
    workload = Agents(runs := 40_000, only_facts=True).workload()
    with ExitStack() as stack:
        url, pid = stack.enter_context(scratch_database(postgresql)) if postgresql else (None, 0)
        daemon = stack.enter_context(harness.pinned_daemon(url))
        cost = measure([daemon], workload, others=[pid] if pid else [])
    click.echo(f"{runs / cost.seconds:,.0f} runs/s; {runs / cost.cpu:,.0f} for each CPU second")


@main.command()
@click.option("--branches", default=10_000, show_default=True)
def wide(branches: int) -> None:
    """One run, whose receipts arrive one by one."""
    trace, names = Trace(random.Random(0)), [f"source-{n}" for n in range(branches)]
    owed = {"workflow": "wide", "timeout": "1h", "branches": [{"id": name} for name in names]}
    with harness.pinned_daemon() as daemon:
        sender = senders.connect(daemon, "grpc")

        def send(values: Values) -> None:
            span = template("work", Span.SPAN_KIND_INTERNAL, {keys.RUN_ID: "wide", **values})
            sender.send(next(batched([trace.end("agent", trace.start(span, None))], 1)).body)

        send({keys.MANIFEST: json.dumps(owed)})
        Client(daemon.url).get_run("wide")
        for first in range(0, branches, fifth := branches // 5):
            before = harness.cpu_seconds(daemon.process.pid)
            for name in names[first : first + fifth]:
                send({keys.BRANCH_ID: name, keys.DIGEST: name, keys.VERIFIED: True})
            each = (harness.cpu_seconds(daemon.process.pid) - before) / fifth
            click.echo(f"receipts from {first:,}: {each * 1000:.2f} ms of CPU each")
        if Client(daemon.url).get_run("wide")["state"] != "ready_to_finalize":
            raise click.ClickException("the run is not covered")


@main.command()
@click.argument("server")
def replicas(server: str) -> None:
    """CPU for each span, PostgreSQL's too, with one workflow and retention purging."""
    for count in (1, 2):
        workload = Agents(15_000, workflows=1).workload()
        settings = json.dumps(json.loads(workload.settings) | {"retention": "1d"})
        with scratch_database(server) as (url, pid), ExitStack() as stack:
            filled.fill(url, 100_000)
            started = (harness.pinned_daemon(url, settings) for _ in range(count))
            daemons = list(map(stack.enter_context, started))
            stored = harness.totals(daemons[0], "otelquorum_runs{").total()
            cost = measure(daemons, workload, others=[pid])
            purged = stored + 15_000 - harness.totals(daemons[0], "otelquorum_runs{").total()
        click.echo(f"{count}: {cost.cpu / workload.spans * 1e6:.1f} µs; {purged:,} runs purged")


@main.command()
@click.option("--runs", default=1_000_000, show_default=True)
def full(runs: int) -> None:
    """Start, ingest and reads, empty and then with that many runs and a tenth as many open."""
    with harness.scratch_folder() as folder:
        filled.fill(f"sqlite:///{folder}/full", runs + runs // 10, runs // 10)
        for name in ("empty", "full"):
            workload, started = Agents(20_000).workload(), time.perf_counter()
            with harness.pinned_daemon(f"sqlite:///{folder}/{name}", workload.settings) as daemon:
                ready = time.perf_counter() - started
                cost = measure([daemon], workload)
                click.echo(
                    f"{name}: ready in {ready:.1f} s; {workload.spans / cost.cpu:,.0f} spans for "
                    f"each CPU second, {workload.spans / cost.seconds:,.0f} a second"
                )
                _read_under_load(daemon)
        size = Path(folder, "full").stat().st_size
        click.echo(f"{size / (runs * 1.1 + 35_000):,.0f} bytes a run")


def _read_under_load(daemon: ChildDaemon) -> None:
    client = Client(daemon.url)
    [run] = client.list_runs(limit=1, state="complete")["runs"]
    paths = ("/api/v1/runs?state=false_complete", f"/api/v1/runs/{run['run_id']}", "/metrics")
    waits: dict[str, list[float]] = {path: [] for path in paths}
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(_send_steadily, daemon, 24, lambda: None)
        while not load.done():
            for path, taken in waits.items():
                time.sleep(random.random() / 5)
                started = time.perf_counter()
                client.send("GET", path)
                taken.append((time.perf_counter() - started) * 1000)
    load.result()
    for path, taken in waits.items():
        median, slow = statistics.median(taken), harness.percentile(taken, 0.95)
        click.echo(f"  {path[:20]:<20} p50 {median:.0f} ms, p95 {slow:.0f} ms")


def _send_steadily(daemon: ChildDaemon, seconds: int, each_minute: Callable[[], None]) -> int:
    """Sends spans at a steady rate, and returns the number of runs sent."""
    sender, due = senders.connect(daemon, "grpc"), time.perf_counter()
    runs, noted_at = _STEADY_RATE * seconds // 40, due
    for export in Agents(runs, seed=1).exports():
        due += export.spans / _STEADY_RATE
        time.sleep(max(0.0, due - time.perf_counter()))
        sender.send(export.body)
        if due - noted_at >= 60:
            noted_at += 60
            each_minute()
    return runs


@main.command()
@click.option("--minutes", default=15, show_default=True)
def soak(minutes: int) -> None:
    """Megabytes in each minute at 25,000 spans a second."""
    with harness.pinned_daemon(settings=Agents(0).policy) as daemon:
        memory = psutil.Process(daemon.process.pid).memory_info
        runs = _send_steadily(daemon, minutes * 60, lambda: click.echo(f"{memory().rss / 1e6:.0f}"))
        harness.wait_until_counted(daemon, runs)
        click.echo(f"{runs:,} runs counted; peak {harness.peak_megabytes(daemon):.0f} MB")


@main.command()
def overload() -> None:
    """Peak megabytes while more clients than it can serve send as fast as they can."""
    for clients, agents in [
        (200, Agents(250, 8192)),
        (200, Agents(20, 512)),
        (20, Agents(20, 590, padding=100_000)),
    ]:
        body = next(agents.exports()).body
        for transport in ("grpc", "http"):
            with harness.pinned_daemon(settings=agents.policy) as daemon:
                taken = _hammer(senders.connect(daemon, transport), body, clients)
                click.echo(
                    f"{clients} clients, {len(body) / 1e6:.1f} MB each, {transport}: "
                    f"{taken} taken in 10 s, peak {harness.peak_megabytes(daemon):.0f} MB"
                )


def _hammer(sender: senders.Sender, body: bytes, clients: int) -> int:
    until, taken = time.monotonic() + 10, []

    def send(_: int) -> None:
        while time.monotonic() < until:
            with suppress(grpc.RpcError, RuntimeError, HTTPError):
                taken.append(sender.send(body))
                continue
            time.sleep(1)  # as the refusal asks

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, range(clients)))
    return len(taken)


if __name__ == "__main__":
    main()
