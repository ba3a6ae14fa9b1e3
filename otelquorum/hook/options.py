"""The hook's command-line options.

They are not parsed by click. It is slow to load, and it exits 2 on a bad option, which an agent
takes as an order to keep working, for ever.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from otelquorum.hook.errors import HookError

_NAME = r"[\w.:-]{1,100}"
_RESERVED = "agent:"  # the prefix of the run's other branches


class Options(NamedTuple):
    """What a turn owes, and how hard the hook insists. It is frozen at the prompt."""

    checks: dict[str, str]  # each name's shell command
    max_blocks: int = 3
    timeout: float = 600  # seconds, for each check
    workflow: str = "coding_agent"
    report: bool = True


def parse_options(arguments: Sequence[str]) -> Options:
    checks: dict[str, str] = {}
    given: dict[str, Any] = {}
    words = iter(arguments)
    for word in words:
        flag, has_value, value = word.partition("=")
        if word == "--no-report":
            given["report"] = False
            continue
        if flag not in ("--check", "--max-blocks", "--timeout", "--workflow"):
            raise HookError(f"there is no option {word!r}; quote a command that has spaces")
        value = (value if has_value else next(words, "")).strip()
        if flag == "--check":
            _add_check(checks, value)
        elif flag == "--timeout":
            given["timeout"] = _seconds(value)
        elif flag == "--workflow":
            given["workflow"] = _matching(_NAME, value, "--workflow needs a name with no spaces")
        else:
            given["max_blocks"] = int(_matching("[0-9]{1,2}", value, "--max-blocks needs 0 to 99"))
    return Options(checks, **given)


def _add_check(checks: dict[str, str], given: str) -> None:
    name, _, command = (part.strip() for part in given.partition("="))
    if not command or not re.fullmatch(_NAME, name):
        raise HookError(f"--check needs NAME=COMMAND, as in tests='pytest -q', not {given!r}")
    if name in checks or name.startswith(_RESERVED):
        raise HookError(f"the check name {name!r} is already in use")
    checks[name] = command


def _matching(pattern: str, value: str, problem: str) -> str:
    if not re.fullmatch(pattern, value):
        raise HookError(f"{problem}, not {value!r}")
    return value


def _seconds(duration: str) -> float:
    from otelquorum.common.times import DAY, SECOND, parse_duration

    try:
        nanoseconds = parse_duration(duration)
    except ValueError as error:
        raise HookError(f"--timeout: {error}") from None
    if not 0 < nanoseconds <= DAY:
        raise HookError("--timeout must be more than 0 and at most a day")
    return nanoseconds / SECOND
