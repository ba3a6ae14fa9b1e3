"""The interface by which the web UI, the investigator and the supervisor extend the daemon."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from fastapi import APIRouter
from prometheus_client.registry import Collector

from otelquorum.common.auth import Keyring
from otelquorum.graph.incidents.detector import Detector
from otelquorum.graph.query import GraphQueries
from otelquorum.policy.reading.chunk import SpanListener
from otelquorum.policy.state.status import PolicyStatus
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.settings import Settings
from otelquorum.store.database import Database
from otelquorum.store.snapshot import Snapshot

BackgroundTask = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Context:
    """The parts of the daemon that an extension may use."""

    settings: Settings
    database: Database
    reader: Reader
    writer: Writer
    graph_queries: GraphQueries
    detector: Detector  # of incidents; `catch_up` waits for it
    policy: PolicyStatus
    keyring: Keyring
    url: str  # of the HTTP listener
    public_url: str
    stopping: asyncio.Event


@dataclass(frozen=True)
class Extension:
    """What an extension adds to the daemon."""

    routers: Sequence[APIRouter] = ()  # under /api/v1
    views: Sequence[str] = ()  # of the web UI
    tasks: Sequence[BackgroundTask] = ()  # run while the daemon serves; restarted after an error
    metrics: Sequence[Callable[[Snapshot], Collector]] = ()  # read at each scrape
    close: BackgroundTask | None = None  # called before the listeners drain, while the writer works
    span_listeners: Sequence[SpanListener] = ()
    flush: BackgroundTask | None = None  # called after the last export, while the writer works


ExtensionFactory = Callable[[Context], Extension]
