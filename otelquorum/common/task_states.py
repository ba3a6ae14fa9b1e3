"""The states of a supervisor's task."""

from typing import Literal

TaskState = Literal["open", "working", "needs_person", "done", "cancelled"]
ACTIVE: tuple[TaskState, ...] = ("open", "working")
UNFINISHED: tuple[TaskState, ...] = (*ACTIVE, "needs_person")
