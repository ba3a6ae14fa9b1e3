"""Exponential backoff, for everything that retries."""

import random
from typing import NamedTuple

_random = random.Random()  # private, so that the SDK does not disturb a seeded program


class Backoff(NamedTuple):
    """Exponential backoff with jitter, from `first` up to `longest` seconds."""

    first: float
    longest: float

    def delay(self, failures: int, retry_after: float = 0) -> float:
        """Returns the seconds to wait after this many consecutive failures. Up to a quarter is
        subtracted at random, so that senders which failed together do not retry together."""
        doubled: float = min(self.first * 2 ** min(failures - 1, 32), self.longest)
        return max(doubled * _random.uniform(0.75, 1), retry_after)
