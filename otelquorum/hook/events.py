"""Reads a hook event from a coding agent. The agent's prose and its tools' output are not read."""

import json
import os
from typing import Any

from otelquorum.hook.errors import HookError

_PROMPTS = ("UserPromptSubmit", "BeforeAgent")
_STOPS = ("Stop", "AfterAgent")
_TOOLS = ("PostToolUse", "PostToolUseFailure", "AfterTool")
_KINDS = {
    **dict.fromkeys(_PROMPTS, "prompt"),
    **dict.fromkeys(_STOPS, "stop"),
    **dict.fromkeys(_TOOLS, "tool"),
    "SubagentStart": "subagent_start",
    "SubagentStop": "subagent_stop",
}
# Any other tool, known or not, may have changed the working tree.
_READ_ONLY_TOOLS = {
    *("Read", "Grep", "Glob", "WebFetch", "WebSearch", "ToolSearch"),
    *("TaskCreate", "TaskUpdate", "TaskGet", "TaskList", "TodoWrite", "update_plan", "write_todos"),
    *("read_file", "read_many_files", "list_directory", "glob", "grep_search", "web_fetch"),
}
# The tools that replace the whole plan, with the keys of the list and of an item's text.
_PLAN_TOOLS = {
    "TodoWrite": ("todos", "content"),
    "update_plan": ("plan", "step"),
    "write_todos": ("todos", "description"),
}
_OPEN = ("pending", "in_progress")
_MAX_ITEM_LENGTH = 200


class Event:
    """One event. `kind` is None for those that the hook ignores."""

    def __init__(self, raw: bytes) -> None:
        try:
            self._fields: dict[str, Any] = json.loads(raw)
            name = self._fields["hook_event_name"]
            self.kind = _KINDS.get(name)
            self.session_id = str(self._fields["session_id"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise HookError("standard input is not a hook event in JSON") from None
        self.subagent_id = str(self._fields.get("agent_id") or "")
        if self.subagent_id and self.kind in ("prompt", "stop"):
            self.kind = None  # the turn belongs to the main agent
        self.cwd = str(self._fields.get("cwd") or os.curdir)
        self.prompt = str(self._fields.get("prompt") or "")
        self.turn_id = str(self._fields.get("turn_id") or self._fields.get("prompt_id") or "")
        self.is_planning = self._fields.get("permission_mode") == "plan"
        self._tool = str(self._fields.get("tool_name"))
        self.may_write = self._tool not in _READ_ONLY_TOOLS
        response = _mapping(self._fields.get("tool_response"))
        self._has_failed = bool(
            name == "PostToolUseFailure"
            or response.get("error")
            or response.get("success") is False
        )

    def is_subagent_running(self) -> bool | None:
        """Returns None if this agent's stop event does not say. A background shell, such as a
        development server, does not count: it may never end."""
        if not isinstance(tasks := self._fields.get("background_tasks"), list):
            return None
        return any(
            task.get("type") == "subagent" and task.get("status") in ("running", "pending")
            for task in map(_mapping, tasks)
        )

    def update_plan(self, open_items: dict[str, str], subjects: dict[str, str]) -> None:
        """Applies a plan tool's call to the turn's `open_items`. Claude Code names a task only when
        it creates it, so `subjects` remembers the names for the session."""
        if self.subagent_id or self._has_failed:
            return
        given = _mapping(self._fields.get("tool_input"))
        if self._tool in _PLAN_TOOLS:
            list_key, text_key = _PLAN_TOOLS[self._tool]
            if isinstance(items := given.get(list_key), list):
                open_items.clear()
                for number, item in enumerate(map(_mapping, items)):
                    if item.get("status") in _OPEN:
                        open_items[f"item {number}"] = _text(item.get(text_key))
        elif self._tool == "TaskCreate":
            created = _mapping(_mapping(self._fields.get("tool_response")).get("task"))
            if "id" in created:
                key = _text(created["id"])
                open_items[key] = subjects[key] = _text(given.get("subject"))
        elif self._tool == "TaskUpdate" and "status" in given:
            key = _text(given.get("taskId"))
            if given["status"] in _OPEN:
                open_items[key] = subjects.get(key, f"task {key}")
            else:
                open_items.pop(key, None)


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str:
    return str(value)[:_MAX_ITEM_LENGTH].encode(errors="replace").decode()
