"""Builds the daemon's components, starts them, and shuts them down in order."""

import asyncio
import gc
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client import disable_created_metrics

from otelquorum.api import graph, incidents
from otelquorum.api.app import build_app
from otelquorum.api.extension import BackgroundTask, Context, Extension, ExtensionFactory
from otelquorum.api.health import Health
from otelquorum.common.clock import clock
from otelquorum.common.errors import StartupError, Unavailable
from otelquorum.discovery import extension as discovery
from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.graph.build.flusher import Flusher
from otelquorum.graph.incidents.detector import Detector
from otelquorum.graph.query import GraphQueries
from otelquorum.ingest.pipeline import IngestPipeline
from otelquorum.ingest.policy_reload import PolicyReloader
from otelquorum.investigate import extension as investigator
from otelquorum.metrics.graph import DroppedMetrics, IncidentMetrics
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.metrics.scrape import Scraper
from otelquorum.otlp.handler import ExportHandler
from otelquorum.otlp.request_body import InFlightBytes
from otelquorum.outbound.remote_write import RemoteWriter
from otelquorum.policy.state.status import PolicyStatus
from otelquorum.runs.reader import Reader
from otelquorum.runs.service import RunService
from otelquorum.runs.writer import Writer
from otelquorum.server import notifiers
from otelquorum.server.listeners import Listeners
from otelquorum.settings import Settings
from otelquorum.store.database import Database
from otelquorum.web.site import Site

log = logging.getLogger(__name__)

_TASK_RESTART_SECONDS = 5
_FINAL_WRITE_SECONDS = 2
_HEALTH_CHECK_SECONDS = 1


async def serve(settings: Settings, file: Path | None, *more: ExtensionFactory) -> None:
    """Serves until SIGTERM or SIGINT, then answers the requests in progress and returns."""
    # Ports come first: a second daemon started by mistake must not touch the database.
    with (
        closing(Listeners(settings)) as listeners,
        closing(Database(settings.database.get_secret_value())) as database,
    ):
        log.info("otelquorum %s, on %s", version("otelquorum"), database.label)
        factories = (discovery.build, investigator.build, *more)
        daemon = _Daemon(settings, file, listeners, database, factories)
        gc.freeze()  # objects loaded so far live for ever, so the garbage collector can skip them
        await daemon.prepare()
        await daemon.run()
        _exit_soon()
    log.info("stopped")


