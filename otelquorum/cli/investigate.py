"""The `investigate` command."""

import json
from collections.abc import Callable
from typing import IO, Any

import click

from otelquorum.cli.remote import daemon, print_json, window_options
from otelquorum.cli.terminal import Failure, json_option
from otelquorum.client import Client
from otelquorum.common.sanitize import plain


@click.command()
@click.argument("question", nargs=-1)
@click.option("--run", "run_id", metavar="RUN", help="Start from this run.")
@click.option(
    "--alert",
    type=click.File("rb"),
    metavar="FILE",
    help="Start from this Alertmanager notification; - is standard input.",
)
@window_options("5m")
@json_option
def investigate(
    question: tuple[str, ...], alert: IO[bytes] | None, as_json: bool, **more: str | None
) -> None:
    """Ask what happened, and get a cause with its evidence.

    It reads the graph and the runs, and any Loki, Tempo, Mimir, Grafana and runbooks that the
    daemon is set to read. It changes nothing. Progress goes to standard error.
    """
    if not (question or alert or more["run_id"]):
        raise click.UsageError("Give a QUESTION, --run or --alert.")
    try:
        notification = json.load(alert) if alert else None
    except (ValueError, RecursionError) as error:
        raise Failure(f"--alert is not JSON: {error}") from None
    asked = {"question": " ".join(question), "alert": notification, **more}
    with daemon() as client:
        report = follow(client, asked, lambda line: click.secho(plain(line), err=True, dim=True))
    if as_json:
        print_json(report)
    if report["state"] == "failed":
        raise Failure(report["answer"])
    if not as_json:
        click.echo(report["text"])


def follow(
    client: Client, asked: dict[str, Any], on_progress: Callable[[str], None]
) -> dict[str, Any]:
    """Starts an investigation, reports each line of progress, and returns the finished report."""
    report, seen = client.post("investigations", **asked), 0
    while report["state"] == "running":
        report = client.get(f"investigations/{report['id']}", wait="20s", seen=seen)
        for line in report["progress"][seen:]:
            on_progress(line)
        seen = len(report["progress"])
    return report
