from typing import Any

import click

from otelquorum.cli.lookup import find_runs
from otelquorum.cli.remote import daemon, print_json, print_run, seconds
from otelquorum.cli.terminal import json_option
from otelquorum.common.semconv import trace_id_in
from otelquorum.quorum.states import STATES

_PAGE = 1000


@click.group(invoke_without_command=True)
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="Only this state.")
@click.option("--workflow", help="Only this workflow.")
@click.option("--unacknowledged", is_flag=True, default=None, help="Only runs that need a person.")
@click.option("--service", help="Only runs of this `service.name`.")
@click.option("--environment", help="Only runs in this environment.")
@click.option("--version", help="Only runs of this `service.version`.")
@click.option("--model", help="Only runs that called this model.")
@click.option("--error-type", help="Only runs with a failure of this type.")
@click.option("--conversation-id", help="Only runs that kept this conversation id.")
@click.option("--repaired", is_flag=True, default=None, help="Only runs that were repaired.")
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True)
@click.option("--cursor", help="Go on from the `next` of an earlier --json.")
@json_option
@click.pass_context
def runs(
    context: click.Context,
    /,
    limit: int,
    cursor: str | None,
    as_json: bool,
    **filters: str | bool | None,
) -> None:
    """List runs, newest first."""
    if context.invoked_subcommand:
        return
    found: list[dict[str, Any]] = []
    with daemon() as client:
        while True:
            page = client.list_runs(limit=min(limit - len(found), _PAGE), cursor=cursor, **filters)
            found += page["runs"]
            cursor = page["next"]
            if not cursor or len(found) >= limit:
                break
    if as_json:
        print_json({"runs": found, "next": cursor})
    elif not found:
        click.echo("No runs match." if any(filters.values()) else "No runs yet.")
    else:
        from otelquorum.cli import tables

        tables.print_runs(found)
        if cursor:
            click.echo("There are older runs: raise --limit to see them.", err=True)


@runs.command()
@click.argument("run_id", metavar="RUN_OR_TRACE_ID")
@click.option(
    "--wait", metavar="DURATION", callback=seconds, help="Wait this long for a settled ending."
)
@json_option
@click.pass_context
def show(context: click.Context, run_id: str, wait: float, as_json: bool) -> None:
    """Show a run, or each run of a trace: its verdict, branches, receipts and history."""
    with daemon() as client:
        is_trace_id = trace_id_in(run_id) is not None
        found = find_runs(client, run_id, wait) if is_trace_id else [client.get_run(run_id, wait)]
    as_json = as_json or bool(context.parent and context.parent.params["as_json"])
    if as_json and len(found) > 1:
        print_json({"runs": found})
        return
    for run in found:
        if run is not found[0]:
            click.echo()
        print_run(run, as_json)
