"""`otelquorum supervise`: runs the daemon with the supervisor."""

import asyncio
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from otelquorum.cli.serve import load_for_startup, serve
from otelquorum.cli.terminal import Failure


@click.command(params=list(serve.params))
def supervise(config: Path | None, **flags: str | None) -> None:
    """Run the daemon, and the coding agents in the file's `supervisor:` section.

    A task closes only when the supervisor has checked its branch.
    """
    if not (find_spec("acp") and find_spec("psutil")):
        raise Failure("the supervisor needs an extra: pip install 'otelquorum[supervise]'")
    if not sys.platform.startswith("linux"):
        raise Failure("the supervisor needs Linux, to track every process that an agent starts")
    with load_for_startup(config, flags) as settings:
        from otelquorum.supervise import extension

        asyncio.run(extension.serve(settings, config))
