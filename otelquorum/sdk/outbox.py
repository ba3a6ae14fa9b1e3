"""Queues spans, in order, until an exporter confirms them, so the agent never waits on the network.

OpenTelemetry's batch processor would wait 5 s, evict its oldest span and drop a failed batch.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Protocol

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otelquorum.common.backoff import Backoff
from otelquorum.sdk.exporter import SpanRefused

log = logging.getLogger("otelquorum")

CAPACITY = 200_000
_LARGEST_BATCH = 1024
_BACKOFF = Backoff(0.05, 2)
_MAX_RUNS_WITH_LOSSES = 100_000
_IDLE_EVERY = 5.0


class PendingSpan(Protocol):
    """Anything that the outbox can send as a span."""

    @property
    def group(self) -> Hashable:
        """Its run or trace."""

    @property
    def may_complete(self) -> bool:
        """Whether it could make its run `complete`."""

    def to_span(self) -> ReadableSpan | None: ...


class Outbox:
    """A bounded queue with a sender thread that retries each batch until it is confirmed."""

    def __init__(
        self, exporter: Callable[[], SpanExporter], when_idle: Callable[[], None] = lambda: None
    ) -> None:
        """The sender calls `when_idle` every few seconds while the queue is empty."""
        self._exporter, self._when_idle = exporter, when_idle
        self._queue: deque[PendingSpan] = deque()
        self._changed = threading.Condition()
        self._retry_now = threading.Event()
        self.sending = threading.Lock()
        self._thread: threading.Thread | None = None
        self._accepted = self._done = self._dropped = self._failures = 0
        self._runs_with_losses: dict[Hashable, None] = {}
        self._batch_size = _LARGEST_BATCH
        self._warned = False
        # Callbacks, each with the number of spans that must have been sent before it is called.
        self._on_confirmed: deque[tuple[int, Callable[[], None]]] = deque()
        self._on_confirmed_or_failed: deque[tuple[int, Callable[[], None]]] = deque()
        self.failing_since: float | None = None
        self.confirmed_at: float | None = None

    def __len__(self) -> int:
        return len(self._queue)

    def put(self, pending: PendingSpan, capacity: int = CAPACITY) -> None:
        with self._changed:
            if len(self._queue) >= capacity:
                self._drop(pending, f"{capacity:,} spans are waiting for the daemon")
                return
            self._queue.append(pending)
            self._accepted += 1
            self._changed.notify_all()
            if self._thread is None:
                self._start()

    def flush(self, timeout: float, through_failures: bool = True) -> bool:
        """Like `wait`, but also marks the daemon as failing if it does not confirm in time."""
        if not (is_done := self.wait(timeout, through_failures)):
            self.mark_failing()
        return is_done

    def wait(self, timeout: float, through_failures: bool = True) -> bool:
        """Waits for the spans queued so far, and returns whether all were sent. Without
        `through_failures`, it gives up at the first failed export."""
        with self._changed:
            goal, failures = self._accepted, self._failures
            # The garbage collector may close a generator's run on the sender's own thread.
            if self._done < goal and timeout and threading.current_thread() is not self._thread:
                self._retry_now.set()
                self._changed.wait_for(
                    lambda: (
                        self._done >= goal or (not through_failures and self._failures > failures)
                    ),
                    timeout,
                )
            return self._done >= goal

    def call_when_sent(self, callback: Callable[[], None], through_failures: bool = True) -> None:
        """Calls `callback`, from any thread, at the moment when `wait` would return."""
        with self._changed:
            if self._queue:
                (self._on_confirmed if through_failures else self._on_confirmed_or_failed).append(
                    (self._accepted, callback)
                )
                if not through_failures:
                    self._retry_now.set()
                return
        callback()

    def waiting_after(self, count: int) -> tuple[list[PendingSpan], int]:
        """Returns the queued spans that are safe to send, skipping the first `count` ever queued,
        and the count to pass next time."""
        with self._changed:
            newest = list(islice(reversed(self._queue), self._accepted - count))
            return [each for each in reversed(newest) if not self._is_unsafe(each)], self._accepted

    def mark_failing(self) -> None:
        """Marks the daemon as failing, so that optional waits are skipped until an export works."""
        with self._changed:
            if self._queue and self.failing_since is None:
                self.failing_since = time.monotonic()

    def take_dropped(self) -> int:
        """Returns the number of spans dropped since the last call."""
        with self._changed:
            dropped, self._dropped = self._dropped, 0
            return dropped

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="otelquorum", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # Python is exiting, and starts no more threads
            self._thread = None
            while self._queue and self._send_next():
                pass

    def _run(self) -> None:
        # Else an instrumented HTTP client would trace each of our exports.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        failures, idle_at = 0, 0.0
        while True:
            if not self._queue and time.monotonic() >= idle_at:
                with self.sending:
                    self._when_idle()
                idle_at = 0.0 if self._queue else time.monotonic() + _IDLE_EVERY
            with self._changed:
                if not self._changed.wait_for(lambda: self._queue, _IDLE_EVERY):
                    continue
            self._retry_now.clear()
            with self.sending:
                sent = self._send_next()
            if sent:
                failures = 0
            else:
                woken = self._retry_now.wait(_BACKOFF.delay(failures + 1))
                failures = 0 if woken else failures + 1

    def _send_next(self) -> bool:
        with self._changed:
            batch = list(islice(self._queue, self._batch_size))
        try:
            safe = (pending for pending in batch if not self._is_unsafe(pending))
            spans = [span for pending in safe if (span := pending.to_span())]
            if spans and self._exporter().export(spans) is not SpanExportResult.SUCCESS:
                raise ConnectionError("the exporter reported a failure")
        except SpanRefused as error:
            with self._changed:
                for pending in batch:
                    self._drop(pending, str(error))
        except Exception as error:
            self._note_failure(error, len(batch))
            _call_back(self._on_confirmed_or_failed, self._accepted)
            return False
        _call_back(self._on_confirmed, self._done + len(batch))  # before a waiting exit ends
        with self._changed:
            for _ in batch:
                self._queue.popleft()
            self._done += len(batch)
            self._batch_size = min(self._batch_size * 2, _LARGEST_BATCH)
            self._warned, self.failing_since, self.confirmed_at = False, None, time.monotonic()
            self._changed.notify_all()
        for waiting in (self._on_confirmed, self._on_confirmed_or_failed):
            _call_back(waiting, self._done)
        return True

    def _note_failure(self, error: Exception, sent: int) -> None:
        if not self._warned:
            self._warned = True
            log.warning("otelquorum keeps its facts and will retry: %s", error)
        with self._changed:
            self._failures += 1
            self.mark_failing()
            self._batch_size = max(1, sent // 2)  # in case the batch's size was the cause
            self._changed.notify_all()

    def _drop(self, pending: PendingSpan, cause: str) -> None:
        if not self._dropped:
            log.warning("otelquorum dropped a span, so its run cannot be complete: %s", cause)
        self._dropped += 1
        self._runs_with_losses[pending.group] = None
        if len(self._runs_with_losses) > _MAX_RUNS_WITH_LOSSES:
            del self._runs_with_losses[next(iter(self._runs_with_losses))]

    def _is_unsafe(self, pending: PendingSpan) -> bool:
        """Whether it could complete a run that lost a span. The lost span may have been a
        failure."""
        return pending.may_complete and pending.group in self._runs_with_losses


def _call_back(waiting: deque[tuple[int, Callable[[], None]]], done: int) -> None:
    while waiting and waiting[0][0] <= done:
        waiting.popleft()[1]()
