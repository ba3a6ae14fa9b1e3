"""Who works on what, and when a task is stuck. Pure: no I/O and no clock."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otelquorum.common.times import format_duration
from otelquorum.settings.supervisor import Supervisor
from otelquorum.store.tasks import Task

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 60.0


class Waiting(NamedTuple):
    id: int
    agent: str | None  # the one that started it, and so must finish it
    is_under_way: bool


def assign(waiting: Iterable[Waiting], free: Sequence[str], room: int) -> dict[str, int]:
    """Each agent's next task. Those that a restart interrupted come first, then the oldest."""
    queue = sorted(waiting, key=lambda task: (not task.is_under_way, task.id))
    awaited = {task.agent for task in queue}
    # One that a started task waits for is the last to be given a new one.
    left = sorted(free, key=lambda agent: agent in awaited)
    chosen: dict[str, int] = {}
    for task in queue:
        if not left or len(chosen) >= room:
            break
        if (agent := task.agent or left[0]) in left:
            left.remove(agent)
            chosen[agent] = task.id
    return chosen


def why_stuck(task: Task, limits: Supervisor, now: int) -> str | None:
    """The limit that forbids another turn."""
    if task.deadline is not None and now >= task.deadline:
        return f"It has had its {format_duration(limits.task_timeout)} (task_timeout)."
    if task.retries > limits.max_retries:
        return f"It has failed {task.retries} times (max_retries is {limits.max_retries})."
    if task.turns >= limits.max_turns:
        return f"It has had its {limits.max_turns} turns (max_turns)."
    return None


def backoff(failures: int) -> float:
    """The seconds to wait after so many failures in a row."""
    return min(_FIRST_BACKOFF * 2.0 ** min(failures - 1, 20), _LONGEST_BACKOFF) if failures else 0
