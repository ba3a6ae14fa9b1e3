"""The `investigate` command."""

import json
from collections.abc import Callable
from typing import IO, Any, get_args

import click

from otelquorum.cli.lookup import find_runs
from otelquorum.cli.remote import daemon, print_json, window_options
from otelquorum.cli.terminal import Failure, json_option
from otelquorum.client import Client
from otelquorum.common.lookups import TOOLS, Level, Measure, Outcome
from otelquorum.common.sanitize import plain
from otelquorum.common.semconv import trace_id_in
from otelquorum.quorum.states import BAD_STATES, STATES


@click.command()
@click.argument("question", nargs=-1)
@click.option("--run", "run_id", metavar="RUN", help="Start from this run, or this trace's.")
@click.option(
    "--alert",
    type=click.File("rb"),
    metavar="FILE",
    help="Start from this Alertmanager notification; - is standard input.",
)
@click.option("--node", metavar="NAME", help="The service or other node that it is about.")
@click.option(
    "--tool", type=click.Choice(list(TOOLS)), help="Ask this tool, in place of a QUESTION."
)
@click.option("--measure", type=click.Choice(get_args(Measure)), help="requests: what to measure.")
@click.option("--client", metavar="NAME", help="requests: only those from this node.")
@click.option("--level", type=click.Choice(get_args(Level)), help="logs: this level or worse.")
@click.option("--contains", metavar="TEXT", help="logs: only lines with this text.")
@click.option("--outcome", type=click.Choice(get_args(Outcome)), help="traces: only these spans.")
@click.option("--longer-than", metavar="DURATION", help="traces: only longer spans.")
@click.option("--count", is_flag=True, help="logs, traces: count them, and show none.")
@click.option("--name", help="metric, panel, runbook: which one.")
@click.option("--workflow", help="runs: only of this workflow.")
@click.option("--state", type=click.Choice(STATES), help="runs: only in this state.")
@window_options("5m")
@json_option
def investigate(
    question: tuple[str, ...],
    run_id: str | None,
    alert: IO[bytes] | None,
    start: str | None,
    end: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Ask what happened, and get a cause with its evidence; or ask for data.

    It reads the graph and the runs, and any Loki, Tempo, Mimir, Grafana and runbooks that the
    daemon is set to read. It changes nothing, and refuses a question that it cannot read. Progress
    goes to standard error.

    \b
    otelquorum investigate why is checkout failing
    otelquorum investigate --tool requests --node checkout --measure p99
    """
    given = {key: value for key, value in flags.items() if value}
    node = None if "tool" in given else given.pop("node", None)
    if given and "tool" not in given:
        raise click.UsageError(f"--{next(iter(given)).replace('_', '-')} needs --tool.")
    if given and (question or alert or run_id):
        raise click.UsageError("--tool takes no QUESTION, --run or --alert.")
    if not (question or alert or run_id or node or given):
        raise click.UsageError("Give a QUESTION, --node, --run, --alert or --tool.")
    try:
        notification = json.load(alert) if alert else None
    except (ValueError, RecursionError) as error:
        raise Failure(f"--alert is not JSON: {error}") from None
    asked: dict[str, Any] = {
        "question": " ".join(question),
        "run_id": run_id,
        "alert": notification,
        "node": node,
    }
    asked |= {"lookup": given or None, "start": start, "end": end}
    with daemon() as client:
        if run_id and trace_id_in(run_id):
            runs = find_runs(client, run_id, wait=0)
            bad = [run for run in runs if run["state"] in BAD_STATES]
            asked["run_id"] = (bad or runs)[-1]["run_id"]
        report = follow(client, asked, lambda line: click.secho(plain(line), err=True, dim=True))
    if as_json:
        print_json(report)
    if report["state"] == "failed":
        raise Failure(report["answer"])
    if not as_json:
        click.echo(report["text"])
        if report["unread"]:
            click.secho("--tool asks without English: see --help.", err=True, dim=True)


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
