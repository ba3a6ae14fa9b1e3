"""The settings by which runs are judged, capped and kept."""

from typing import NamedTuple

from otelquorum.common.times import DAY
from otelquorum.quorum.settling import SettleConfig
from otelquorum.quorum.states import Tolerances


class ServiceCaps(NamedTuple):
    """Limits on what one service may store. A run is open until its claim or its deadline."""

    open_runs: int = 250_000
    receipts: int = 5_000_000  # and the other facts of open runs
    workflows: int = 1000
    branches: int = 5000


class Retention(NamedTuple):
    """How long complete runs, and all other runs, are kept."""

    complete: int = 30 * DAY
    other: int = 30 * DAY


class Route(NamedTuple):
    """Says which runs' notifications are queued for one destination."""

    destination: str
    labels: tuple[tuple[str, tuple[str, ...]], ...] = ()  # a run needs one of each label's values
    wants_recoveries: bool = True


class RunConfig(NamedTuple):
    """All the settings that the run pipeline reads."""

    tolerances: Tolerances = Tolerances()
    settling: SettleConfig = SettleConfig()
    caps: ServiceCaps = ServiceCaps()
    retention: Retention = Retention()
    routes: tuple[Route, ...] = ()
