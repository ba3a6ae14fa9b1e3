"""`otelquorum hook`: installs the hook for a coding agent, and handles that agent's events."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from otelquorum.cli.terminal import Failure
from otelquorum.common.sanitize import plain
from otelquorum.hook import install as settings
from otelquorum.hook.agents import AGENTS
from otelquorum.hook.errors import HookError
from otelquorum.hook.main import main as handle_event
from otelquorum.hook.tree import find_top

# `hook.options` validates these.
_OPTIONS: list[click.Parameter] = [
    click.Option(
        ["--check"],
        multiple=True,
        metavar="NAME=COMMAND",
        help="A shell command that must exit 0 after a turn that changed files. Repeatable.",
    ),
    click.Option(["--max-blocks"], metavar="N", help="Blocks in one turn.  [default: 3]"),
    click.Option(["--timeout"], metavar="DURATION", help="For each check.  [default: 10m]"),
    click.Option(["--workflow"], metavar="NAME", help="Of the runs.  [default: coding_agent]"),
    click.Option(["--no-report"], is_flag=True, help="Send nothing to a daemon."),
]
_agent_argument = click.argument("agent", type=click.Choice(list(AGENTS), case_sensitive=False))


class _EventCommand(click.Command):
    """Leaves the options to the hook, which must never exit 2 as click does on a bad one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if {*ctx.help_option_names} & {*args}:
            return super().parse_args(ctx, args)
        ctx.obj = args
        return []

    def invoke(self, ctx: click.Context) -> None:
        handle_event(str(self.name), ctx.obj)


@click.group(
    commands=[
        _EventCommand(name, params=_OPTIONS, help=f"Handle one event of {agent.service}, on stdin.")
        for name, agent in AGENTS.items()
    ]
)
def hook() -> None:
    """Send a coding agent back to work when it stops with a failing check or an open plan."""


@hook.command(params=list(_OPTIONS))
@_agent_argument
def install(agent: str, check: tuple[str, ...], no_report: bool, **others: Any) -> None:
    """Add the hook to the agent's settings for this repository."""
    arguments = [word for each in check for word in ("--check", each)]
    for name, value in others.items():
        arguments += [] if value is None else [f"--{name.replace('_', '-')}", value]
    with _settings_file(agent) as file:
        settings.install(file, agent, arguments + ["--no-report"] * no_report)
    click.echo(plain(f"Added the hook to {file}."))
    if not check:
        click.echo("It has no check, so it only holds the agent to its own plan. Run this again")
        click.echo("with, for example, --check tests='pytest -q'.")
    if settings.program() != ["otelquorum"]:
        click.echo("It names otelquorum by its path on this machine. Before you commit the file,")
        click.echo("change that to `otelquorum`, and put that on everyone's PATH.")
    if settings.are_hooks_disabled(file):
        click.echo(
            "That file switches off all hooks, so this one will not run until you change it."
        )
    click.echo(AGENTS[agent].next_step)


@hook.command()
@_agent_argument
def uninstall(agent: str) -> None:
    """Remove the hook from the agent's settings for this repository."""
    with _settings_file(agent) as file:
        was_installed = settings.uninstall(file)
    click.echo(plain(f"Removed the hook from {file}." if was_installed else f"{file} has no hook."))


@contextmanager
def _settings_file(agent: str) -> Iterator[Path]:
    if not (top := find_top(os.curdir)):
        raise Failure("run this in a Git repository: the hook asks Git what a turn changed")
    try:
        yield Path(top, AGENTS[agent].settings_file)
    except (HookError, OSError) as error:
        raise Failure(str(error)) from None
