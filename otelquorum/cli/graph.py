"""`otelquorum graph`: prints the service graph."""

import click

from otelquorum.cli.remote import daemon, print_json, window_options
from otelquorum.cli.terminal import json_option


@click.command()
@window_options("1h")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "mermaid", "dot", "grafana"], case_sensitive=False),
    default="table",
    show_default=True,
)
@json_option
def graph(start: str | None, end: str | None, form: str, as_json: bool) -> None:
    """Show the service graph: who calls or feeds whom, according to the spans."""
    with daemon() as client:
        if form in ("mermaid", "dot"):
            click.echo(client.get_text("graph", start=start, end=end, format=form), nl=False)
            return
        reply = client.get("graph", start=start, end=end, format=form.replace("table", "json"))
    if as_json or form == "grafana":
        print_json(reply)
    elif not reply["nodes"]:
        click.echo("No spans in that time.")
    else:
        from otelquorum.cli import diagnoses

        diagnoses.print_graph(reply)
