"""Runs one of the hook's checks in the working tree, and keeps the end of its output."""

import os
import re
import tempfile

from otelquorum.checks.commands import command
from otelquorum.checks.safe_git import environment_without_secrets
from otelquorum.common.sanitize import plain
from otelquorum.hook.masking import masked
from otelquorum.hook.state import Result

_TAIL_BYTES = 8192
_TAIL_LINES = 30
_TAIL_CHARACTERS = 1500
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def run_check(shell_command: str, top: str, timeout: float) -> Result:
    with tempfile.TemporaryFile() as output:
        env = environment_without_secrets()
        outcome = command(shell_command, cwd=top, env=env, timeout=timeout, output=output)
        detail = plain(outcome.detail.removeprefix("the command "))
        if outcome:
            return Result("passed", detail)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
        text = _TERMINAL_CODES.sub("", output.read(_TAIL_BYTES).decode(errors="replace"))
    lines = [
        plain(line.expandtabs(4).rstrip()) for line in masked(text).splitlines() if line.strip()
    ]
    tail = "\n".join(lines[-_TAIL_LINES:])[-_TAIL_CHARACTERS:]
    # Only a command that ran to its end has a digest.
    return Result("failed" if outcome.digest else "unfinished", detail, tail)
