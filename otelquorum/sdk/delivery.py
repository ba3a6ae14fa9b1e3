"""This process's way to the daemon, and what happens to it at a fork and at exit."""

import asyncio
import atexit
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cached_property
from importlib import import_module

from opentelemetry.sdk.trace.export import SpanExporter

from otelquorum.client import Client
from otelquorum.quorum.facts import Stated
from otelquorum.sdk.exporter import DaemonExporter
from otelquorum.sdk.handover import Handover
from otelquorum.sdk.outbox import CAPACITY, Letter, Outbox
from otelquorum.sdk.spool import Spool

log = logging.getLogger("otelquorum")

_EXPORT_TIMEOUT = 10.0
SHORT_WAIT = 1.0
_EXIT_WAIT = 2.0
_FORK_WAIT = 0.25
# Leaving a run waits for a share of its length, in case the process ends with no exit hooks.
_SHARE_OF_RUN, _SHORTEST_RUN_WAIT, _LONGEST_RUN_WAIT = 0.1, 0.005, 0.25

_LAMBDA = "AWS_LAMBDA_FUNCTION_NAME"
_SERVERLESS = (_LAMBDA, "FUNCTION_TARGET", "FUNCTIONS_WORKER_RUNTIME", "K_SERVICE", "VERCEL")


class Route:
    """Where facts go. The environment is read at first use."""

    def __init__(
        self, url: str | None, token: str | None, exporter: SpanExporter | None, asks: bool = True
    ) -> None:
        self.asks = asks  # whether there is a daemon for `enforce` to ask
        self.url, self.token, self.custom_exporter = url, token, exporter

    @cached_property
    def exporter(self) -> SpanExporter:
        return self.custom_exporter or DaemonExporter(Client(self.url, self.token, _EXPORT_TIMEOUT))

    @cached_property
    def client(self) -> Client:
        return Client(self.url, self.token, SHORT_WAIT)

    @cached_property
    def spool(self) -> Spool:
        return Spool(self.client.destination)


