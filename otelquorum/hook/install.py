"""Adds the hook to a coding agent's settings file, or removes it, and keeps all else there."""

import json
import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from otelquorum.hook import json_text
from otelquorum.hook.agents import AGENTS
from otelquorum.hook.errors import HookError
from otelquorum.hook.options import parse_options

_OWN_SECONDS = 90  # beside the checks: for Git, and for the daemon
_OURS = re.compile(rf"\botelquorum['\"]? +hook +({'|'.join(AGENTS)})\b")


def install(file: Path, agent: str, arguments: Sequence[str]) -> None:
    """Replaces any earlier entries of the hook, so that installing twice runs it once."""
    options, about = parse_options(arguments), AGENTS[agent]
    settings = _SettingsFile(file)
    if settings.has_comments and not about.allows_comments:
        raise HookError(f"{file} has comments, which {agent} does not allow there; take them out")
    settings.remove_ours()
    command = shlex.join([*program(), "hook", agent, *arguments])
    for event in about.events:
        # An agent ends a hook that passes its timeout, and then stops as if all were well.
        seconds = _OWN_SECONDS
        if event == about.stop_event:
            seconds += math.ceil(options.timeout * len(options.checks))
        timeout = seconds * about.timeout_units_per_second
        entry = {"hooks": [{"type": "command", "command": command, "timeout": timeout}]}
        settings.add(event, entry)
    settings.save()


def uninstall(file: Path) -> bool:
    """Returns whether the file had the hook."""
    settings = _SettingsFile(file)
    if was_installed := settings.remove_ours():
        settings.save()
    return was_installed


def are_hooks_disabled(file: Path) -> bool:
    """Whether the file itself switches off all hooks, in Claude Code's or Gemini CLI's way."""
    content = _SettingsFile(file).content
    config = content.get("hooksConfig")
    is_off = isinstance(config, dict) and config.get("enabled") is False
    return is_off or content.get("disableAllHooks") is True


def program() -> list[str]:
    """Returns how the agent should start otelquorum. The bare name works for a whole team, but not
    if it is on PATH only while a virtual environment is active."""
    own, found = Path(sys.executable).with_name("otelquorum"), shutil.which("otelquorum")
    is_in_venv = found and (Path(found).parent.parent / "pyvenv.cfg").exists()
    if found and not is_in_venv and (not own.exists() or own.samefile(found)):
        return ["otelquorum"]
    return [str(own)] if own.exists() else [sys.executable, "-P", "-m", "otelquorum"]


class _SettingsFile:
    """A JSON file that keeps its comments, layout and mode. A byte order mark is dropped, since
    many JSON parsers refuse it."""

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self._text = file.read_bytes().decode("utf-8-sig") if file.exists() else ""
            bare = json_text.without_comments(self._text)
            self.has_comments = bare != self._text
            if not bare.strip():
                self._text = f"{self._text}\n{{}}\n".lstrip()
            events = self.content.get("hooks", {}) if isinstance(self.content, dict) else None
        except (ValueError, RecursionError) as error:
            raise HookError(
                f"{file} is not JSON in UTF-8 ({error}), so it was left as it is"
            ) from None
        used = {event for agent in AGENTS.values() for event in agent.events}
        if not isinstance(events, dict) or not all(
            isinstance(events[event], list) for event in used & events.keys()
        ):
            raise HookError(f"{file} must hold an object whose `hooks` has a list for each event")

    @property
    def content(self) -> Any:
        return json.loads(json_text.without_comments(self._text))

    def add(self, event: str, entry: object) -> None:
        if "hooks" not in self.content:
            self._text = json_text.append(self._text, [], {}, "hooks")
        if event not in self.content["hooks"]:
            self._text = json_text.append(self._text, ["hooks"], [], event)
        self._text = json_text.append(self._text, ["hooks", event], entry)

    def remove_ours(self) -> bool:
        """Removes our commands, and whatever held nothing else. Returns whether there were any."""
        before = self._text
        while path := self._next_to_remove():
            self._text = json_text.remove(self._text, path)
        return self._text != before

    def _next_to_remove(self) -> json_text.JsonPath | None:
        events = self.content.get("hooks", {})
        for event, groups in events.items():
            for number, group in enumerate(groups if isinstance(groups, list) else ()):
                hooks = group.get("hooks") if isinstance(group, dict) else None
                if not isinstance(hooks, list) or not any(ours := list(map(_is_ours, hooks))):
                    continue
                if len(hooks) > 1:
                    return ["hooks", event, number, "hooks", ours.index(True)]
                if len(groups) > 1:
                    return ["hooks", event, number]
                return ["hooks", event] if len(events) > 1 else ["hooks"]
        return None

    def save(self) -> None:
        target = self._file.resolve()  # it may be a link into the user's dotfiles
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f"{target.name}.{os.getpid()}")
        try:
            draft.touch()
            if target.exists():
                shutil.copymode(target, draft)
            draft.write_text(self._text, "utf-8", "backslashreplace", newline="")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _is_ours(hook: object) -> bool:
    return isinstance(hook, dict) and bool(_OURS.search(str(hook.get("command"))))
