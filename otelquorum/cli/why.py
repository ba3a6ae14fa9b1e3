"""`otelquorum why`: prints root-cause hypotheses."""

import click

from otelquorum.cli.remote import daemon, print_json, window_options
from otelquorum.cli.terminal import json_option


@click.command()
@click.argument("symptom", required=False)
@window_options("5m")
@click.option("--baseline", metavar="DURATION", help="The time before it.  [default: 1h]")
@json_option
def why(as_json: bool, **query: str | None) -> None:
    """Show the likely causes of what has changed, best first.

    SYMPTOM is a node's id or name, to see only what bears on it.
    """
    with daemon() as client:
        reply = client.get("hypotheses", **query)
    if as_json:
        print_json(reply)
    elif not reply["hypotheses"]:
        click.echo("Nothing has changed" + (" that bears on it." if query["symptom"] else "."))
    else:
        from otelquorum.cli import diagnoses

        diagnoses.print_hypotheses(reply["hypotheses"])
