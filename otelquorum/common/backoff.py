"""Exponential backoff, for everything that retries."""

import random
from typing import NamedTuple

_random = random.Random()  # its own, so that the SDK leaves a seeded program's sequence alone


class Backoff(NamedTuple):
    """Its times are in seconds."""

    first: float
    longest: float

    def delay(self, failures: int, retry_after: float = 0) -> float:
        """Doubles with each failure in a row. Up to a quarter is taken off at random, so that
        senders which failed together do not retry together."""
        doubled: float = min(self.first * 2 ** min(failures - 1, 32), self.longest)
        return max(doubled * _random.uniform(0.75, 1), retry_after)
