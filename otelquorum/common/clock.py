"""The daemon's clock, which ignores a jump of the system clock until it is confirmed.

Otherwise bad NTP, or a virtual machine that resumes, would expire every open run at once.
"""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

log = logging.getLogger(__name__)

_SECOND = 10**9
_MIN_STEP = _SECOND
_AGREES_WITHIN = 10 * _SECOND  # an exporter's batch may be 5 s old
_MAX_USUAL_LAG = 600 * _SECOND
_VOTE_LASTS = 60 * _SECOND
# If no sender disagrees. A large step ahead would expire and purge runs, so it waits longer.
_TRUSTED_AFTER = 300 * _SECOND
_LARGE_STEP_TRUSTED_AFTER = 86_400 * _SECOND


def _since_boot() -> int:
    """Returns monotonic nanoseconds. On Linux they also advance while the machine is suspended."""
    if hasattr(time, "CLOCK_BOOTTIME"):
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return time.monotonic_ns()


class Clock:
    """Wall-clock time in nanoseconds. After a system clock step it continues on monotonic time,
    until senders' timestamps confirm the step, or none has contradicted it for long enough."""

    def __init__(
        self, system: Callable[[], int] = time.time_ns, monotonic: Callable[[], int] = _since_boot
    ) -> None:
        self._system, self._monotonic = system, monotonic
        self._offset = system() - monotonic()
        self._unconfirmed_since: int | None = None
        self._votes: dict[object, tuple[int, int]] = {}  # when, and 1 for the step or -1 against

    def now(self) -> int:
        monotonic, system = self._monotonic(), self._system()
        if abs(step := system - monotonic - self._offset) >= _MIN_STEP:
            if (since := self._unconfirmed_since) is None:
                since = self._unconfirmed_since = monotonic
                self._votes = {}
                log.warning("the system clock stepped by %+.0f s; not following it yet", step / 1e9)
            is_large = step > _MAX_USUAL_LAG
            if monotonic - since < (_LARGE_STEP_TRUSTED_AFTER if is_large else _TRUSTED_AFTER):
                return monotonic + self._offset
        self._offset, self._unconfirmed_since = system - monotonic, None
        return system

    def confirm_step(self, sent_times: Mapping[Any, int]) -> bool:
        """Checks a pending clock step against each sender's latest timestamp. Returns True if most
        recent senders confirm the system clock, which this clock then follows."""
        if self._unconfirmed_since is None:
            return False
        ours, system, monotonic = self.now(), self._system(), self._monotonic()
        # After a small step back, any span that is merely late would seem to agree.
        can_confirm = not 0 < ours - system < _MAX_USUAL_LAG
        votes = {k: vote for k, vote in self._votes.items() if monotonic - vote[0] < _VOTE_LASTS}
        for sender, sent in sent_times.items():
            if abs(sent - ours) < min(_AGREES_WITHIN, abs(sent - system)):
                self._unconfirmed_since, votes[sender] = monotonic, (monotonic, -1)
            elif can_confirm and abs(sent - system) < _AGREES_WITHIN:
                votes[sender] = monotonic, 1
        if sum(vote for _, vote in votes.values()) <= 0:
            self._votes = votes
            return False
        log.warning("most senders agree with the system clock, so the daemon follows it")
        self._offset, self._unconfirmed_since, self._votes = system - monotonic, None, {}
        return True


clock = Clock()
