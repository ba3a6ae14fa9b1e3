"""`otelquorum claim`: reports a parent's end."""

import click

from otelquorum.cli.remote import daemon, now, origin, print_brief
from otelquorum.cli.terminal import json_option


@click.command()
@click.argument("run_id")
@click.option(
    "--status",
    type=click.Choice(["success", "error"], case_sensitive=False),
    default="success",
    show_default=True,
)
@json_option
def claim(run_id: str, status: str, as_json: bool) -> None:
    """Report the parent's end. A claim is not evidence: `gate` says whether it holds."""
    with daemon() as client:
        run = client.deliver("claims", run_id=run_id, status=status, observed_at=now(), **origin())
    print_brief(run, as_json)
