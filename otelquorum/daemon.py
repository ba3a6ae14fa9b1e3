"""Builds the parts, and owns their start and stop."""

import asyncio
import gc
import logging
import os
import signal
import socket
import threading
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client import disable_created_metrics

from otelquorum.api.app import build_app
from otelquorum.features import Builder, Chore, Feature, Parts
from otelquorum.graph.atlas import Atlas
from otelquorum.graph.keeper import Keeper
from otelquorum.graph.recorder import Recorder
from otelquorum.ingest.pipeline import Pipeline
from otelquorum.ingest.watch import PolicyWatch
from otelquorum.investigate import feature as investigator
from otelquorum.listeners import Listeners
from otelquorum.metrics.graph import DroppedMetrics
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.metrics.scrape import Scraper
from otelquorum.otlp.intake import Intake
from otelquorum.outbound.remote_write import RemoteWriter
from otelquorum.outbound.webhook import WebhookSender
from otelquorum.policy.model import Policy
from otelquorum.refusals import CannotStart, Unavailable
from otelquorum.runs.health import Health
from otelquorum.runs.ledger import Ledger
from otelquorum.runs.policy_status import PolicyStatus
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.settings import Settings
from otelquorum.store.database import Database
from otelquorum.transport import Budget
from otelquorum.web.site import Site

log = logging.getLogger(__name__)

_SECONDS_AFTER_A_FAULT = 5
_LAST_WRITE_SECONDS = 2
_SECONDS_BETWEEN_HEALTH_CHECKS = 1


async def serve(settings: Settings, file: Path | None, *more: Builder) -> None:
    """Serves until SIGTERM or SIGINT, then answers the requests in hand and returns."""
    # Ports come first: a second daemon started by mistake must not touch the database.
    with (
        closing(Listeners(settings)) as listeners,
        closing(Database(settings.database.get_secret_value())) as database,
    ):
        log.info("otelquorum %s, on %s", version("otelquorum"), database.label)
        ledger = Ledger(database, settings.rules)
        writer = Writer(ledger)
        public_url = settings.public_url or listeners.url
        health = Health(Reader(database, writer.catch_up), writer)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        metrics = ProcessMetrics(public_url)
        recorder = Recorder()
        atlas = Atlas([(edge.source, edge.target) for edge in settings.graph.edges])
        keeper = Keeper(recorder, database, writer)
        metrics.registry.register(DroppedMetrics(recorder))
        pipeline = Pipeline(writer, metrics, recorder, settings.framework_table)
        status = PolicyStatus(settings.policy)
        watch = PolicyWatch(file, health.reader, status)
        intake = Intake(pipeline.export, Budget(), pipeline.on_refusal)
        scraper = Scraper(health.reader, metrics, status, atlas, settings.graph.exported_edges)
        parts = Parts(
            settings,
            database,
            health.reader,
            writer,
            atlas,
            status,
            listeners.guard.keyring,
            listeners.url,
            public_url,
            health.stopping,
        )
        features = [build(parts) for build in (investigator.build, *more)]
        site = Site(settings, features)
        features.append(Feature(routers=[site.router()]))
        app = site.around(build_app(intake, health, scraper, listeners.guard, features))
        chores: list[Chore] = [
            partial(watch.run, pipeline),
            partial(_report_health, health, listeners),
        ]
        chores += [chore for feature in features for chore in feature.chores]
        if settings.remote_write:
            instance = f"{socket.gethostname()}:{urlsplit(listeners.url).port}"
            chores.append(RemoteWriter(settings.remote_write, scraper, instance).run)
        if settings.webhook:
            sender = WebhookSender(settings.webhook, public_url, health.reader, writer)
            chores.append(sender.run)
        gc.freeze()  # what was loaded so far is never garbage, so spare the collector
        gc.set_threshold(50_000, 20, 100)  # an export makes thousands of objects, and no cycles

        if database.was_in_use:
            writer.disturb()
        await _prepare(ledger, pipeline, status.policy, keeper)
        if database.was_in_use:
            writer.disturb()  # again, as that may have taken long, and no export was heard
        _stop_on_signals(health.stopping)
        writer.start()
        await listeners.start(intake, app)
        keeping = asyncio.create_task(_keep_up(keeper.run))
        tasks = [asyncio.create_task(_keep_up(chore)) for chore in chores]

        await health.stopping.wait()
        for task in tasks:
            task.cancel()
        log.info("draining")
        await asyncio.gather(*(feature.close() for feature in features if feature.close))
        await listeners.drain()
        keeping.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(keeper.store(is_last=True), _LAST_WRITE_SECONDS)
        await asyncio.to_thread(writer.stop, _LAST_WRITE_SECONDS)
        _exit_soon()
    log.info("stopped")


async def _prepare(ledger: Ledger, pipeline: Pipeline, policy: Policy, keeper: Keeper) -> None:
    try:
        await asyncio.to_thread(ledger.recover_from_clock)
        await pipeline.adopt(policy)
        await keeper.start()
    except Unavailable as error:
        raise CannotStart(str(error)) from None


async def _keep_up(chore: Chore) -> None:
    """A fault of ours must not end the sending of metrics or notices in silence."""
    while True:
        try:
            await chore()
        except Unavailable as outage:
            log.warning("a background task will start again: %s", outage)
        except Exception:
            log.exception("a background task failed, and will start again")
        await asyncio.sleep(_SECONDS_AFTER_A_FAULT)


def _stop_on_signals(stopping: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(
            number, lambda *_: stopping.is_set() or loop.call_soon_threadsafe(stopping.set)
        )


def _exit_soon() -> None:
    """Python would wait for ever on a thread that a frozen database holds. All is answered."""
    timer = threading.Timer(_LAST_WRITE_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


async def _report_health(health: Health, listeners: Listeners) -> None:
    while True:
        try:
            await health.check_ready()
            await listeners.set_ready(True)
        except Unavailable:
            await listeners.set_ready(False)
        await asyncio.sleep(_SECONDS_BETWEEN_HEALTH_CHECKS)
