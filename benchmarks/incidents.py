"""False incidents in healthy weeks, and the cost of detection: python -m benchmarks.incidents"""

import math
import random
import time
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache

import click

from benchmarks import graph, harness
from lab.replay import Replay, scratch_replay
from lab.simulation import Conditions, Simulation
from otelquorum.common.times import DAY, MINUTE, SECOND
from otelquorum.graph.incidents.model import Incident

_HOUR, _DAY = 3600, 86_400
_SERVICES = ("web", "checkout", "payments", "gateway", "normalizer", "store")


def _wave(second: float) -> float:
    return 0.5 - 0.5 * math.cos(2 * math.pi * second / _DAY)


def _is_day(second: float) -> bool:
    return 7 * _HOUR <= second % _DAY < 22 * _HOUR


# Requests a second, at each time of the week.
RHYTHMS: dict[str, Callable[[float], float]] = {
    "a wave, down to 2%": lambda t: 0.02 + _wave(t),
    "a wave, down to nothing": lambda t: max(0, 1.2 * _wave(t) - 0.2),
    "a step, down to 2%": lambda t: 1 if _is_day(t) else 0.02,
    "a step, down to nothing": lambda t: float(_is_day(t)),
}


def healthy_conditions(seed: int, days: int) -> Callable[[float], Conditions]:
    """Three deploys a day, each with a restart of 30 s and a slow minute; and a weekly job."""
    chance = random.Random(seed)
    deploys = sorted(
        (day * _DAY + chance.randrange(8 * _HOUR, 20 * _HOUR), chance.choice(_SERVICES))
        for day in range(days)
        for _ in range(3)
    )
    job = days // 2 * _DAY + chance.randrange(_DAY // 2)

    @lru_cache(1)
    def conditions(second: float) -> Conditions:
        now: dict[str, str | float] = {f"version:{name}": "v0" for name in _SERVICES}
        for number, (at, name) in enumerate(deploys, 1):
            if second >= at:
                now[f"version:{name}"] = f"v{number}"
                if second < at + 90:
                    now[name] = "down" if second < at + 30 else "slow"
        return now | {"job": job <= second < job + 2 * _HOUR}

    return lambda second: conditions(second // 7 * 7)  # not in step with the graph's 10 s


def healthy_days(rhythm: str, seed: int, days: int) -> list[Incident]:
    """Run the days as if live, an hour at a time. Each service fails 0.5% of its calls."""
    origin = time.time_ns() // DAY * DAY
    traffic = Simulation(origin, healthy_conditions(seed, days), RHYTHMS[rhythm], 0.005, seed)
    with scratch_replay() as replay:
        for start in range(0, days * _DAY, _HOUR):
            now = origin + (start + _HOUR) * SECOND
            replay.aggregator.add(traffic.spans(start, start + _HOUR), now)
            replay.detect(now)
        with replay.stored(now) as tables:
            return replay.graph_queries.incidents(tables, origin, now=now)


def _share_of_a_core(nodes: int) -> float:
    """Detection's CPU time over five minutes of live ticks, with one incident open."""
    with harness.scratch_folder() as folder:
        now = time.time_ns()
        graph.fill(folder / "graph.db", nodes)
        with closing(Replay(f"sqlite:///{folder}/graph.db")) as replay:
            replay.detect(now)
            started = time.process_time()
            for second in range(2, 301, 2):
                replay.detect(now + second * SECOND)
            spent = time.process_time() - started
            with replay.stored(now) as tables:
                if len(replay.graph_queries.incidents(tables, now=now + 5 * MINUTE)) != 1:
                    raise click.ClickException("the one slow node is not the one incident")
    return spent / 300


@click.command()
@click.option("--weeks", default=1, help="For each daily rhythm.")
@click.option("--nodes", default=[1000, 10_000], multiple=True)
def main(weeks: int, nodes: list[int]) -> None:
    for size in filter(None, nodes):
        click.echo(f"{size:,} nodes: {_share_of_a_core(size):.2%} of a core")
    for rhythm in RHYTHMS:
        for seed in range(weeks):
            found = [f"{each.node} {each.kind}" for each in healthy_days(rhythm, seed, 7)]
            click.echo(f"{rhythm}, week {seed + 1}: {', '.join(found) or 'no incident'}")


if __name__ == "__main__":
    main()
