"""`otelquorum incidents`: lists the graph's incidents, and closes one as the new normal."""

from urllib.parse import quote

import click

from otelquorum.cli.remote import daemon, print_json, window_options
from otelquorum.cli.terminal import json_option
from otelquorum.common.sanitize import plain


@click.group(invoke_without_command=True)
@window_options("24h")
@json_option
@click.pass_context
def incidents(context: click.Context, /, start: str | None, end: str | None, as_json: bool) -> None:
    """List incidents: the open ones first, and then the newest."""
    if context.invoked_subcommand:
        return
    with daemon() as client:
        reply = client.get("incidents", start=start, end=end, last=None if start else "24h")
    if as_json:
        print_json(reply)
    elif not reply["incidents"]:
        click.echo("No incidents in that time.")
    else:
        from otelquorum.cli import diagnoses

        diagnoses.print_incidents(reply["incidents"])


@incidents.command()
@click.argument("incident_id", metavar="ID")
@click.option("--reason", required=True, help="Why, for the record.")
@click.option("--by", envvar="USER", metavar="NAME", help="Who closes it.  [default: $USER]")
@json_option
def close(incident_id: str, reason: str, by: str | None, as_json: bool) -> None:
    """Close an open incident as the new normal, as for a service that was retired."""
    key = quote(incident_id.strip().lower(), safe="", errors="surrogateescape")
    with daemon() as client:
        reply = client.post(f"incidents/{key}/close", reason=reason, by=by)
    if as_json:
        print_json(reply)
    else:
        click.echo(f"Closed the incident of {plain(reply['node'])} as the new normal.")
