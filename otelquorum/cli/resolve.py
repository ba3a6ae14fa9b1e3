"""`otelquorum resolve`: discards facts of a run."""

import click

from otelquorum.cli.remote import approval_options, daemon, print_run
from otelquorum.cli.terminal import json_option


@click.command()
@click.argument("run_id")
@click.option(
    "--discard",
    multiple=True,
    required=True,
    metavar="ID",
    help="A receipt's or bad fact's id, from `runs show`. Repeat it for several.",
)
@approval_options
@json_option
def resolve(run_id: str, discard: tuple[str, ...], as_json: bool, **approval: str) -> None:
    """Leave the named receipts out of a run's verdict. They stay on record."""
    ids = [name for given in discard for name in given.lower().replace(",", " ").split()]
    with daemon() as client:
        print_run(client.post("resolutions", run_id=run_id, discard=ids, **approval), as_json)