class _Daemon:
    """The components of one daemon process, wired together."""

    def __init__(
        self,
        settings: Settings,
        file: Path | None,
        listeners: Listeners,
        database: Database,
        factories: Iterable[ExtensionFactory],
    ) -> None:
        self._listeners = listeners
        writer = Writer(RunService(database, settings.run_config))
        health = Health(Reader(database, writer.drain_inbox), writer)
        graph_queries = GraphQueries([(e.source, e.target) for e in settings.graph.edges])
        self._context = context = Context(
            settings=settings,
            database=database,
            reader=health.reader,
            writer=writer,
            graph_queries=graph_queries,
            detector=Detector(database, health.reader, writer, graph_queries),
            policy=PolicyStatus(settings.policy),
            keyring=listeners.authenticator.keyring,
            url=listeners.url,
            public_url=settings.public_url or listeners.url,
            stopping=health.stopping,
        )

        disable_created_metrics()  # type: ignore[no-untyped-call]
        metrics, aggregator = ProcessMetrics(context.public_url), Aggregator()
        metrics.registry.register(DroppedMetrics(aggregator))
        self._flusher = Flusher(aggregator, database, writer)
        self._extensions = [build(context) for build in (_graph, notifiers.build, *factories)]
        span_listeners = [
            each for extension in self._extensions for each in extension.span_listeners
        ]
        self._ingest = IngestPipeline(
            writer, metrics, aggregator, settings.framework_table, span_listeners
        )
        self._handler = ExportHandler(self._ingest.export, InFlightBytes(), self._ingest.on_refusal)
        scraper = Scraper(
            context.reader,
            metrics,
            context.policy,
            context.graph_queries,
            settings.graph.exported_edges,
            [metric for extension in self._extensions for metric in extension.metrics],
        )

        reloader = PolicyReloader(file, context.reader, context.policy)
        own_tasks = partial(reloader.run, self._ingest), partial(_report_health, health, listeners)
        site = Site(settings, self._extensions)
        self._extensions += [
            Extension([site.router()], tasks=own_tasks),
            _remote_write(context, scraper),
        ]
        api = build_app(self._handler, health, scraper, listeners.authenticator, self._extensions)
        self._app = site.around(api)

    async def prepare(self) -> None:
        """Recovers before serving: repairs clock damage, loads the policy, and loads the graph."""
        writer, was_in_use = self._context.writer, self._context.database.was_in_use
        if was_in_use:
            writer.note_disruption()
        try:
            await asyncio.to_thread(writer.sweeper.recover_from_clock)
            await self._ingest.adopt(self._context.policy.policy)
            await self._flusher.start()
        except Unavailable as error:
            raise StartupError(str(error)) from None
        if was_in_use:
            writer.note_disruption()  # again, as no spans were received during recovery

    async def run(self) -> None:
        writer, stopping = self._context.writer, self._context.stopping
        _stop_on_signals(stopping)
        writer.start()
        await self._listeners.start(self._handler, self._app)
        flushing = asyncio.create_task(_restart_on_error(self._flusher.run))
        tasks = [
            asyncio.create_task(_restart_on_error(t))
            for each in self._extensions
            for t in each.tasks
        ]

        await stopping.wait()
        for task in tasks:
            task.cancel()
        log.info("draining")
        await asyncio.gather(*(each.close() for each in self._extensions if each.close))
        await self._listeners.drain()
        flushing.cancel()
        await asyncio.gather(*(each.flush() for each in self._extensions if each.flush))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._flusher.store(is_last=True), _FINAL_WRITE_SECONDS)
        await asyncio.to_thread(writer.stop, _FINAL_WRITE_SECONDS)


def _graph(context: Context) -> Extension:
    reader, queries, detector = context.reader, context.graph_queries, context.detector
    return Extension(
        routers=[
            graph.router(reader, queries, detector),
            incidents.router(reader, context.writer, queries, detector),
        ],
        views=["incidents"],
        tasks=[detector.run],
        metrics=[lambda stored: IncidentMetrics(stored.graph, clock.now())],
    )


def _remote_write(context: Context, scraper: Scraper) -> Extension:
    settings, tasks = context.settings, list[BackgroundTask]()
    if settings.remote_write:
        instance = f"{socket.gethostname()}:{urlsplit(context.url).port}"
        tasks.append(RemoteWriter(settings.remote_write, scraper, instance).run)
    return Extension(tasks=tasks)


async def _restart_on_error(task: BackgroundTask) -> None:
    """Restarts a background task that fails, so that a bug cannot silently stop it for good."""
    while True:
        try:
            await task()
        except Unavailable as outage:
            log.warning("a background task will start again: %s", outage)
        except Exception:
            log.exception("a background task failed, and will start again")
        await asyncio.sleep(_TASK_RESTART_SECONDS)


def _stop_on_signals(stopping: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(
            number, lambda *_: stopping.is_set() or loop.call_soon_threadsafe(stopping.set)
        )


def _exit_soon() -> None:
    """Forces the process to exit shortly, in case a thread is stuck on a frozen database.

    Every request has been answered by now, and Python would wait for that thread for ever.
    """
    timer = threading.Timer(_FINAL_WRITE_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


async def _report_health(health: Health, listeners: Listeners) -> None:
    while True:
        try:
            await health.check_ready()
            await listeners.set_ready(True)
        except Unavailable:
            await listeners.set_ready(False)
        await asyncio.sleep(_HEALTH_CHECK_SECONDS)
