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
    """Show the likely causes, best first: the window's incidents, and any other change.

    SYMPTOM is a node's id or name, to see only what bears on it.
    """
    with daemon() as client:
        reply = client.get("hypotheses", **query)
        is_plain = not (as_json or reply["hypotheses"] or query["start"] or query["end"])
        earlier = is_plain and client.get("hypotheses", symptom=query["symptom"], last="24h")
    if as_json:
        print_json(reply)
    elif not reply["hypotheses"]:
        click.echo("Nothing has changed" + (" that bears on it." if query["symptom"] else "."))
        if healed := earlier and [each for each in earlier["hypotheses"] if each.get("ended_at")]:
            from otelquorum.cli import diagnoses

            click.echo("\nEnded in the last 24 hours:")
            diagnoses.print_hypotheses(
                sorted(healed, key=lambda h: h["ended_at"], reverse=True)[:3]
            )
    else:
        from otelquorum.cli import diagnoses

        diagnoses.print_hypotheses(reply["hypotheses"])
