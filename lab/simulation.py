"""Simulated traffic, for scenes that last hours or days and so cannot be recorded from the lab.

    web -> checkout -> payments -> a database
    gateway -> the queue `raw` -> normalizer -> the queue `clean` -> store -> another database

It makes the graph's own span batches and not OTLP, which is ten times faster. Times are seconds.
"""

import random
from collections import deque
from collections.abc import Callable, Mapping
from itertools import count

import numpy as np

from otelquorum.common.times import SECOND
from otelquorum.graph.build.span_batch import (
    CLIENT,
    CONSUMER,
    PASSIVE,
    SERVER,
    GraphColumns,
    GraphShape,
    SpanBatch,
)
from otelquorum.graph.series.measures import FAILED

# What is wrong with each service or database at a time: "down", "slow", or a share of calls that
# fail. "version:NAME" gives a service's version, and "job" is set while a batch job runs.
Conditions = Mapping[str, str | float]
_Span = tuple[bytes, bytes]  # its trace id and its own id

_CATCH_UP_PER_SECOND = 50


class Simulation:
    """Makes the spans of consecutive stretches of time. `origin` is time 0, in nanoseconds."""

    def __init__(
        self,
        origin: int,
        conditions: Callable[[float], Conditions],
        per_second: Callable[[float], float] = lambda _: 1.0,
        errors: float = 0.0,
        seed: int = 0,
    ) -> None:
        self._origin, self._conditions, self._per_second = origin, conditions, per_second
        self._errors, self._chance, self._ids = errors, random.Random(seed), count(1)
        self._backlog: deque[_Span] = deque()
        self._now: Conditions = {}

    def spans(self, start: int, end: int) -> SpanBatch:
        self._batch, self._packed_ids = SpanBatch(), bytearray()
        self._shapes, self._times = list[GraphShape](), list[int]()
        for second in range(start, end):
            self._now = now = self._conditions(second)
            if rate := self._per_second(second):
                for work in (self._request, self._reading):
                    time: float = second
                    while (time := time + self._chance.expovariate(rate)) < second + 1:
                        work(time)
            if now.get("normalizer") != "down":
                for _ in range(min(len(self._backlog), _CATCH_UP_PER_SECOND)):
                    self._normalize(self._backlog.popleft(), second + self._chance.random())
            if now.get("job"):
                self._job(second)
        if self._shapes:
            ids = np.frombuffer(self._packed_ids, np.uint64).reshape(-1, 4)
            starts, ends = np.array(self._times).reshape(-1, 2).T
            self._batch.add(GraphColumns(self._shapes, np.arange(len(ids)), ids, starts, ends))
        return self._batch

    def _add(
        self,
        shape: tuple[str, int, str],
        parent: _Span | None,
        time: float,
        took: float,
        failed: bool = False,
        own: bytes | None = None,
    ) -> _Span:
        service, role, node = shape
        own = own or next(self._ids).to_bytes(8)
        trace, start = parent[0] if parent else own * 2, self._origin + int(time * SECOND)
        self._shapes.append(
            GraphShape(
                f"service:{service}",
                role,
                node,
                is_sender=role == CLIENT or (role == PASSIVE and node.startswith("queue:")),
                address=node,
                flags=FAILED * failed,
            )
        )
        self._packed_ids += trace + own + (parent[1] if parent else bytes(8))
        self._times += start, start + int(took * SECOND)
        if version := self._now.get(f"version:{service}"):
            self._batch.versions.append((f"service:{service}", start, str(version)))
        return trace, own

    def _work(self, name: str) -> tuple[float, bool]:
        condition = self._now.get(name, 0)
        took = self._chance.lognormvariate(-4.5, 0.5) * (30 if condition == "slow" else 1)
        share = float(condition == "down") if isinstance(condition, str) else condition
        return took, self._chance.random() < max(share, self._errors)

    def _request(self, time: float) -> None:
        if self._now.get("web") != "down":
            self._serve(["web", "checkout", "payments"], None, time)

    def _serve(self, chain: list[str], parent: _Span | None, time: float) -> tuple[float, bool]:
        service, own = chain[0], next(self._ids).to_bytes(8)
        span = parent[0] if parent else own * 2, own
        took, failed = self._work(service)
        if len(chain) == 1:
            waited, its = self._work("ledger")
            self._add((service, PASSIVE, "database:ledger"), span, time, waited, its)
        else:
            call, waited, its = next(self._ids).to_bytes(8), 0.0, True
            if self._now.get(chain[1]) != "down":
                waited, its = self._serve(chain[1:], (span[0], call), time)
            waited += 0.001
            self._add((service, CLIENT, f"external:{chain[1]}"), span, time, waited, its, call)
        self._add((service, SERVER, ""), parent, time, took + waited, failed or its, own)
        return took + waited, failed or its

    def _reading(self, time: float) -> None:
        if self._now.get("gateway") != "down":
            message = self._add(("gateway", PASSIVE, "queue:raw"), None, time, 0.001)
            if self._backlog or self._now.get("normalizer") == "down":
                self._backlog.append(message)
            else:
                self._normalize(message, time + 0.01)

    def _normalize(self, message: _Span, time: float) -> None:
        took, failed = self._work("normalizer")
        work = self._add(("normalizer", CONSUMER, "queue:raw"), message, time, took, failed)
        if not failed:
            message = self._add(("normalizer", PASSIVE, "queue:clean"), work, time, 0.001)
            if self._now.get("store") != "down":
                (took, failed), (waited, its) = self._work("store"), self._work("mongodb")
                shape, time = ("store", CONSUMER, "queue:clean"), time + 0.01
                work = self._add(shape, message, time, took + waited, failed or its)
                self._add(("store", PASSIVE, "database:mongodb"), work, time, waited, its)

    def _job(self, time: float) -> None:
        """A report that reads a database, and calls a service that others call too."""
        step = self._add(("report", SERVER, ""), None, time, 0.9)
        self._add(("report", PASSIVE, "database:ledger"), step, time, 0.2)
        call = next(self._ids).to_bytes(8)
        took, failed = self._serve(["payments"], (step[0], call), time)
        self._add(("report", CLIENT, "external:payments"), step, time, took + 0.001, failed, call)
