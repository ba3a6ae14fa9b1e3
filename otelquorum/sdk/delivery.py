"""Delivers this process's facts to the daemon, and decides how long to wait for that at the end of
a run, at a fork and at exit."""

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
from otelquorum.sdk.outbox import CAPACITY, Outbox, PendingSpan
from otelquorum.sdk.spool import Spool

log = logging.getLogger("otelquorum")

_EXPORT_TIMEOUT = 10.0
SHORT_WAIT = 1.0
_EXIT_WAIT = 2.0
_FORK_WAIT = 0.25
# Leaving a run waits for delivery, up to a share of the run's duration, in case the process then
# ends without running its exit hooks.
_WAIT_SHARE_OF_RUN = 0.1
_SHORTEST_RUN_WAIT = 0.005
_LONGEST_RUN_WAIT = 0.25

_LAMBDA = "AWS_LAMBDA_FUNCTION_NAME"
_SERVERLESS = (_LAMBDA, "FUNCTION_TARGET", "FUNCTIONS_WORKER_RUNTIME", "K_SERVICE", "VERCEL")


class Destination:
    """Where facts are sent: a daemon, or a custom exporter. It reads the environment at first
    use."""

    def __init__(
        self,
        url: str | None,
        token: str | None,
        exporter: SpanExporter | None,
        has_daemon: bool = True,
    ) -> None:
        self.has_daemon = has_daemon  # whether there is a daemon for `enforce` to ask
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
        self.destination = Destination(None, None, None)
        self._reset_outbox()
        self._forked = self._exiting = self._has_exit_hook = False
        self._holds_sender: int | None = None  # the thread that is forking
        self.forked_at = 0.0

    def _reset_outbox(self) -> None:
        self.outbox = Outbox(lambda: self.destination.exporter, self._send_spooled)
        self._handover = Handover(self.outbox)

    def send(self, pending: PendingSpan, capacity: int = CAPACITY) -> None:
        self.outbox.put(pending, capacity)
        if self._exiting:
            self.wait_briefly()

    def collect(self, run_id: str) -> list[Stated]:
        """Sends the facts that other processes spooled for this run, and returns them."""
        return (
            self._handover.collect(self.destination.spool, run_id)
            if self.destination.has_daemon
            else []
        )

    def supersede(self, run_id: str) -> None:
        if self.destination.has_daemon:
            self._handover.supersede(self.destination.spool, run_id)

    def wait_after_run(self, length: float) -> float:
        """Returns the seconds to wait for delivery after a run that lasted `length` seconds."""
        if self.is_worker or self.is_serverless:
            return SHORT_WAIT
        seconds = min(length * _WAIT_SHARE_OF_RUN, _LONGEST_RUN_WAIT)
        return seconds if seconds >= _SHORTEST_RUN_WAIT else 0

    def wait_briefly(self, seconds: float = SHORT_WAIT, *, for_parent: bool = False) -> None:
        """Waits for a healthy daemon to confirm the facts, and spools them if it does not.
        `for_parent` means that another process opened their run."""
        if not self.outbox.wait(self._useful_wait(seconds), through_failures=False):
            self._spool_unconfirmed(seconds, for_parent)

    async def await_briefly(self, seconds: float = SHORT_WAIT, *, for_parent: bool = False) -> None:
        """The async form of `wait_briefly`. It uses no thread: a busy server would run out."""
        loop = asyncio._get_running_loop()
        if loop is None or not (worth := self._useful_wait(seconds)):
            self.wait_briefly(seconds, for_parent=for_parent)
            return
        answered = asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(answered.set)

        self.outbox.call_when_sent(wake, through_failures=False)
        with suppress(TimeoutError):
            async with asyncio.timeout(worth):
                await answered.wait()
        if not answered.is_set() or self.outbox.failing_since is not None:
            self._spool_unconfirmed(seconds, for_parent)

    def _useful_wait(self, seconds: float) -> float:
        if self.outbox.failing_since is None:
            return seconds
        # A frozen serverless sandbox cannot retry later, so it tries a failing daemon now.
        return min(seconds, _LONGEST_RUN_WAIT) if self.is_serverless else 0

    def _spool_unconfirmed(self, seconds: float, for_parent: bool) -> None:
        if seconds >= SHORT_WAIT:
            self.outbox.mark_failing()
        # With a custom exporter, spool only for the run's parent: others may export elsewhere.
        if self.destination.has_daemon and (for_parent or not self.destination.custom_exporter):
            self._handover.save(self.destination.spool)
        if len(self.outbox) and self.is_worker and not self._has_exit_hook:
            # multiprocessing's workers skip atexit, but run these.
            import_module("multiprocessing.util").Finalize(None, self.at_exit, exitpriority=0)
            self._has_exit_hook = True

    @property
    def is_worker(self) -> bool:
        """Whether this is a forked or multiprocessing worker. It may skip its exit hooks, so it
        must deliver facts at once."""
        multiprocessing = sys.modules.get("multiprocessing")
        return self._forked or bool(multiprocessing and multiprocessing.parent_process())

    @cached_property
    def is_serverless(self) -> bool:
        """Whether this is a serverless function, which may be frozen once its handler returns."""
        return any(map(os.environ.get, _SERVERLESS))

    @property
    def waits_after_trace(self) -> bool:
        """Whether to block for delivery when a root span ends. That would stall an event loop's
        other requests, and only Lambda is sure to have none."""
        if self.is_serverless and (_LAMBDA in os.environ or not asyncio._get_running_loop()):
            return True
        return self.is_worker

    def _send_spooled(self) -> None:
        if not self.destination.custom_exporter:
            self._handover.send_any(self.destination.spool)

    def before_fork(self) -> None:
        """Lets an export in progress finish, or the child would inherit its locks, such as the
        import lock, held for ever. A slower export is waiting on the network, and holds none."""
        self.forked_at = time.monotonic()
        wait = _FORK_WAIT if self.outbox.failing_since is None else 0
        if self.outbox.sending.acquire(timeout=wait):
            self._holds_sender = threading.get_ident()
        else:
            self.outbox.mark_failing()

    def after_fork_in_parent(self) -> None:
        if self._holds_sender == threading.get_ident():
            self._holds_sender = None
            self.outbox.sending.release()

    def after_fork_in_child(self) -> None:
        # The parent keeps its waiting facts and its connections.
        self.destination = Destination(
            self.destination.url,
            self.destination.token,
            self.destination.custom_exporter,
            self.destination.has_daemon,
        )
        failing_since = self.outbox.failing_since
        self._reset_outbox()
        self.outbox.failing_since = failing_since
        self._forked, self._holds_sender, self._has_exit_hook = True, None, False

    def at_exit(self) -> None:
        self._exiting = True
        if self._drain() and self.outbox.confirmed_at is not None:
            self._send_spooled()  # a short program's sender was never idle, so has not done it
            self.outbox.wait(SHORT_WAIT, through_failures=False)

    def _drain(self) -> bool:
        # Wait for a daemon that may be restarting. One that has long been down gets one try.
        since = self.outbox.failing_since
        through_failures = since is None or time.monotonic() - since < _EXIT_WAIT
        while (waiting := len(self.outbox)) and not self.outbox.flush(_EXIT_WAIT, through_failures):
            if len(self.outbox) >= waiting:
                is_kept = not self.destination.custom_exporter and self._handover.save(
                    self.destination.spool
                )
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
    """Optionally sets where facts go. `url` and `token` replace OTELQUORUM_URL and
    OTELQUORUM_TOKEN. An `exporter` is used in their place, as for a Collector or gRPC."""
    delivery.destination = Destination(url, token, exporter)


def flush(timeout: float = 5.0) -> bool:
    """Waits for the daemon to confirm the facts so far. Returns whether it confirmed all."""
    if not (emptied := delivery.outbox.flush(timeout)):
        delivery.wait_briefly(0)  # the caller may be about to end with no exit hooks
    return not delivery.outbox.take_dropped() and emptied
