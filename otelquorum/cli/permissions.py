"""`otelquorum permissions`: lists and answers agents' permission requests."""

import click

from otelquorum.cli.remote import print_json
from otelquorum.cli.supervisor_client import request_text, supervisor
from otelquorum.cli.terminal import json_option


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def permissions(context: click.Context, as_json: bool) -> None:
    """List the agents' requests for permission, or answer one."""
    if context.invoked_subcommand:
        return
    with supervisor() as client:
        reply = client.get("permissions")
    if as_json:
        print_json(reply)
        return
    for request in reply["permissions"]:
        click.echo(request_text(request))
    if not reply["permissions"]:
        click.echo("No request is waiting.")


@permissions.command()
@click.argument("request_id", metavar="ID", type=click.IntRange(min=0))
def allow(request_id: int) -> None:
    """Allow one request."""
    _answer(request_id, allow=True)


@permissions.command()
@click.argument("request_id", metavar="ID", type=click.IntRange(min=0))
def deny(request_id: int) -> None:
    """Deny one request."""
    _answer(request_id, allow=False)


def _answer(request_id: int, allow: bool) -> None:
    with supervisor() as client:
        client.post(f"permissions/{request_id}", allow=allow)
    click.echo(f"{'Allowed' if allow else 'Denied'} request {request_id}.")
