from collections.abc import Callable, Iterable
from pathlib import Path

import click

from otelquorum.cli.remote import daemon
from otelquorum.cli.terminal import NoVerdict
from otelquorum.common.errors import StartupError
from otelquorum.common.sanitize import plain
from otelquorum.discovery.draft import document
from otelquorum.offline.draft import Drafter
from otelquorum.offline.matches import MatchCounter
from otelquorum.offline.trace_files import BadTraceFile, read_traces
from otelquorum.otlp.columns import Batch
from otelquorum.server.memory import tune_garbage_collector
from otelquorum.settings import Settings, load_file_settings


@click.group()
def policy() -> None:
    """Draft a `workflows:` policy from past runs, or check one."""


@policy.command()
@click.argument("files", metavar="[FILE...]", nargs=-1)
@click.option("--workflow", metavar="NAME", help="Draft only this workflow.")
@click.option("--config", type=Path, metavar="FILE", help="Settings with `frameworks:` rows.")
def draft(files: tuple[str, ...], workflow: str | None, config: Path | None) -> None:
    """Print a commented policy for the workflows that the daemon has discovered, or for those in
    files of spans.

    A step in nearly every run is required, and the past runs that lack it are listed.
    """
    if files:
        drafter = Drafter(_load(config).framework_table)
        _read(files, drafter.ingest)
        drafts = {name: (each.entry, each.yaml) for name, each in drafter.drafts().items()}
    else:
        with daemon(NoVerdict) as client:
            found = client.get("discovered", workflow=workflow, details=True)["workflows"]
        drafts = {each["name"]: (each["policy"], each["details"]["draft"]) for each in found}
    if workflow is not None:
        if workflow not in drafts:
            raise NoVerdict(f"no uncovered workflow is named {workflow!r}")
        drafts = {workflow: drafts[workflow]}
    if not drafts:
        raise NoVerdict(
            "these spans show no workflow with a step. Model calls and requests are not steps"
            if files
            else "the daemon has discovered no workflow that lacks a policy: send it an agent's "
            "spans, or name files of them"
        )
    texts = [text for _, (_, text) in sorted(drafts.items())]
    if not any(entry for entry, _ in drafts.values()):
        click.echo("".join(texts), nl=False, err=True)
        raise NoVerdict("no workflow can be drafted, for the reasons above")
    click.echo(document(texts), nl=False)


@policy.command()
@click.argument("files", metavar="POLICY [TRACES...]", nargs=-1)
@click.option("--config", metavar="FILE", help="The policy, if every argument is a trace file.")
def check(files: tuple[str, ...], config: str | None) -> None:
    """Validate a policy, and say which of its entries match nothing in the traces.

    Exits 0 if all is well, 1 if an entry matched nothing, and 2 for bad input.
    """
    if not config and not files:
        raise click.UsageError("Name the policy's file.")
    name, *traces = (config, *files) if config else files
    settings = _load(Path(name))
    given = settings.policy
    if not given.workflows:
        raise NoVerdict(f"{name} has no `workflows:`")
    count = len(given.workflows)
    click.echo(plain(f"{name} is valid, with {count:,} workflow{'s' * (count > 1)}."))
    if not traces:
        return

    counter = MatchCounter(given, settings.framework_table)
    _read(traces, counter.ingest)
    matches = list(counter.matches())
    for workflow, branch, spans, requests, nearest in matches:
        entry = f"{workflow!r}, " + (f"branch {branch!r}" if branch else "its parent")
        found = f"matched {spans:,} span{'s' * (spans > 1)}" if spans else "matched nothing"
        if requests and not spans:
            found = f"matched {requests:,} call{'s' * (requests > 1)} in model messages"
        hint = f"; the nearest name is {nearest!r}" if nearest else ""
        click.secho(f"{entry}: {found}{hint}", fg=None if spans or requests else "red")
    raise SystemExit(0 if all(each.spans or each.requests for each in matches) else 1)


def _load(config: Path | None) -> Settings:
    try:
        return load_file_settings(config)
    except StartupError as error:
        raise NoVerdict(str(error)) from None


def _read(files: Iterable[str], take: Callable[[Batch], None]) -> None:
    tune_garbage_collector()
    try:
        for name in files:
            read_traces(name, take)
    except BadTraceFile as error:
        raise NoVerdict(str(error)) from None
