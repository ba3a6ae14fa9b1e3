"""The daemon's clock. It does not follow a step of the system clock until a sender agrees.

Bad NTP, or a virtual machine that resumes, would otherwise expire every open run at once.
"""

import logging
import time
from collections.abc import Callable, Iterable

log = logging.getLogger(__name__)

_SECOND = 10**9
_SMALLEST_STEP = _SECOND
_AGREES_WITHIN = 10 * _SECOND  # an exporter's batch may be 5 s old
_LONGEST_USUAL_LAG = 600 * _SECOND
_TRUSTED_AFTER = 300 * _SECOND  # if no sender disagrees


def _since_boot() -> int:
    """On Linux this also runs while the machine sleeps."""
    if hasattr(time, "CLOCK_BOOTTIME"):
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return time.monotonic_ns()


class Clock:
    def __init__(
        self, system: Callable[[], int] = time.time_ns, steady: Callable[[], int] = _since_boot
    ) -> None:
        self._system, self._steady = system, steady
        self._offset = system() - steady()
        self._doubted_since: int | None = None

    def now(self) -> int:
        steady, system = self._steady(), self._system()
        if abs(step := system - steady - self._offset) >= _SMALLEST_STEP:
            if (since := self._doubted_since) is None:
                since = self._doubted_since = steady
                log.warning("the system clock stepped by %+.0f s; not following it yet", step / 1e9)
            if steady - since < _TRUSTED_AFTER:
                return steady + self._offset
        self._offset, self._doubted_since = system - steady, None
        return system

    def compare(self, sent_times: Iterable[int]) -> bool:
        """Takes the times at which senders dated what they have just sent. Says whether the clock
        moved, because they agree with the system clock and not with ours."""
        if self._doubted_since is None:
            return False
        ours, system = self.now(), self._system()
        # After a small step back, any span that is merely late would seem to agree.
        can_confirm = not 0 < ours - system < _LONGEST_USUAL_LAG
        for sent in sent_times:
            if abs(sent - ours) < min(_AGREES_WITHIN, abs(sent - system)):
                self._doubted_since = self._steady()
            elif can_confirm and abs(sent - system) < _AGREES_WITHIN:
                log.warning("a sender agrees with the system clock, so the daemon follows it")
                self._offset, self._doubted_since = system - self._steady(), None
                return True
        return False


clock = Clock()
