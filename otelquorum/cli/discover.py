"""`otelquorum discover`: the workflows that the daemon has found in spans."""

from typing import Any

import click

from otelquorum.cli import tables
from otelquorum.cli.remote import daemon, print_json
from otelquorum.cli.terminal import Failure, json_option
from otelquorum.common.sanitize import plain

Workflow = dict[str, Any]

_BAR_WIDTH = 20
_STEPS_IN_A_ROW = 6
_SUSPECTS_IN_A_LIST = 3
_WORKFLOWS_WITH_SUSPECTS = 10


@click.command()
@click.argument("workflow", required=False)
@json_option
def discover(workflow: str | None, as_json: bool) -> None:
    """List the agent workflows that no policy covers, and their runs that look unfinished.

    With a WORKFLOW, show its steps, its suspects and its draft policy.
    """
    with daemon() as client:
        reply = client.get("discovered", workflow=workflow, details=None if as_json else True)
        entries = [] if as_json or workflow else client.get("policy")["entries"]
    if workflow and not reply["workflows"]:
        raise Failure(f"no uncovered workflow is named {workflow!r}")
    if as_json:
        return print_json(reply)
    if workflow:
        return print_workflow(reply["workflows"][0])
    if reply["workflows"]:
        _print_list(reply["workflows"])
    elif reply["enabled"]:
        click.echo("No uncovered workflow so far. One appears a few seconds after its first run.")
    if not reply["enabled"]:
        click.echo("Discovery is off: the daemon has `discovery: false`.")
    if reply["one_in"] > 1:
        click.echo(f"Under this load, discovery reads one trace in {reply['one_in']:,}.")
    if covered := [entry["workflow"] for entry in entries if entry["branch"] is None]:
        click.echo(plain(f"Covered by the policy: {tables.first_few(covered, 20)}."))
    return None


def print_workflow(workflow: Workflow) -> None:
    details = workflow["details"]
    click.echo(
        plain(f"{workflow['name']}: {workflow['runs']:,} runs, {workflow['suspects']:,} suspect")
    )
    if steps := workflow["steps"]:
        click.echo()
        tables.print_table(
            ["step", "runs", "share", ""],
            [
                (
                    s["id"],
                    f"{s['runs']:,}",
                    _percent(s["share"]),
                    "#" * round(s["share"] * _BAR_WIDTH),
                )
                for s in steps
            ],
        )
    _print_suspects([workflow], len(details["latest_suspects"]))
    click.echo("\nworkflows:" if workflow["policy"] else "")
    click.echo(details["draft"], nl=False)  # the daemon has escaped its names


def _print_list(workflows: list[Workflow]) -> None:
    tables.print_table(
        ["workflow", "runs", "suspects", "draft", "steps"],
        [
            (w["name"], f"{w['runs']:,}", f"{w['suspects']:,}", _draft_status(w), _steps(w))
            for w in workflows
        ],
    )
    _print_suspects(workflows[:_WORKFLOWS_WITH_SUSPECTS], _SUSPECTS_IN_A_LIST)
    click.echo(
        "\nSee one with `otelquorum discover WORKFLOW`; get drafts with `otelquorum policy draft`."
    )


def _print_suspects(workflows: list[Workflow], most: int) -> None:
    rows = [
        (
            each["trace_id"],
            workflow["name"],
            tables.short_time(each["started_at"]),
            each["explanation"],
        )
        for workflow in workflows
        for each in workflow["details"]["latest_suspects"][:most]
    ]
    if rows:
        click.echo()
        tables.print_table(["suspect trace", "workflow", "started (utc)", "why"], rows)


def _draft_status(workflow: Workflow) -> str:
    return "ready" if workflow["policy"] else str(workflow["note"]).partition(":")[0].lower()


def _steps(workflow: Workflow) -> str:
    steps = [f"{step['id']} {_percent(step['share'])}" for step in workflow["steps"]]
    return tables.first_few(steps, _STEPS_IN_A_ROW) or "-"


def _percent(share: float) -> str:
    """Never rounds to all or none."""
    return "100%" if share == 1 else f"{min(99, max(1, round(share * 100)))}%"
