"""`otelquorum serve`: runs the daemon."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click

from otelquorum.cli.terminal import Failure, config_option
from otelquorum.common.errors import StartupError
from otelquorum.server import logs
from otelquorum.server.memory import tune_allocator, tune_garbage_collector
from otelquorum.settings import Settings, load_settings
from otelquorum.settings.logs import LogSettings


@click.command()
@config_option
@click.option("--database", metavar="URL", help="[default: sqlite:///otelquorum.db]")
@click.option("--grpc", metavar="HOST:PORT", help="OTLP/gRPC.  [default: 127.0.0.1:4317]")
@click.option("--http", metavar="HOST:PORT", help="OTLP, API, metrics.  [default: 127.0.0.1:4318]")
@click.option("--settle", metavar="DURATION", help="The wait for late spans.  [default: 15s]")
def serve(config: Path | None, **flags: str | None) -> None:
    """Run the daemon until SIGTERM or Ctrl-C.

    Flags override OTELQUORUM_* environment variables, which override the file.
    """
    with load_for_startup(config, flags) as settings:
        from otelquorum.server import daemon  # slow to load, so only once the settings are good

        asyncio.run(daemon.serve(settings, config))


@contextmanager
def load_for_startup(config: Path | None, flags: Mapping[str, str | None]) -> Iterator[Settings]:
    """Loads the settings, configures logging, and turns a startup error into a CLI error."""
    tune_garbage_collector()
    tune_allocator()
    logs.configure(LogSettings())
    try:
        settings = load_settings(config, os.environ, flags)
        logs.configure(settings)
        yield settings
    except StartupError as error:
        raise Failure(str(error)) from None
