from typing import Any

import click

from otelquorum.cli.remote import daemon, print_json, print_run, seconds
from otelquorum.cli.terminal import json_option
from otelquorum.quorum.states import STATES

_PAGE = 1000


@click.group(invoke_without_command=True)
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="Only this state.")
@click.option("--workflow", help="Only this workflow.")
@click.option("--unacknowledged", is_flag=True, default=None, help="Only runs that need a person.")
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
@click.argument("run_id")
@click.option(
    "--wait", metavar="DURATION", callback=seconds, help="Wait this long for a settled ending."
)
@json_option
@click.pass_context
def show(context: click.Context, run_id: str, wait: float, as_json: bool) -> None:
    """Show one run: its verdict, branches, receipts and history."""
    with daemon() as client:
        run = client.get_run(run_id, wait)
    print_run(run, as_json or bool(context.parent and context.parent.params["as_json"]))
