"""`otelquorum ack`: acknowledges bad runs."""

import time

import click

from otelquorum.cli.remote import daemon, if_match_option, print_json, seconds
from otelquorum.cli.terminal import json_option
from otelquorum.common.sanitize import plain
from otelquorum.common.times import SECOND, format_time
from otelquorum.quorum.states import STATES

_IDS_SHOWN = 20


@click.command()
@click.argument("run_id", required=False)
@click.option(
    "--as",
    "disposition",
    type=click.Choice(["fixed", "accepted", "false-alarm"], case_sensitive=False),
    required=True,
)
@click.option("--reason", required=True, help="Why, for the record.")
@click.option("--by", envvar="USER", metavar="NAME", help="Who closes it.  [default: $USER]")
@click.option("--workflow", help="In place of RUN_ID: the runs of this workflow,")
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="in this state,")
@click.option("--older-than", metavar="DURATION", callback=seconds, help="and this old.")
@click.option("--all", "everything", is_flag=True, help="Every run that needs a person.")
@click.option("--dry-run", is_flag=True, help="Only say which runs it would close.")
@if_match_option
@json_option
def ack(
    run_id: str | None,
    disposition: str,
    workflow: str | None,
    state: str | None,
    older_than: float,
    everything: bool,
    as_json: bool,
    **fields: str | bool | None,
) -> None:
    """Close a bad run, or a filter of them. The verdict stays as it was."""
    before = format_time(time.time_ns() - int(older_than * SECOND)) if older_than else None
    given = {"workflow": workflow, "state": state, "created_before": before}
    selection = {key: value for key, value in given.items() if value is not None}
    if (run_id is not None) + bool(selection) + everything != 1:
        raise click.UsageError("Give one of RUN_ID, a filter and --all.")
    target = {"filter": selection} if run_id is None else {"run_id": run_id}
    with daemon() as client:
        reply = client.post(
            "acknowledgements", disposition=disposition.replace("-", "_"), **target, **fields
        )
    if as_json:
        print_json(reply)
        return
    count = reply["count"]
    verb = "Would close" if reply["dry_run"] else "Closed"
    click.echo(f"{verb} {count:,} run{'s' * (count != 1)} as {disposition}.")
    for name in reply["run_ids"][:_IDS_SHOWN]:
        click.echo(f"  {plain(name)}")
    if count > _IDS_SHOWN:
        click.echo(f"  and {count - _IDS_SHOWN:,} more")
