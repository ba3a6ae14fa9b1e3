"""This process's way to the daemon, and what happens to it at a fork and at exit."""

import atexit
import logging
import os
import sys
import threading
import time
from functools import cached_property
from importlib import import_module

from opentelemetry.sdk.trace.export import SpanExporter

from otelquorum.client import Client
from otelquorum.sdk.exporter import DaemonExporter
from otelquorum.sdk.outbox import CAPACITY, Letter, Outbox

log = logging.getLogger("otelquorum")

_EXPORT_TIMEOUT = 10.0
SHORT_WAIT = 1.0
_EXIT_WAIT = 2.0
_FORK_WAIT = 0.25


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


class _Delivery:
    def __init__(self) -> None:
        self.route = Route(None, None, None)
        self.outbox = Outbox(lambda: self.route.exporter)
        self._forked = self._exiting = self._has_exit_hook = False
        self._holds_sender: int | None = None  # the thread that is forking

    def send(self, letter: Letter, capacity: int = CAPACITY) -> None:
        self.outbox.put(letter, capacity)
        if self._exiting:
            self.wait_briefly()

    def wait_briefly(self) -> None:
        """Gives a healthy daemon the time to confirm. One that is away costs at most one wait."""
        if self.outbox.failing_since is None:
            self.outbox.flush(SHORT_WAIT, patient=False)
        if len(self.outbox) and self.is_worker and not self._has_exit_hook:
            # multiprocessing's workers skip atexit, but run these.
            import_module("multiprocessing.util").Finalize(None, self.at_exit, exitpriority=0)
            self._has_exit_hook = True

    @property
    def is_worker(self) -> bool:
        """A worker process may end with no exit hooks, so it cannot leave facts for later."""
        multiprocessing = sys.modules.get("multiprocessing")
        return self._forked or bool(multiprocessing and multiprocessing.parent_process())

    def before_fork(self) -> None:
        """A child would inherit any lock that an export holds, such as an import's, for ever.
        An export that outlasts this wait is waiting on the network, and holds none."""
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
        self.outbox = Outbox(lambda: self.route.exporter)
        self.outbox.failing_since = failing_since
        self._forked, self._holds_sender, self._has_exit_hook = True, None, False

    def at_exit(self) -> None:
        self._exiting = True
        # A daemon that is restarting is worth a wait; one that has long been away gets one try.
        since = self.outbox.failing_since
        patient = since is None or time.monotonic() - since < _EXIT_WAIT
        while (waiting := len(self.outbox)) and not self.outbox.flush(_EXIT_WAIT, patient):
            if len(self.outbox) >= waiting:
                log.warning("otelquorum exits with %d facts that never reached the daemon", waiting)
                return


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
    emptied = delivery.outbox.flush(timeout)
    return not delivery.outbox.take_dropped() and emptied
