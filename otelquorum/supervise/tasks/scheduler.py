"""Decides which agent gets which task, and when a task has hit a limit. No I/O and no clock."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otelquorum.common.times import format_duration
from otelquorum.settings.supervisor import Supervisor
from otelquorum.store.tasks import Task


class QueuedTask(NamedTuple):
    """A task that needs an agent."""

    id: int
    agent: str | None  # the one that started it, and so must finish it
    is_started: bool


def assign(waiting: Iterable[QueuedTask], free: Sequence[str], room: int) -> dict[str, int]:
    """Returns each free agent's next task: first those that a restart interrupted, then the
    oldest."""
    queue = sorted(waiting, key=lambda task: (not task.is_started, task.id))
    awaited = {task.agent for task in queue}
    # An agent that a started task is waiting for is the last to get a new task.
    left = sorted(free, key=lambda agent: agent in awaited)
    chosen: dict[str, int] = {}
    for task in queue:
        if not left or len(chosen) >= room:
            break
        if (agent := task.agent or left[0]) in left:
            left.remove(agent)
            chosen[agent] = task.id
    return chosen


def limit_reached(task: Task, limits: Supervisor, now: int) -> str | None:
    """Describes the limit that forbids another turn, or returns None."""
    if task.deadline is not None and now >= task.deadline:
        return f"It has had its {format_duration(limits.task_timeout)} (task_timeout)."
    if task.retries > limits.max_retries:
        return f"It has failed {task.retries} times (max_retries is {limits.max_retries})."
    if task.turns >= limits.max_turns:
        return f"It has had its {limits.max_turns} turns (max_turns)."
    return None
