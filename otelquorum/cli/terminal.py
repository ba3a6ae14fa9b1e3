"""The errors and options that all commands share."""

from pathlib import Path

import click

from otelquorum.common.sanitize import plain

json_option = click.option("--json", "as_json", is_flag=True, help="Print the API's JSON.")
config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="OTELQUORUM_CONFIG",
    metavar="FILE",
    help="A YAML file of settings, with the `workflows:` policy.",
)


class Failure(click.ClickException):
    """An error that ends a command with status 1. Control characters in it are escaped."""

    def __init__(self, message: str) -> None:
        super().__init__(plain(message))


class NoVerdict(Failure):
    """An error with status 2, for commands whose status 1 means a bad verdict."""

    exit_code = 2
