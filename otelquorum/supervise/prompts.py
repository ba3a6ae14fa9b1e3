"""The prompts that the supervisor sends to agents. No guarantee depends on an agent obeying
them."""

from pathlib import Path

from otelquorum.store.tasks import Task
from otelquorum.supervise.tasks.verify import AcceptanceCriteria

_HOW_TO_END = (
    "End each reply with a line that starts with DONE when the whole task is finished, with "
    "CONTINUE when there is more to do, or with BLOCKED and the reason when only a person can "
    "help. If you say DONE, the supervisor will check."
)

LEAD = (
    "You are the lead of a team of coding agents, and you talk with the person who runs it. Your "
    "folder is a copy of the repository, for reading. Do not do the work yourself: file it with "
    "the add_task tool, as tasks that can each be done and tested alone. A worker sees only a "
    "task's title and body. The supervisor assigns tasks, checks the work and closes them. Ask "
    "list_tasks or show_task before you say how a task stands. The person's message is above."
)


def briefing(task: Task, criteria: AcceptanceCriteria, tree: Path) -> list[str]:
    """Returns a task's first prompt: the task as it was filed, then how it will be judged."""
    owed = [
        f"your work is committed on the branch {task.branch}, which is checked out",
        "no file is dirty or untracked",
        *(f"this passes on a fresh checkout of your commit: {c}" for c in criteria.checks.values()),
    ]
    lines = [
        f"That is task {task.id}: {task.title}",
        f"Work in {tree}, a Git worktree for this task alone. Any earlier task's files are gone "
        "from it. Do not push, merge or change branch. The task closes when:",
        *(f"- {condition}" for condition in owed),
    ]
    if criteria.protected:
        lines.append(
            f"A change to these needs a person's approval: {', '.join(criteria.protected)}"
        )
    text = task.body or task.title
    if text.lstrip().startswith(("/", "!")):  # an agent would read it as a slash or shell command
        text = f"Task: {text}"
    return [text, "\n".join(["", *lines, *_closing(task)])]


def continuation(task: Task) -> list[str]:
    """Returns the prompt for a later turn of the same task."""
    opening = f"Go on with task {task.id}, on the branch {task.branch}: {task.title}"
    return ["\n".join([opening, *_closing(task)])]


def _closing(task: Task) -> list[str]:
    return [*(["", task.note] if task.note else []), "", _HOW_TO_END]
