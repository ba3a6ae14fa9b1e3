import click

from otelquorum.cli.remote import daemon, print_brief, seconds
from otelquorum.cli.terminal import NoVerdict, json_option


@click.command()
@click.argument("run_id")
@click.option(
    "--wait",
    is_flag=False,
    flag_value="1h",
    metavar="[DURATION]",
    callback=seconds,
    help="Wait this long, or 1h, for a settled ending.",
)
@json_option
def gate(run_id: str, wait: float, as_json: bool) -> None:
    """Exit 0 only if the run has settled as complete.

    Exits 1 for any other verdict, and 2 if there is no such run or no daemon.
    """
    with daemon(NoVerdict) as client:
        run = client.await_run(run_id, wait)
    print_brief(run, as_json)
    raise SystemExit(0 if run["state"] == "complete" and run["settled"] else 1)
