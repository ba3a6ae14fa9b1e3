import click

from otelquorum.cli.lookup import find_runs
from otelquorum.cli.remote import daemon, print_brief, print_json, seconds
from otelquorum.cli.terminal import NoVerdict, json_option


@click.command()
@click.argument("run_id", metavar="RUN_OR_TRACE_ID")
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
    """Exit 0 only if the run has settled as complete. For a trace, every one of its runs must have.

    Exits 1 for any other verdict, and 2 if there is no such run or no daemon.
    """
    with daemon(NoVerdict) as client:
        runs = find_runs(client, run_id, wait)
    if as_json and len(runs) > 1:
        print_json({"runs": runs})
    else:
        for run in runs:
            print_brief(run, as_json)
    raise SystemExit(0 if all(run["state"] == "complete" and run["settled"] for run in runs) else 1)
