"""The daemon's clock, which ignores a jump of the system clock until it is confirmed.

Otherwise bad NTP, or a virtual machine that resumes, would expire every open run at once.
"""

import logging
import time
from collections.abc import Callable, Iterable

log = logging.getLogger(__name__)

_SECOND = 10**9
_MIN_STEP = _SECOND
_AGREES_WITHIN = 10 * _SECOND  # an exporter's batch may be 5 s old
_MAX_USUAL_LAG = 600 * _SECOND
_TRUSTED_AFTER = 300 * _SECOND  # if no sender disagrees


def _since_boot() -> int:
    """Returns monotonic nanoseconds. On Linux they also advance while the machine is suspended."""
    if hasattr(time, "CLOCK_BOOTTIME"):
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return time.monotonic_ns()


class Clock:
    """Wall-clock time in nanoseconds. After a system clock step it continues on monotonic time,
    until a sender's timestamps confirm the step, or five minutes pass with none contradicting
    it."""

    def __init__(
        self, system: Callable[[], int] = time.time_ns, monotonic: Callable[[], int] = _since_boot
    ) -> None:
        self._system, self._monotonic = system, monotonic
        self._offset = system() - monotonic()
        self._unconfirmed_since: int | None = None

    def now(self) -> int:
        monotonic, system = self._monotonic(), self._system()
        if abs(step := system - monotonic - self._offset) >= _MIN_STEP:
            if (since := self._unconfirmed_since) is None:
                since = self._unconfirmed_since = monotonic
                log.warning("the system clock stepped by %+.0f s; not following it yet", step / 1e9)
            if monotonic - since < _TRUSTED_AFTER:
                return monotonic + self._offset
        self._offset, self._unconfirmed_since = system - monotonic, None
        return system

    def compare(self, sent_times: Iterable[int]) -> bool:
        """Checks a pending clock step against the timestamps of spans that just arrived. Returns
        True if they confirm the system clock, which this clock then follows."""
        if self._unconfirmed_since is None:
            return False
        ours, system = self.now(), self._system()
        # After a small step back, any span that is merely late would seem to agree.
        can_confirm = not 0 < ours - system < _MAX_USUAL_LAG
        for sent in sent_times:
            if abs(sent - ours) < min(_AGREES_WITHIN, abs(sent - system)):
                self._unconfirmed_since = self._monotonic()
            elif can_confirm and abs(sent - system) < _AGREES_WITHIN:
                log.warning("a sender agrees with the system clock, so the daemon follows it")
                self._offset, self._unconfirmed_since = system - self._monotonic(), None
                return True
        return False


clock = Clock()
