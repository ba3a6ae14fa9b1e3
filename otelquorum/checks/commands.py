"""A command's exit."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from otelquorum.checks.outcome import Outcome, digest_of

Command = str | Sequence[str | os.PathLike[str]]


def command(
    arguments: Command,
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Outcome:
    """Passes if it exits 0. A list is run as it is, and a text by the shell. Its output goes where
    ours does. The digest leaves the output out, so that a second pass agrees with the first."""
    is_text = isinstance(arguments, str)
    words = [arguments] if isinstance(arguments, str) else [str(word) for word in arguments]
    if not "".join(words).strip():
        return Outcome("command", False, "the command is empty")
    # In a session of its own it can be ended whole, but it then has no terminal.
    is_apart = timeout is not None
    try:
        process = subprocess.Popen(
            words, shell=is_text, cwd=cwd, env=env, start_new_session=is_apart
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
                os.killpg(process.pid, signal.SIGKILL) if is_apart else process.kill()
            process.wait()
    return Outcome(
        "command", status == 0, f"the command exited {status}", digest_of(*words, status)
    )
