"""How the page, the investigator and the supervisor join the daemon."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from fastapi import APIRouter

from otelquorum.common.auth import Keyring
from otelquorum.graph.query import GraphQueries
from otelquorum.policy.state.status import PolicyStatus
from otelquorum.runs.reader import Reader
from otelquorum.runs.writer import Writer
from otelquorum.settings import Settings
from otelquorum.store.database import Database

BackgroundTask = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    reader: Reader
    writer: Writer
    graph_queries: GraphQueries
    policy: PolicyStatus
    keyring: Keyring
    url: str  # of the HTTP listener
    public_url: str
    stopping: asyncio.Event


@dataclass(frozen=True)
class Extension:
    routers: Sequence[APIRouter] = ()  # under /api/v1
    views: Sequence[str] = ()  # of the page
    tasks: Sequence[
        BackgroundTask
    ] = ()  # they run while the daemon serves, and again after a fault
    close: BackgroundTask | None = None  # before the listeners drain, so the writer still works


ExtensionFactory = Callable[[Context], Extension]
