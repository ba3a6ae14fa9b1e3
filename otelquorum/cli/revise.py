"""`otelquorum revise`: replaces a run's manifest."""

from typing import BinaryIO

import click

from otelquorum.cli.manifests import read_manifest
from otelquorum.cli.remote import approval_options, daemon, print_run
from otelquorum.cli.terminal import json_option


@click.command()
@click.argument("run_id")
@click.option(
    "--manifest",
    "file",
    type=click.File("rb"),
    required=True,
    metavar="FILE",
    help="The whole new manifest, in YAML or JSON; - for standard input.",
)
@approval_options
@json_option
def revise(run_id: str, file: BinaryIO, as_json: bool, **approval: str) -> None:
    """Put a new version of a run's manifest in force.

    The earlier versions stay on record, and the first freeze time stays.
    """
    manifest = read_manifest(file)
    with daemon() as client:
        print_run(client.post("revisions", run_id=run_id, manifest=manifest, **approval), as_json)
