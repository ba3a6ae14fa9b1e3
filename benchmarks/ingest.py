"""Spans per second, memory and time to a readable verdict: python -m benchmarks.ingest"""

import time
from concurrent.futures import ThreadPoolExecutor

import click
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import rig, senders, traffic
from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.client import Client

_CLAIMS_READ_PER_EXPORT = 1
_LONGEST_DERIVATION = 10


@click.command()
@click.option("--runs", default=25_000, show_default=True, help="Of about 40 spans each.")
@click.option("--spans-per-export", default=512, show_default=True)
@click.option("--clients", default=10, show_default=True, help="A Collector has 10.")
@click.option("--transport", "transports", multiple=True, type=click.Choice(senders.TRANSPORTS))
@click.option("--paced-rate", default=25_000, show_default=True, help="Spans/s; 0 to skip.")
@click.option("--paced-seconds", default=20, show_default=True)
@click.option("--database", help="An empty PostgreSQL database, in place of SQLite.")
@click.option("--policy", is_flag=True, help="Spans that state no facts, and a policy for them.")
def main(
    runs: int,
    spans_per_export: int,
    clients: int,
    transports: tuple[str, ...],
    paced_rate: int,
    paced_seconds: int,
    database: str | None,
    policy: bool,
) -> None:
    settings = traffic.POLICY if policy else ""
    click.echo("transport   spans/s  per CPU s  of bare parsing  peak MB")
    for seed, transport in enumerate(transports or senders.TRANSPORTS):
        count = runs // 10 if transport == "http-json" else runs  # JSON is slow to prepare
        exports = list(traffic.exports(count, spans_per_export, seed, not policy))
        with rig.pinned_daemon(database, settings) as daemon:
            _flood(daemon, transport, exports, count, clients)
    if paced_rate:
        count = paced_rate * paced_seconds // 40
        exports = list(
            traffic.exports(count, spans_per_export, len(senders.TRANSPORTS), not policy)
        )
        with rig.pinned_daemon(database, settings) as daemon:
            _pace(daemon, exports, paced_rate, policy)


def _flood(
    daemon: ChildDaemon, transport: str, exports: list[traffic.Export], runs: int, clients: int
) -> None:
    spans = sum(export.spans for export in exports)
    started = time.process_time()
    for export in exports:
        ExportTraceServiceRequest.FromString(export.body)
    bare = time.process_time() - started

    sender = senders.connect(daemon, transport)
    bodies = [sender.prepare(export.body) for export in exports]
    counted = rig.total(daemon, "otelquorum_verdicts_total")
    false = rig.total(daemon, "otelquorum_false_complete_total")
    cpu, started = rig.cpu_seconds(daemon), time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(sender.send, bodies))
    elapsed = time.perf_counter() - started
    rig.wait_until_counted(daemon, counted + runs)
    cpu = rig.cpu_seconds(daemon) - cpu

    found = (
        rig.total(daemon, "otelquorum_spans_received_total"),
        rig.total(daemon, "otelquorum_verdicts_total") - counted,
        rig.total(daemon, "otelquorum_false_complete_total") - false,
    )
    if found != (expected := (spans, runs, traffic.false_completions(runs))):
        raise click.ClickException(f"spans, verdicts, false completions: {found}, not {expected}")
    click.echo(
        f"{transport:<10} {spans / elapsed:>8,.0f} {spans / cpu:>10,.0f} "
        f"{f'1/{cpu / bare:.1f}':>16} {rig.peak_megabytes(daemon):>8.0f}"
    )


def _has_claimed(client: Client, run_id: str) -> bool:
    response = client.send("GET", f"/api/v1/runs/{run_id}")
    return response.status == 200 and response.json()["claim"] == "success"


def _pace(daemon: ChildDaemon, exports: list[traffic.Export], rate: int, is_derived: bool) -> None:
    """Times from when each export is due, not from when it leaves, so a stall counts in full."""
    sender, client = senders.connect(daemon, "grpc"), Client(daemon.url)

    def export_and_read(export: traffic.Export, due: float) -> float | None:
        sender.send(export.body)
        for run_id in export.claims[:_CLAIMS_READ_PER_EXPORT]:
            while not _has_claimed(client, run_id):
                if not is_derived or time.perf_counter() > due + _LONGEST_DERIVATION:
                    raise click.ClickException("an acknowledged claim was not readable")
                time.sleep(0.02)
        return time.perf_counter() - due if export.claims else None

    due, futures = time.perf_counter(), []
    with ThreadPoolExecutor(32) as pool:
        for export in exports:
            due += export.spans / rate
            time.sleep(max(0.0, due - time.perf_counter()))
            futures.append(pool.submit(export_and_read, export, due))
    waits = [wait * 1000 for future in futures if (wait := future.result()) is not None]
    click.echo(
        f"At {rate:,} spans/s, from a parent's export to its verdict read back: "
        f"p50 {rig.percentile(waits, 0.5):.1f} ms, p99 {rig.percentile(waits, 0.99):.1f} ms, "
        f"max {max(waits):.1f} ms ({len(waits)} exports)"
    )


if __name__ == "__main__":
    main()
