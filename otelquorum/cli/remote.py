"""For commands that ask a daemon and print its answer."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from otelquorum.cli.terminal import Failure
from otelquorum.client import Client, DaemonError

F = TypeVar("F", bound=Callable[..., Any])


@contextmanager
def daemon() -> Iterator[Client]:
    try:
        yield Client()
    except DaemonError as error:
        raise Failure(str(error)) from None


def approval_options(command: F) -> F:
    who = click.option("--approved-by", required=True, metavar="NAME", help="Who decided it.")
    why = click.option("--reason", required=True, help="Why, for the record.")
    return why(who(command))


def print_json(reply: object) -> None:
    click.echo(json.dumps(reply, indent=2))


def print_run(run: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(run)
    else:
        from otelquorum.cli import tables  # rich is slow to load, and scripts never need it

        tables.print_run(run)