class _Delivery:
    def __init__(self) -> None:
        self.route = Route(None, None, None)
        self._start_afresh()
        self._forked = self._exiting = self._has_exit_hook = False
        self._holds_sender: int | None = None  # the thread that is forking
        self.forked_at = 0.0

    def _start_afresh(self) -> None:
        self.outbox = Outbox(lambda: self.route.exporter, self._adopt)
        self._handover = Handover(self.outbox)

    def send(self, letter: Letter, capacity: int = CAPACITY) -> None:
        self.outbox.put(letter, capacity)
        if self._exiting:
            self.wait_briefly()

    def collect(self, run_id: str) -> list[Stated]:
        """Sends what other processes left in the spool for this run, and gives those facts."""
        return self._handover.collect(self.route.spool, run_id) if self.route.asks else []

    def supersede(self, run_id: str) -> None:
        if self.route.asks:
            self._handover.supersede(self.route.spool, run_id)

    def wait_after_run(self, length: float) -> float:
        """The seconds for which to wait on leaving a run that took `length`."""
        if self.is_worker or self.is_serverless:
            return SHORT_WAIT
        seconds = min(length * _SHARE_OF_RUN, _LONGEST_RUN_WAIT)
        return seconds if seconds >= _SHORTEST_RUN_WAIT else 0

    def wait_briefly(self, seconds: float = SHORT_WAIT, *, for_parent: bool = False) -> None:
        """Gives a healthy daemon the time to confirm, and spools the facts if it does not.
        `for_parent`: they are of a run that another process opened."""
        if not self.outbox.wait(self._worth_waiting(seconds), patient=False):
            self._give_up(seconds, for_parent)

    async def await_briefly(self, seconds: float = SHORT_WAIT, *, for_parent: bool = False) -> None:
        """As `wait_briefly`, with no thread: a busy server would run out of them."""
        loop = asyncio._get_running_loop()
        if loop is None or not (worth := self._worth_waiting(seconds)):
            self.wait_briefly(seconds, for_parent=for_parent)
            return
        answered = asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(answered.set)

        self.outbox.then(wake, patient=False)
        with suppress(TimeoutError):
            async with asyncio.timeout(worth):
                await answered.wait()
        if not answered.is_set() or self.outbox.failing_since is not None:
            self._give_up(seconds, for_parent)

    def _worth_waiting(self, seconds: float) -> float:
        if self.outbox.failing_since is None:
            return seconds
        # A frozen sandbox retries nothing, so this is its only chance to find the daemon back.
        return min(seconds, _LONGEST_RUN_WAIT) if self.is_serverless else 0

    def _give_up(self, seconds: float, for_parent: bool) -> None:
        if seconds >= SHORT_WAIT:
            self.outbox.note_slow()
        # Only a run's own parent can be trusted to have the same custom exporter.
        if self.route.asks and (for_parent or not self.route.custom_exporter):
            self._handover.leave(self.route.spool)
        if len(self.outbox) and self.is_worker and not self._has_exit_hook:
            # multiprocessing's workers skip atexit, but run these.
            import_module("multiprocessing.util").Finalize(None, self.at_exit, exitpriority=0)
            self._has_exit_hook = True

    @property
    def is_worker(self) -> bool:
        """A worker process may end with no exit hooks, so it cannot leave facts for later."""
        multiprocessing = sys.modules.get("multiprocessing")
        return self._forked or bool(multiprocessing and multiprocessing.parent_process())

    @cached_property
    def is_serverless(self) -> bool:
        """Its sandbox may be frozen as soon as the handler returns."""
        return any(map(os.environ.get, _SERVERLESS))

    @property
    def waits_after_trace(self) -> bool:
        """A span's end cannot await, and only Lambda is sure to have no other request to stall."""
        if self.is_serverless and (_LAMBDA in os.environ or not asyncio._get_running_loop()):
            return True
        return self.is_worker

    def _adopt(self) -> None:
        if not self.route.custom_exporter:
            self._handover.adopt(self.route.spool)

    def before_fork(self) -> None:
        """A child would inherit any lock that an export holds, such as an import's, for ever.
        An export that outlasts this wait is waiting on the network, and holds none."""
        self.forked_at = time.monotonic()
        wait = _FORK_WAIT if self.outbox.failing_since is None else 0
        if self.outbox.sending.acquire(timeout=wait):
            self._holds_sender = threading.get_ident()
        else:
            self.outbox.note_slow()

    def after_fork_in_parent(self) -> None:
        if self._holds_sender == threading.get_ident():
            self._holds_sender = None
            self.outbox.sending.release()

    def after_fork_in_child(self) -> None:
        # The parent keeps its waiting facts and its connections.
        self.route = Route(
            self.route.url, self.route.token, self.route.custom_exporter, self.route.asks
        )
        failing_since = self.outbox.failing_since
        self._start_afresh()
        self.outbox.failing_since = failing_since
        self._forked, self._holds_sender, self._has_exit_hook = True, None, False

    def at_exit(self) -> None:
        self._exiting = True
        if self._drain() and self.outbox.confirmed_at is not None:
            self._adopt()  # a short program has had no idle moment for it
            self.outbox.wait(SHORT_WAIT, patient=False)

    def _drain(self) -> bool:
        # A daemon that is restarting is worth a wait; one that has long been away gets one try.
        since = self.outbox.failing_since
        patient = since is None or time.monotonic() - since < _EXIT_WAIT
        while (waiting := len(self.outbox)) and not self.outbox.flush(_EXIT_WAIT, patient):
            if len(self.outbox) >= waiting:
                is_kept = not self.route.custom_exporter and self._handover.leave(self.route.spool)
                log.warning(
                    "otelquorum exits with %d facts that never reached the daemon%s",
                    waiting,
                    "; the next process on this host that reaches it will send them" * is_kept,
                )
                return False
        return True


delivery = _Delivery()
atexit.register(delivery.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=delivery.before_fork,
        after_in_parent=delivery.after_fork_in_parent,
        after_in_child=delivery.after_fork_in_child,
    )


def configure(
    *, url: str | None = None, token: str | None = None, exporter: SpanExporter | None = None
) -> None:
    """Optional. `url` and `token` replace OTELQUORUM_URL and OTELQUORUM_TOKEN. An `exporter`
    carries the facts in their place, as to a Collector or over gRPC."""
    delivery.route = Route(url, token, exporter)


def flush(timeout: float = 5.0) -> bool:
    """Waits until the facts so far are confirmed, and says whether they all were."""
    if not (emptied := delivery.outbox.flush(timeout)):
        delivery.wait_briefly(0)  # the caller may be about to end with no exit hooks
    return not delivery.outbox.take_dropped() and emptied
