"""The MCP tools with which the lead agent files and reads tasks."""

import json

from otelquorum.client import Client
from otelquorum.common.task_states import TaskState


def add_task(title: str, body: str) -> str:
    """Files a task for a worker, which sees only its title (one line) and its body."""
    return json.dumps(Client().post("tasks", title=title, body=body or None))


def list_tasks(state: TaskState | None = None) -> str:
    """Lists the 50 newest tasks, optionally of one state, and counts the tasks in each state."""
    return json.dumps(Client().get("tasks", state=state))


def show_task(task_id: int) -> str:
    """Returns a task's status. Only the state `done` means that its work was checked."""
    return json.dumps(Client().get(f"tasks/{task_id}"))
