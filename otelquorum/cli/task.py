"""`otelquorum task`: files, shows and acts on the supervisor's tasks."""

import re
import time
from typing import Any, BinaryIO, get_args

import click

from otelquorum.cli.remote import daemon, print_json, seconds
from otelquorum.cli.supervisor_client import indented, print_entries, request_text, supervisor
from otelquorum.cli.terminal import Failure, json_option
from otelquorum.client import Client
from otelquorum.common.sanitize import plain
from otelquorum.common.task_states import ACTIVE, TaskState

_PAGE_SIZE = 1000
_POLL_SECONDS = 2.0
_MAX_BODY_BYTES = 2**20

_id_argument = click.argument("key", metavar="ID", type=click.IntRange(min=0))
_wait_option = click.option(
    "--wait", metavar="DURATION", callback=seconds, help="Wait this long for its end."
)


@click.group()
def task() -> None:
    """File tasks for the supervisor's agents, and see their status."""


@task.command()
@click.argument("title")
@click.option("--body", help="What to do.  [default: the title]")
@click.option("--body-file", type=click.File("rb"), help="The same, from a file; - is stdin.")
@click.option("--idempotency-key", metavar="KEY", help="A repeat with this key files nothing new.")
@_wait_option
@json_option
def add(
    title: str,
    body: str | None,
    body_file: BinaryIO | None,
    idempotency_key: str | None,
    wait: float,
    as_json: bool,
) -> None:
    """File a task. With --wait, exit 1 unless it is done."""
    if body_file:
        if body is not None:
            raise click.UsageError("Give only one of --body and --body-file.")
        body = _text_of(body_file)
    with supervisor() as client:
        filed = client.post(
            "tasks", title=title, body=body or None, idempotency_key=idempotency_key
        )
        found = _wait_for_task(client, filed["id"], wait) if wait else filed
    _print_task_line(found, as_json)
    if wait and found["state"] != "done":
        raise SystemExit(1)


@task.command("list")
@click.option(
    "--state", type=click.Choice(get_args(TaskState), case_sensitive=False), help="Only this state."
)
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
def list_tasks(state: str | None, limit: int, as_json: bool) -> None:
    """List tasks, newest first."""
    with supervisor() as client:
        page = client.get("tasks", state=state, limit=min(limit, _PAGE_SIZE))
        while page["next"] and (room := limit - len(page["tasks"])):
            more = client.get(
                "tasks", state=state, limit=min(room, _PAGE_SIZE), cursor=page["next"]
            )
            page = more | {"tasks": page["tasks"] + more["tasks"]}
    if as_json:
        print_json(page)
        return
    if not page["tasks"]:
        click.echo("No tasks match." if state else "No tasks yet.")
        return
    from otelquorum.cli.tables import print_table

    columns = ("id", "state", "agent", "title", "branch")
    print_table(columns, ([found[key] or "-" for key in columns] for found in page["tasks"]))
    click.echo("\n" + ", ".join(f"{n:,} {name}" for name, n in page["counts"].items() if n))


@task.command()
@_id_argument
@_wait_option
@click.option("--transcript", is_flag=True, help="Also show what its agent said and did.")
@json_option
def show(key: int, wait: float, transcript: bool, as_json: bool) -> None:
    """Show one task, and its evidence."""
    with supervisor() as client:
        found = _wait_for_task(client, key, wait)
        if transcript:
            found["transcript"] = _whole_transcript(client, key)
    if as_json:
        print_json(found)
        return
    click.echo(plain(f"Task {key}: {found['title']}"))
    for name in ("state", "agent", "branch", "commit", "run_id", "turns", "retries"):
        if found[name]:
            click.echo(f"  {name:8} {plain(found[name])}")
    if found["base"]:
        try:
            with daemon() as client:
                run = client.get_run(found["run_id"])
            click.echo(plain(f"  {'verdict':8} {run['state']}. {run['explanation']}"))
        except Failure as failure:  # a run may pass its retention before its task
            click.echo(f"  {'verdict':8} {failure.message}")
    note = found["note"] or ""
    failures = [f"{name}: {why}" for name, why in found["failed_checks"].items() if why not in note]
    for text in filter(None, [found["body"], note, *failures, _next_commands(found)]):
        click.echo(f"\n{indented(text)}")
    if transcript:
        click.echo()
        print_entries(found["transcript"])


@task.command()
@_id_argument
@json_option
def cancel(key: int, as_json: bool) -> None:
    """Stop a task. Its branch and files are kept."""
    with supervisor() as client:
        _print_task_line(client.post(f"tasks/{key}/cancel"), as_json)


@task.command()
@_id_argument
@click.option("--note", help="What to tell its agent.")
@json_option
def retry(key: int, note: str | None, as_json: bool) -> None:
    """Send a task that needs a person back to its agent."""
    with supervisor() as client:
        _print_task_line(client.post(f"tasks/{key}/retry", note=note or None), as_json)


@task.command()
@_id_argument
@click.option("--commit", metavar="SHA", help="Refuse unless this is the commit that was checked.")
@json_option
def approve(key: int, commit: str | None, as_json: bool) -> None:
    """Accept a task's changes to protected paths."""
    with supervisor() as client:
        found = client.get(f"tasks/{key}")
        if commit is not None:
            if not re.fullmatch("[0-9a-fA-F]{7,64}", commit):
                raise click.BadParameter("must be 7 or more hex digits", param_hint="--commit")
            if not (checked := found["commit"] or "none").startswith(commit.lower()):
                raise Failure(f"the checked commit of task {key} is {checked}, not {commit}")
        _print_task_line(
            client.post(f"tasks/{key}/approve", if_match=found["fingerprint"]), as_json
        )


def _whole_transcript(client: Client, key: int) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    before = None
    while True:
        page = client.get("transcript", task=key, limit=_PAGE_SIZE, before=before)
        entries[:0] = page["entries"]
        if (before := page["earlier"]) is None:
            return entries


def _text_of(file: BinaryIO) -> str:
    if len(content := file.read(_MAX_BODY_BYTES + 1)) > _MAX_BODY_BYTES:
        raise Failure(f"{file.name} is too long for a task's body")
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise Failure(f"{file.name} is not UTF-8 text") from None


def _wait_for_task(client: Client, key: int, wait: float) -> dict[str, Any]:
    """Waits for a task to end, and prints each permission request that blocks it."""
    until, shown = time.monotonic() + wait, set()
    while True:
        left = max(0.0, until - time.monotonic())
        found = client.get(f"tasks/{key}", wait=f"{min(left, _POLL_SECONDS):f}")
        if found["state"] not in ACTIVE:
            return found
        for request in client.get("permissions")["permissions"]:
            if request["task"] == key and request["id"] not in shown:
                shown.add(request["id"])
                how = f"It waits for: otelquorum permissions allow|deny {request['id']}"
                click.echo(f"{request_text(request)}\n{how}", err=True)
        if not left:
            return found


def _print_task_line(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    click.echo(plain(f"Task {found['id']} ({found['state']}), on the branch {found['branch']}"))
    if found["state"] == "needs_person":
        click.echo(indented(f"{found['note']}\n{_next_commands(found)}"))


def _next_commands(found: dict[str, Any]) -> str | None:
    if found["state"] != "needs_person":
        return None
    choices = ["approve"] * found["awaits_approval"] + ["retry", "cancel"]
    commands = f"Next: otelquorum task {'|'.join(choices)} {found['id']}"
    if found["awaits_approval"]:
        commands += (
            f"\nTo approve only the commit that you read, add --commit {found['commit'][:12]}"
        )
    return commands
