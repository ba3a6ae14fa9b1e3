"""Helpers for commands that call the daemon's API and print its response."""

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

_MAX_NAME = 200  # as in common.models, which is slow to import


@contextmanager
def daemon(failure: type[Failure] = Failure) -> Iterator[Client]:
    """Yields an API client, and turns its errors into `failure`."""
    try:
        yield Client(token=_supervisors_token())
    except DaemonError as error:
        raise failure(str(error)) from None


def _supervisors_token() -> str | None:
    """Returns the token that `supervise` wrote in this folder, if the URL has that supervisor's
    port. Another local port may be a tunnel to another host, and must not get the token."""
    if not os.environ.get("OTELQUORUM_TOKEN"):
        with suppress(OSError, ValueError):
            port, url = int(Path(".otelquorum/port").read_text()), urlsplit(Client().address)
            if url.hostname in ("127.0.0.1", "localhost", "::1") and url.port == port:
                return Path(".otelquorum/token").read_text("utf-8-sig")
    return None


def origin() -> dict[str, str]:
    """Returns a fact's `environment` and `version` fields, taken from OTEL_RESOURCE_ATTRIBUTES."""
    pairs = (
        pair.partition("=") for pair in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(",")
    )
    given = {key.strip(): unquote(value.strip()) for key, _, value in pairs}
    environment = next(filter(None, map(given.get, ENVIRONMENT_KEYS)), None)
    version = given.get("service.version", "")[:_MAX_NAME]
    fields = {"environment": environment, "version": version}
    return {name: value for name, value in fields.items() if value}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def seconds(_: click.Context, __: click.Parameter, duration: str | None) -> float:
    """A click callback that parses a duration into seconds."""
    try:
        return parse_duration(duration or 0) / SECOND
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def window_options(default: str) -> Callable[[F], F]:
    def parse_when(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
        """Converts a duration to the time that long ago. Other text is passed on unchanged."""
        try:
            return given and format_time(time.time_ns() - parse_duration(given))
        except ValueError:
            return given

    what = "A time, or a duration ago."
    start = click.option(
        "--start", metavar="WHEN", callback=parse_when, help=f"{what}  [default: {default}]"
    )
    end = click.option("--end", metavar="WHEN", callback=parse_when, help=f"{what}  [default: now]")
    return lambda command: start(end(command))


if_match_option = click.option(
    "--if-match", metavar="FINGERPRINT", help="Refuse if it has changed since --json gave this."
)


def approval_options(command: F) -> F:
    who = click.option("--approved-by", required=True, metavar="NAME", help="Who decided it.")
    why = click.option("--reason", required=True, help="Why, for the record.")
    return why(who(if_match_option(command)))


def print_json(reply: object) -> None:
    click.echo(json.dumps(reply, indent=2))


def print_brief(run: dict[str, Any], as_json: bool) -> None:
    """Prints a run's verdict on one line, for a CI log."""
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
