"""`otelquorum breakdown`: which version, model, service or environment has more bad runs."""

from typing import Any

import click

from otelquorum.cli.remote import daemon, print_json, window_options
from otelquorum.cli.terminal import json_option
from otelquorum.common.sanitize import plain
from otelquorum.quorum.context import DIMENSIONS


@click.command()
@click.argument("workflow")
@click.option(
    "--by",
    type=click.Choice(DIMENSIONS, case_sensitive=False),
    help="Only this part of the context.  [default: each; with --json, version]",
)
@window_options("the oldest stored run")
@json_option
def breakdown(workflow: str, by: str | None, as_json: bool, **window: str | None) -> None:
    """Compare a workflow's share of bad runs by version, model, service and environment.

    A group is called worse only if the difference is beyond chance.
    """
    dimensions = [by] if by or as_json else DIMENSIONS
    with daemon() as client:
        replies = [client.get("breakdown", workflow=workflow, by=d, **window) for d in dimensions]
    if as_json:
        print_json(replies[0])
    elif found := [reply for reply in replies if reply["groups"]]:
        for reply in found:
            _print_groups(reply)
        worse = [f"{reply['by']} {name!r}" for reply in found for name in _worse(reply)]
        conclusion = f"Worse beyond chance: {', '.join(worse)}."
        click.echo(plain(conclusion) if worse else "No group is worse beyond chance.")
    else:
        click.echo(plain(f"No settled run of {workflow!r} has a {by or 'context'}."))


def _worse(reply: dict[str, Any]) -> list[str]:
    return [reply["worse"], *reply["also_worse"]] if reply["worse"] else []


def _print_groups(reply: dict[str, Any]) -> None:
    from otelquorum.cli import tables  # rich is slow to load, and scripts never need it

    rows = [
        (
            group["value"],
            f"{group['runs']:,}",
            f"{group['bad']:,}",
            f"{group['bad'] / group['runs']:.1%}" + "  worse" * (group["value"] in _worse(reply)),
        )
        for group in reply["groups"]
    ]
    tables.print_table([reply["by"], "runs", "bad", "share"], rows)
    if more := reply["group_count"] - len(rows):
        click.echo(f"and {more:,} more")
    click.echo()
