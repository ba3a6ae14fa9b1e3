"""`otelquorum freeze`: sends a run's manifest."""

from typing import BinaryIO

import click

from otelquorum.cli.remote import daemon, now, origin, print_brief
from otelquorum.cli.terminal import json_option


@click.command()
@click.argument("run_id")
@click.option(
    "--manifest", "file", type=click.File("rb"), metavar="FILE", help="YAML or JSON; - for stdin."
)
@click.option("--workflow", help="In place of a file: the class of work.")
@click.option("--branch", "required", multiple=True, metavar="ID", help="A required branch.")
@click.option("--optional", multiple=True, metavar="ID", help="An optional branch.")
@click.option("--optional-quorum", type=int, help="How many optional branches are owed.")
@click.option("--timeout", metavar="DURATION", help="The time allowed.")
@json_option
def freeze(
    run_id: str,
    file: BinaryIO | None,
    required: tuple[str, ...],
    optional: tuple[str, ...],
    as_json: bool,
    **fields: str | int | None,
) -> None:
    """Say what a run owes, before any of it starts."""
    given = {key: value for key, value in fields.items() if value is not None}
    branches = [{"id": name} for name in required]
    optional_branches = [{"id": name, "required": False} for name in optional]
    if bool(file) == bool(given or branches or optional_branches):
        raise click.UsageError("Give --manifest, or else --workflow, --timeout and --branch.")
    manifest = {**given, "branches": [*branches, *optional_branches]}
    if file:
        from otelquorum.cli.manifests import read_manifest  # slow to load

        manifest = read_manifest(file)
    with daemon() as client:
        run = client.deliver(
            "manifests", run_id=run_id, manifest=manifest, frozen_at=now(), **origin()
        )
    print_brief(run, as_json)
