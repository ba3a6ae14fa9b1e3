"""The `otelquorum` command. Each subcommand is a module, loaded when it is used."""

import io
import os
import sys
from importlib import import_module
from typing import Any

import click

import otelquorum
from otelquorum.cli.distribution import install_advice

_CLOSED_PIPE_STATUS = 141  # as after SIGPIPE; 0 or 1 could be taken for a verdict
_COMMANDS = {
    "serve": "Run the daemon.",
    "demo": "See a skipped step found, and each of the seven verdicts.",
    "discover": "List the workflows that no policy covers, and their suspect runs.",
    "runs": "List runs, or show one.",
    "breakdown": "Find the version or model that has more bad runs.",
    "graph": "Show the service graph: who calls or feeds whom.",
    "why": "Show the likely causes of what is wrong.",
    "incidents": "List incidents, or close one as the new normal.",
    "investigate": "Ask what happened, and get a cause with its evidence.",
    "check": "Judge trace files, with no daemon.",
    "policy": "Draft a policy from past runs, or check one.",
    "freeze": "Say what a run owes.",
    "receipt": "Run a branch's checks, and report them.",
    "claim": "Report a parent's end.",
    "gate": "Exit 0 only if a run is complete.",
    "hook": "Send a coding agent back when it stops too early.",
    "mcp": "Let an agent ask what a run still owes.",
    "ack": "Close bad runs as fixed, accepted or false alarms.",
    "revise": "Change what a run owes, on record.",
    "resolve": "Discard a run's wrong receipts, on record.",
    "supervise": "Run the daemon with coding agents, whose work it checks.",
    "task": "File the agents' tasks, and see their status.",
    "chat": "Talk to the lead agent.",
    "agents": "List the agents, or show one.",
    "permissions": "Answer the agents' requests for permission.",
    "notify": "Send a test message to the notification destinations.",
    "db": "Back up the database.",
    "health": "Exit 0 only if the daemon on this machine is alive.",
}


class _LazyGroup(click.Group):
    """Imports a subcommand's module only when it runs, to keep startup fast."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"otelquorum.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Ends quietly if the reader of the output has gone, as in `otelquorum runs | head`."""
        try:
            try:
                return super().invoke(ctx)
            finally:
                if sys.stdout:
                    sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes again as it exits
            raise SystemExit(_CLOSED_PIPE_STATUS) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def main(self, *args: Any, **options: Any) -> Any:
        try:
            return super().main(*args, **options)
        except ModuleNotFoundError as error:
            if not (advice := install_advice(error)):
                raise
            click.echo(f"Error: {advice}", err=True)
            raise SystemExit(2) from None  # for some commands, 1 is a verdict


def _print_version(ctx: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        click.echo(f"otelquorum {otelquorum.__version__}")
        ctx.exit()


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Catch AI agents that report success for work that never ran.

    Commands find the daemon by OTELQUORUM_URL (default http://127.0.0.1:4318), and send
    OTELQUORUM_TOKEN if it is set.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
