import asyncio
import os
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import click
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

import otelquorum
from otelquorum.cli import diagnoses, tables
from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.cli.demo_agents import AGENTS, play
from otelquorum.cli.demo_pipeline import stalled_pipeline
from otelquorum.cli.remote import print_json
from otelquorum.cli.terminal import Failure, json_option
from otelquorum.client import Client, DaemonError
from otelquorum.refusals import CannotStart

_ALERTING = "otelquorum_false_complete_total"


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Start a daemon, send it seven agents' spans over gRPC, and print its verdicts.

    It then finds the cause of a silent pipeline. It uses free ports and a temporary database,
    and leaves nothing behind.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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
            exporter = OTLPSpanExporter(daemon.grpc, insecure=True)
            exporter.export(stalled_pipeline())
            runs, metrics = asyncio.run(_judge_agents(daemon, exporter))
            hypotheses = _await_hypotheses(Client(daemon.url))
    except (CannotStart, DaemonError) as error:
        raise Failure(str(error)) from None

    if as_json:
        print_json({"runs": runs, "hypotheses": hypotheses})
        return
    click.echo("\nEach run of release_review owes 'tests' and 'security_review'.\n")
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


async def _judge_agents(
    daemon: ChildDaemon, exporter: OTLPSpanExporter
) -> tuple[list[dict[str, Any]], str]:
    otelquorum.configure(exporter=exporter)
    parents = [await play(*agent) for agent in AGENTS]
    try:
        if not otelquorum.flush(10):
            raise DaemonError("the spans did not reach the daemon")
        client = Client(daemon.url)
        runs = [client.get_run(run_id, wait=10 if ends else 0) for run_id, _, ends in AGENTS]
        return runs, client.send("GET", "/metrics").data.decode()
    finally:
        for parent in parents:
            parent.cancel()
        await asyncio.wait(parents)
        otelquorum.flush(2)
