"""Builds the parts, and owns their start and stop."""

import asyncio
import gc
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import uvicorn
from prometheus_client import disable_created_metrics
from starlette.types import ASGIApp

from otelquorum.api.app import build_app
from otelquorum.api.guard import Guard, is_loopback
from otelquorum.graph.atlas import Atlas
from otelquorum.graph.keeper import Keeper
from otelquorum.graph.recorder import Recorder
from otelquorum.ingest.pipeline import Pipeline
from otelquorum.ingest.watch import PolicyWatch
from otelquorum.metrics.graph import DroppedMetrics
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.metrics.scrape import Scraper
from otelquorum.otlp.grpc_receiver import GrpcReceiver
from otelquorum.otlp.intake import Intake
from otelquorum.policy.model import Policy
from otelquorum.quorum.settling import Patience
from otelquorum.refusals import CannotStart, Unavailable
from otelquorum.runs.health import Health
from otelquorum.runs.ledger import Ledger
from otelquorum.runs.policy_status import PolicyStatus
from otelquorum.runs.posting import Rules
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.settings import Address, Settings, load_settings
from otelquorum.store.database import Database
from otelquorum.transport import Budget

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 10
_LAST_WRITE_SECONDS = 2
_SECONDS_BETWEEN_HEALTH_CHECKS = 1


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles them, because it has two listeners to drain


async def serve(settings: Settings, file: Path | None) -> None:
    """Serves until SIGTERM or SIGINT, then answers the requests in hand and returns."""
    token = settings.token.get_secret_value() if settings.token else None
    grpc = GrpcReceiver(token)
    # Ports come first: a second daemon started by mistake must not touch the database.
    with closing(_listen("http", settings.http, token)) as http_socket:
        grpc_address = _bind_grpc(grpc, settings.grpc, token)
        http_address = settings.http._replace(port=http_socket.getsockname()[1])
        with closing(Database(settings.database.get_secret_value())) as database:
            log.info("otelquorum %s, on %s", version("otelquorum"), database.label)
            rules = Rules(settings.tolerances, Patience(settings.settle, settings.max_hold))
            writer = Writer(Ledger(database, rules))
            health = Health(Reader(database), writer)
            disable_created_metrics()  # type: ignore[no-untyped-call]
            metrics = ProcessMetrics()
            recorder, atlas = (
                Recorder(),
                Atlas([(e.source, e.target) for e in settings.graph.edges]),
            )
            keeper = Keeper(recorder, database, writer)
            metrics.registry.register(DroppedMetrics(recorder))
            pipeline = Pipeline(writer, metrics, recorder)
            status = PolicyStatus(settings.policy)
            watch = PolicyWatch(file, lambda: load_settings(file, {}, {}).policy, status)
            intake = Intake(pipeline.export, Budget(), pipeline.on_refusal)
            http = _http_server(
                build_app(
                    intake, health, Scraper(health.reader, metrics, status, atlas), Guard(token)
                )
            )
            _stop_on_signals(health.stopping)
            gc.freeze()  # what was loaded so far is never garbage, so spare the collector
            gc.set_threshold(50_000, 20, 100)  # an export makes thousands of objects, and no cycles

            if database.was_in_use:
                writer.disturb()
            writer.start()
            await _prepare(pipeline, status.policy, keeper)
            await grpc.start(intake)
            watching = asyncio.create_task(watch.run(pipeline))
            keeping = asyncio.create_task(keeper.run())
            serving = asyncio.create_task(http.serve([http_socket]))
            log.info("ready: OTLP/gRPC on %s, HTTP on http://%s", grpc_address, http_address)

            reporting = asyncio.create_task(_report_health(health, grpc))
            await health.stopping.wait()
            reporting.cancel()
            watching.cancel()
            log.info("draining")
            http.should_exit = True
            await asyncio.gather(serving, grpc.stop(_DRAIN_SECONDS))
            keeping.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(keeper.store(), _LAST_WRITE_SECONDS)
            await asyncio.to_thread(writer.stop, _LAST_WRITE_SECONDS)
            _exit_soon()
    log.info("stopped")


async def _prepare(pipeline: Pipeline, policy: Policy, keeper: Keeper) -> None:
    try:
        await pipeline.adopt(policy)
        await keeper.tidy()
    except Unavailable as error:
        raise CannotStart(str(error)) from None


def _listen(name: str, address: Address, token: str | None) -> socket.socket:
    try:
        candidates = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, _, _, _, resolved = min(candidates)  # IPv4 first, as most clients expect
        if token is None and not is_loopback(str(resolved[0])):
            raise CannotStart(
                f"{name} would listen on {address}, where other machines could read and revise "
                "runs: set OTELQUORUM_TOKEN to a secret, for the daemon and its clients"
            )
        listener = socket.create_server(resolved, family=family, backlog=2048)
        # Connections inherit this. Without it, each reply's body waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except UnicodeError:
        raise CannotStart(f"{name}: {address.host!r} is not a host name") from None
    except OSError as error:
        raise _cannot_listen(name, address, str(error.strerror).partition(" (")[0]) from None


def _bind_grpc(grpc: GrpcReceiver, address: Address, token: str | None) -> Address:
    # gRPC gives no cause when it fails, so a plain socket tries the address first.
    with _listen("grpc", address, token) as probe:
        resolved = Address(probe.getsockname()[0], address.port)
    try:
        return resolved._replace(port=grpc.bind(str(resolved)))
    except RuntimeError:
        raise _cannot_listen("grpc", address, "Address already in use") from None


def _cannot_listen(name: str, address: Address, cause: str) -> CannotStart:
    return CannotStart(
        f"cannot listen for {name} on {address}: {cause.lower()}. If a Collector or another "
        f"daemon has that port, choose a free one with --{name} HOST:PORT"
    )


def _http_server(app: ASGIApp) -> _HttpServer:
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=120,  # above the 90 s for which a Collector keeps an idle connection
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    return _HttpServer(config)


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


async def _report_health(health: Health, grpc: GrpcReceiver) -> None:
    while True:
        try:
            await health.check_ready()
            await grpc.set_ready(True)
        except Unavailable:
            await grpc.set_ready(False)
        await asyncio.sleep(_SECONDS_BETWEEN_HEALTH_CHECKS)
