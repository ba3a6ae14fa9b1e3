"""`otelquorum notify`: sends a test message to the configured destinations."""

import asyncio
import os
from pathlib import Path

import click

from otelquorum.cli.terminal import NoVerdict, config_option
from otelquorum.common.errors import StartupError
from otelquorum.common.sanitize import plain
from otelquorum.settings import load_settings


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@config_option
def notify(names: tuple[str, ...], config: Path | None) -> None:
    """Send a test message to each destination under `notify`, or to those named.

    It needs no daemon. A pager is paged. Exits 1 if any destination fails.
    """
    from otelquorum.outbound.apprise_notifier import AppriseNotifier
    from otelquorum.outbound.http_client import RequestFailed
    from otelquorum.outbound.messages import for_test

    try:
        settings = load_settings(config, os.environ, {})
        url = settings.public_url or f"http://{settings.http}"
        notifiers = {each.name: AppriseNotifier(each, url) for each in settings.destinations}
    except StartupError as error:
        raise NoVerdict(str(error)) from None
    if not notifiers:
        raise NoVerdict(
            "no destination is set: add `notify` to the settings (docs/notifications.md)"
        )
    if unknown := sorted(set(names) - set(notifiers)):
        raise NoVerdict(f"there is no destination {unknown[0]!r}; there is {', '.join(notifiers)}")
    has_failed = False
    for name in names or notifiers:
        try:
            asyncio.run(notifiers[name].send(for_test(url)))
            click.echo(plain(f"{name}: sent"))
        except RequestFailed as failure:
            click.echo(plain(f"{name}: failed: {failure}"))
            has_failed = True
    raise SystemExit(int(has_failed))
