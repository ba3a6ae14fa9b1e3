"""A branch's `check`: a CEL expression over a call's result, arguments and attributes."""

import hashlib
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

VARIABLES = ("result", "arguments", "attributes")
# The library allows 10,000 loop iterations in one evaluation. Each loop can double the size of a
# value without using them up, so the loops are counted too.
MAX_LOOPS = 6

_LOOP = re.compile(r"\.\s*(all|exists|exists_one|map|filter)\s*\(")
_PROBLEM = re.compile(r"<input>:(?P<line>\d+):(?P<column>\d+): (?P<what>.*)")


class Check:
    """Compiled when it is made. Raises ValueError with what is wrong."""

    def __init__(self, expression: str) -> None:
        if len(_LOOP.findall(expression)) > MAX_LOOPS:
            raise ValueError(
                f"has more than {MAX_LOOPS} of all, exists, exists_one, map and filter"
            )
        environment = _environment()
        try:
            self._program = environment.compile(expression)
        except RuntimeError as error:
            raise ValueError(f"is not valid CEL: {_describe(str(error))}") from None
        if (kind := self._program.return_type().name()) not in ("BOOL", "DYN"):
            raise ValueError(f"must give true or false, but gives a {kind.lower()}")
        self.id = hashlib.sha256(expression.encode()).hexdigest()[:16]
        self.variables = frozenset(name for name in VARIABLES if name in expression)

    def evaluate(self, variables: Mapping[str, Any]) -> bool | None:
        """None: an error, such as an absent variable. Its text is dropped: it may quote content."""
        try:
            outcome = self._program.eval(data=_without_nul(variables)).value()
        except Exception:
            return None
        return outcome if isinstance(outcome, bool) else None


compile_check = lru_cache(4096)(Check)


@cache
def _environment() -> Any:
    try:
        from cel_expr_python import cel  # only a policy with a check pays for loading it
    except ImportError:
        raise ValueError("needs the package cel-expr-python, which is not installed") from None
    return cel.NewEnv(variables=dict.fromkeys(VARIABLES, cel.Type.DYN))


def _describe(message: str) -> str:
    found = _PROBLEM.search(message)
    if not found:
        return message.partition("\n")[0]
    what = found["what"].removesuffix(" (in container '')")
    hint = f"; the variables are {', '.join(VARIABLES)}" if "undeclared" in what else ""
    line = f"line {found['line']}, " if found["line"] != "1" else ""
    return f"{what}, at {line}column {found['column']}{hint}"


def _without_nul(value: Any) -> Any:
    """The library ends a text at its first NUL, which would hide the rest from the check."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    if isinstance(value, dict):
        return {key: _without_nul(item) for key, item in value.items()}
    return [_without_nul(item) for item in value] if isinstance(value, list) else value
