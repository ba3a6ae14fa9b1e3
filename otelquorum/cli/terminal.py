"""What the commands share: errors and options."""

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
    def __init__(self, message: str) -> None:
        super().__init__(plain(message))


class Unusable(Failure):
    """For commands whose exit status 1 is a verdict."""

    exit_code = 2
