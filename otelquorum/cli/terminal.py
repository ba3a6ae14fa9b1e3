"""What every command shares: text that cannot steer a terminal, errors, and `--json`."""

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the API's JSON.")


def plain(text: object) -> str:
    """Spells out escape sequences and line breaks, which a span or a file could carry."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Failure(click.ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(plain(message))
