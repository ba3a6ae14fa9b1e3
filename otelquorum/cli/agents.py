"""`otelquorum agents`: lists the supervisor's agents."""

import click

from otelquorum.cli.remote import print_json
from otelquorum.cli.supervisor_client import indented, print_entries, supervisor
from otelquorum.cli.terminal import Failure, json_option


@click.command()
@click.argument("name", required=False)
@json_option
def agents(name: str | None, as_json: bool) -> None:
    """List the supervisor's agents, or show one with the end of its transcript."""
    with supervisor() as client:
        reply = client.get("agents")
        if name is not None:
            reply["agents"] = [a for a in reply["agents"] if a["name"].lower() == name.lower()]
            if not reply["agents"]:
                raise Failure(f"no agent has the name {name!r}")
            reply |= client.get("transcript", agent=reply["agents"][0]["name"])
    if as_json:
        print_json(reply)
        return
    from otelquorum.cli.tables import print_table

    columns = ("name", "state", "task", "done", "needs_person")
    print_table(columns, ([agent[key] or "-" for key in columns] for agent in reply["agents"]))
    for agent in reply["agents"]:
        if agent["error"]:
            click.echo(f"\n{agent['name']} {indented(agent['error'])[2:]}")
    if reply.get("entries"):
        click.echo()
        print_entries(reply["entries"])
