"""For commands that ask a daemon and print its answer."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import click

from otelquorum.cli.terminal import Failure
from otelquorum.client import Client, DaemonError
from otelquorum.common.sanitize import plain
from otelquorum.common.semconv import ENVIRONMENT_KEYS
from otelquorum.common.times import SECOND, format_time, parse_duration
from otelquorum.quorum.states import OPEN_STATES

F = TypeVar("F", bound=Callable[..., Any])


@contextmanager
def daemon(failure: type[Failure] = Failure) -> Iterator[Client]:
    try:
        yield Client(token=_supervisors_token())
    except DaemonError as error:
        raise failure(str(error)) from None


def _supervisors_token() -> str | None:
    """The one that `supervise` made in this folder. Only that supervisor is sent it: another port
    of this machine may be a tunnel."""
    if not os.environ.get("OTELQUORUM_TOKEN"):
        with suppress(OSError, ValueError):
            port, url = int(Path(".otelquorum/port").read_text()), urlsplit(Client().address)
            if url.hostname in ("127.0.0.1", "localhost", "::1") and url.port == port:
                return Path(".otelquorum/token").read_text("utf-8-sig")
    return None


def origin() -> dict[str, str]:
    """The environment that OTEL_RESOURCE_ATTRIBUTES names, as a fact's field."""
    pairs = (
        pair.partition("=") for pair in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(",")
    )
    given = {key.strip(): unquote(value.strip()) for key, _, value in pairs}
    environment = next(filter(None, map(given.get, ENVIRONMENT_KEYS)), None)
    return {"environment": environment} if environment else {}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def seconds(_: click.Context, __: click.Parameter, duration: str | None) -> float:
    try:
        return parse_duration(duration or 0) / SECOND
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def window_options(default: str) -> Callable[[F], F]:
    def moment(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
        """A duration is that long ago."""
        try:
            return given and format_time(time.time_ns() - parse_duration(given))
        except ValueError:
            return given

    what = "A time, or a duration ago."
    start = click.option(
        "--start", metavar="WHEN", callback=moment, help=f"{what}  [default: {default}]"
    )
    end = click.option("--end", metavar="WHEN", callback=moment, help=f"{what}  [default: now]")
    return lambda command: start(end(command))


def approval_options(command: F) -> F:
    who = click.option("--approved-by", required=True, metavar="NAME", help="Who decided it.")
    why = click.option("--reason", required=True, help="Why, for the record.")
    return why(who(command))


def print_json(reply: object) -> None:
    click.echo(json.dumps(reply, indent=2))


def print_brief(run: dict[str, Any], as_json: bool) -> None:
    """One line, for a job's log."""
    if as_json:
        print_json(run)
    else:
        settled = "" if run["settled"] or run["state"] in OPEN_STATES else " (not settled)"
        click.echo(plain(f"{run['run_id']}: {run['state']}{settled}. {run['explanation']}"))


def print_run(run: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(run)
    else:
        from otelquorum.cli import tables  # rich is slow to load, and scripts never need it

        tables.print_run(run)
        if run["hypotheses"]:
            from otelquorum.cli import diagnoses

            click.echo("\nAt that time, among what the missing work depends on:")
            diagnoses.print_hypotheses(run["hypotheses"])
