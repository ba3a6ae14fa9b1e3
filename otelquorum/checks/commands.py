"""The check that a command exits 0."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from otelquorum.checks.outcome import Outcome, digest_of

Command = str | Sequence[str | os.PathLike[str]]


def command(
    arguments: Command,
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    output: IO[bytes] | None = None,
) -> Outcome:
    """Passes if the command exits 0. A list is run as it is, and a string by the shell. It inherits
    our streams, unless `output` is a file for it to write to. The digest omits the output, so that
    two passes agree."""
    is_text = isinstance(arguments, str)
    words = [arguments] if isinstance(arguments, str) else [str(word) for word in arguments]
    if not "".join(words).strip():
        return Outcome("command", False, "the command is empty")
    # Its own session lets a timeout kill its children too, but leaves it without a terminal.
    has_own_session = timeout is not None
    try:
        process = subprocess.Popen(
            words,
            shell=is_text,
            cwd=cwd,
            env=env,
            stdin=None if output is None else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=has_own_session,
        )
    except (OSError, ValueError) as error:
        return Outcome("command", False, f"the command did not start: {error}")
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        return Outcome("command", False, f"the command took more than {timeout:g} s")
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL) if has_own_session else process.kill()
            process.wait()
    return Outcome(
        "command", status == 0, f"the command exited {status}", digest_of(*words, status)
    )
