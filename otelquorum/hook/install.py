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

from otelquorum.hook.agents import AGENTS
from otelquorum.hook.errors import HookError
from otelquorum.hook.options import parse_options

_OWN_SECONDS = 90  # beside the checks: for Git, and for the daemon
_OURS = re.compile(rf"\botelquorum['\"]? +hook +({'|'.join(AGENTS)})\b")


def install(file: Path, agent: str, arguments: Sequence[str]) -> None:
    """Replaces any earlier entries of the hook, so that installing twice runs it once."""
    options, about = parse_options(arguments), AGENTS[agent]
    settings = _SettingsFile(file)
    settings.remove_ours()
    command = shlex.join([*program(), "hook", agent, *arguments])
    for event in about.events:
        # An agent ends a hook that passes its timeout, and then stops as if all were well.
        seconds = _OWN_SECONDS
        if event == about.stop_event:
            seconds += math.ceil(options.timeout * len(options.checks))
        timeout = seconds * about.timeout_units_per_second
        entry = {"hooks": [{"type": "command", "command": command, "timeout": timeout}]}
        settings.content.setdefault("hooks", {}).setdefault(event, []).append(entry)
    settings.save()


def uninstall(file: Path) -> bool:
    """Returns whether the file had the hook."""
    settings = _SettingsFile(file)
    if was_installed := settings.remove_ours():
        settings.save()
    return was_installed


def program() -> list[str]:
    """Returns how the agent should start otelquorum. The bare name works for a whole team, but not
    if it is on PATH only while a virtual environment is active."""
    own, found = Path(sys.executable).with_name("otelquorum"), shutil.which("otelquorum")
    is_in_venv = found and (Path(found).parent.parent / "pyvenv.cfg").exists()
    if found and not is_in_venv and (not own.exists() or own.samefile(found)):
        return ["otelquorum"]
    return [str(own)] if own.exists() else [sys.executable, "-P", "-m", "otelquorum"]


class _SettingsFile:
    """A JSON file that is written back with its own indentation, line endings and mode."""

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self._text = file.read_bytes().decode("utf-8-sig") if file.exists() else ""
            self.content: dict[str, Any] = json.loads(self._text.strip() or "{}")
        except ValueError as error:
            raise HookError(
                f"{file} is not plain JSON in UTF-8 ({error}), so it was left as it is; if it has "
                "comments, take them out for this command"
            ) from None
        events = self.content.get("hooks", {}) if isinstance(self.content, dict) else None
        used = {event for agent in AGENTS.values() for event in agent.events}
        if not isinstance(events, dict) or not all(
            isinstance(events[event], list) for event in used & events.keys()
        ):
            raise HookError(f"{file} must hold an object whose `hooks` has a list for each event")

    def remove_ours(self) -> bool:
        """Removes our commands, and whatever held nothing else. Returns whether there were any."""
        events, has_found = self.content.get("hooks", {}), False
        for event, groups in list(events.items()):
            for group in list(groups) if isinstance(groups, list) else ():
                hooks = group.get("hooks") if isinstance(group, dict) else None
                if not isinstance(hooks, list) or not any(map(_is_ours, hooks)):
                    continue
                has_found, group["hooks"] = True, [each for each in hooks if not _is_ours(each)]
                if not group["hooks"]:
                    groups.remove(group)
                if not groups:
                    del events[event]
        if has_found and not events:
            del self.content["hooks"]
        return has_found

    def save(self) -> None:
        indented = re.search(r"^[ \t]+(?=\S)", self._text, re.MULTILINE)
        text = json.dumps(self.content, indent=indented[0] if indented else 2, ensure_ascii=False)
        target = self._file.resolve()  # it may be a link into the user's dotfiles
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f"{target.name}.{os.getpid()}")
        try:
            draft.touch()
            if target.exists():
                shutil.copymode(target, draft)
            newline = "\r\n" if "\r\n" in self._text else "\n"
            draft.write_text(f"{text}\n", "utf-8", "backslashreplace", newline)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _is_ours(hook: object) -> bool:
    return isinstance(hook, dict) and bool(_OURS.search(str(hook.get("command"))))
