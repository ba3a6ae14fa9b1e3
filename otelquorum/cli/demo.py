import asyncio
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otelquorum
from otelquorum.cli import demo_discovery, diagnoses, tables
from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.cli.demo_agents import AGENTS, play
from otelquorum.cli.demo_pipeline import StalledPipeline
from otelquorum.cli.remote import print_json
from otelquorum.cli.terminal import Failure, json_option
from otelquorum.client import Client, DaemonError
from otelquorum.common.errors import StartupError

_ALERTING = "otelquorum_false_complete_total"
_STOPS = (signal.SIGTERM, signal.SIGHUP)


@click.command()
@click.option(
    "--serve/--no-serve",
    default=None,
    help="End by serving the page, until Ctrl-C.  [default: in a terminal]",
)
@json_option
def demo(serve: bool | None, as_json: bool) -> None:
    """Start a daemon with no settings, and see it find the run in which an agent skipped a step.

    It then judges seven agents that use the SDK, and finds the cause of a silent pipeline. It uses
    free ports and a temporary database, and leaves nothing behind.
    """
    if serve is None:
        serve = sys.stdin.isatty() and sys.stdout.isatty() and not as_json
    for number in _STOPS:
        signal.signal(number, signal.default_int_handler)
    # These are for the user's own backend and daemon, not for this one.
    for name in [name for name in os.environ if name.startswith(("OTEL_", "OTELQUORUM_"))]:
        del os.environ[name]
    os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112
    try:
        with (
            tempfile.TemporaryDirectory(prefix="otelquorum-demo-") as folder,
            ChildDaemon(Path(folder), ["--settle=500ms"]) as daemon,
        ):
            click.echo(f"Started a daemon; sending spans over gRPC to {daemon.grpc}.", err=True)
            asyncio.run(_show(daemon, serve, as_json))
    except (StartupError, DaemonError) as error:
        raise Failure(str(error)) from None


async def _show(daemon: ChildDaemon, serve: bool, as_json: bool) -> None:
    exporter, pipeline = OTLPSpanExporter(daemon.grpc, insecure=True), StalledPipeline()
    exporter.export(demo_discovery.past_runs())
    exporter.export(pipeline.new_spans())
    otelquorum.configure(exporter=exporter)
    parents = [await play(*agent) for agent in AGENTS]
    try:
        if not otelquorum.flush(10):
            raise DaemonError("the spans did not reach the daemon")
        client = Client(daemon.url)
        runs = [client.get_run(run_id, wait=10 if ends else 0) for run_id, _, ends in AGENTS]
        hypotheses = _await_hypotheses(client)
        discovered = demo_discovery.await_discovery(client)
        next_skip = demo_discovery.judge_next_skip(discovered)
        if as_json:
            found = {"discovered": discovered, "next_skip": next_skip}
            print_json({**found, "runs": runs, "hypotheses": hypotheses})
        else:
            demo_discovery.show(discovered, next_skip)
            _print(runs, client.send("GET", "/metrics").data.decode(), hypotheses)
        if serve:
            await _serve(daemon, lambda: exporter.export(pipeline.new_spans()))
    finally:
        # Ctrl-C reaches the daemon too, so the open parents' last words must go elsewhere.
        otelquorum.configure(exporter=InMemorySpanExporter())
        for parent in parents:
            parent.cancel()
        await asyncio.wait(parents)


async def _serve(daemon: ChildDaemon, feed: Callable[[], object]) -> None:
    """The gateway goes on sending meanwhile, or the whole pipeline would look silent."""
    stopped = asyncio.Event()
    for number in (signal.SIGINT, *_STOPS):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    click.echo(f"\nSee it all on the page, until you press Ctrl-C: {daemon.url}/", err=True)
    while not stopped.is_set():
        if daemon.process.poll() is not None:
            raise DaemonError(f"the daemon stopped: {daemon.log.strip()}")
        feed()
        with suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), 1)


def _print(runs: list[dict[str, Any]], metrics: str, hypotheses: list[dict[str, Any]]) -> None:
    click.echo("\nWith the SDK, each run of release_review owes 'tests' and 'security_review'.\n")
    tables.print_table(
        ["run", "verdict", "why"],
        [(run["run_id"], tables.status(run["state"]), run["explanation"]) for run in runs],
    )
    click.echo("\nWhat Prometheus would alert on:")
    for line in metrics.splitlines():
        if line.startswith((_ALERTING, "otelquorum_unsupported_claims_total")):
            click.echo(f"  {line}")
    click.echo(
        "\nMeanwhile, nothing reaches a pipeline's MongoDB. `otelquorum why mongodb` says:\n"
    )
    diagnoses.print_hypotheses(hypotheses)


def _await_hypotheses(client: Client) -> list[dict[str, Any]]:
    give_up_at = time.monotonic() + 10
    while not client.get("graph")["edges"] and time.monotonic() < give_up_at:
        time.sleep(0.1)
    found: list[dict[str, Any]] = client.get("hypotheses", symptom="mongodb")["hypotheses"]
    return found
