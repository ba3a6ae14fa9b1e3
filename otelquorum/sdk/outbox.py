"""Holds facts, in order, until an exporter confirms them. The agent never waits on the network.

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
from otelquorum.sdk.exporter import Unacceptable

log = logging.getLogger("otelquorum")

CAPACITY = 200_000
_LARGEST_BATCH = 1024
_BACKOFF = Backoff(0.05, 2)
_LOSSES_REMEMBERED = 100_000
_IDLE_EVERY = 5.0


class Letter(Protocol):
    @property
    def group(self) -> Hashable:
        """Its run or trace."""

    @property
    def may_complete(self) -> bool:
        """Whether it could make its run `complete`."""

    def to_span(self) -> ReadableSpan | None: ...


class Outbox:
    def __init__(
        self, exporter: Callable[[], SpanExporter], when_idle: Callable[[], None] = lambda: None
    ) -> None:
        """The sender calls `when_idle` every few seconds while no letter waits."""
        self._exporter, self._when_idle = exporter, when_idle
        self._letters: deque[Letter] = deque()
        self._changed = threading.Condition()
        self._hurry = threading.Event()
        self.sending = threading.Lock()
        self._thread: threading.Thread | None = None
        self._accepted = self._done = self._dropped = self._failures = 0
        self._runs_with_losses: dict[Hashable, None] = {}
        self._batch_size = _LARGEST_BATCH
        self._warned = False
        # Each with the count of letters that it waits for.
        self._patient: deque[tuple[int, Callable[[], None]]] = deque()
        self._impatient: deque[tuple[int, Callable[[], None]]] = deque()
        self.failing_since: float | None = None
        self.confirmed_at: float | None = None

    def __len__(self) -> int:
        return len(self._letters)

    def put(self, letter: Letter, capacity: int = CAPACITY) -> None:
        with self._changed:
            if len(self._letters) >= capacity:
                self._lose(letter, f"{capacity:,} spans are waiting for the daemon")
                return
            self._letters.append(letter)
            self._accepted += 1
            self._changed.notify_all()
            if self._thread is None:
                self._start()

    def flush(self, timeout: float, patient: bool = True) -> bool:
        """As `wait`, and a daemon that has not confirmed them by then counts as away."""
        if not (is_done := self.wait(timeout, patient)):
            self.note_slow()
        return is_done

    def wait(self, timeout: float, patient: bool = True) -> bool:
        """Waits for the facts put so far, and says if none is left. Unless `patient`, it gives up
        at the first failed export."""
        with self._changed:
            goal, failures = self._accepted, self._failures
            # The garbage collector may close a generator's run on the sender's own thread.
            if self._done < goal and timeout and threading.current_thread() is not self._thread:
                self._hurry.set()
                self._changed.wait_for(
                    lambda: self._done >= goal or (not patient and self._failures > failures),
                    timeout,
                )
            return self._done >= goal

    def then(self, callback: Callable[[], None], patient: bool = True) -> None:
        """Calls back, from any thread, when `wait` would return."""
        with self._changed:
            if self._letters:
                (self._patient if patient else self._impatient).append((self._accepted, callback))
                if not patient:
                    self._hurry.set()
                return
        callback()

    def waiting_after(self, count: int) -> tuple[list[Letter], int]:
        """The letters that wait and are safe to send, less the first `count` that were ever put;
        and the count to give next time."""
        with self._changed:
            newest = list(islice(reversed(self._letters), self._accepted - count))
            return [each for each in reversed(newest) if not self._is_unsafe(each)], self._accepted

    def note_slow(self) -> None:
        """Until an export succeeds, nothing waits for the daemon that need not."""
        with self._changed:
            if self._letters and self.failing_since is None:
                self.failing_since = time.monotonic()

    def take_dropped(self) -> int:
        """The number of facts given up since the last call."""
        with self._changed:
            dropped, self._dropped = self._dropped, 0
            return dropped

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="otelquorum", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # Python is exiting, and starts no more threads
            self._thread = None
            while self._letters and self._send_next():
                pass

    def _run(self) -> None:
        # Else an instrumented HTTP client would trace each of our exports.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        failures, idle_at = 0, 0.0
        while True:
            if not self._letters and time.monotonic() >= idle_at:
                with self.sending:
                    self._when_idle()
                idle_at = 0.0 if self._letters else time.monotonic() + _IDLE_EVERY
            with self._changed:
                if not self._changed.wait_for(lambda: self._letters, _IDLE_EVERY):
                    continue
            self._hurry.clear()
            with self.sending:
                sent = self._send_next()
            if sent:
                failures = 0
            else:
                hurried = self._hurry.wait(_BACKOFF.delay(failures + 1))
                failures = 0 if hurried else failures + 1

    def _send_next(self) -> bool:
        with self._changed:
            batch = list(islice(self._letters, self._batch_size))
        try:
            safe = (letter for letter in batch if not self._is_unsafe(letter))
            spans = [span for letter in safe if (span := letter.to_span())]
            if spans and self._exporter().export(spans) is not SpanExportResult.SUCCESS:
                raise ConnectionError("the exporter reported a failure")
        except Unacceptable as error:
            with self._changed:
                for letter in batch:
                    self._lose(letter, str(error))
        except Exception as error:
            self._note_failure(error, len(batch))
            _call_back(self._impatient, self._accepted)
            return False
        _call_back(self._patient, self._done + len(batch))  # before an exit that waits can go on
        with self._changed:
            for _ in batch:
                self._letters.popleft()
            self._done += len(batch)
            self._batch_size = min(self._batch_size * 2, _LARGEST_BATCH)
            self._warned, self.failing_since, self.confirmed_at = False, None, time.monotonic()
            self._changed.notify_all()
        for waiting in (self._patient, self._impatient):
            _call_back(waiting, self._done)
        return True

    def _note_failure(self, error: Exception, sent: int) -> None:
        if not self._warned:
            self._warned = True
            log.warning("otelquorum keeps its facts and will retry: %s", error)
        with self._changed:
            self._failures += 1
            self.note_slow()
            self._batch_size = max(1, sent // 2)  # in case the batch's size was the cause
            self._changed.notify_all()

    def _lose(self, letter: Letter, cause: str) -> None:
        if not self._dropped:
            log.warning("otelquorum dropped a span, so its run cannot be complete: %s", cause)
        self._dropped += 1
        self._runs_with_losses[letter.group] = None
        if len(self._runs_with_losses) > _LOSSES_REMEMBERED:
            del self._runs_with_losses[next(iter(self._runs_with_losses))]

    def _is_unsafe(self, letter: Letter) -> bool:
        """What was lost may have been a failure, so its run must not end in success."""
        return letter.may_complete and letter.group in self._runs_with_losses


def _call_back(waiting: deque[tuple[int, Callable[[], None]]], done: int) -> None:
    while waiting and waiting[0][0] <= done:
        waiting.popleft()[1]()
