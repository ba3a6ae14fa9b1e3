"""A branch's `check`: a CEL expression over a call's result, arguments and attributes."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

VARIABLES = ("result", "arguments", "attributes")
# The library stops an evaluation after this many iterations of loops, but not one whose iterations
# are each slow, nor one whose values grow. The other two limits bound those.
MAX_ITERATIONS = 10_000
MAX_RESCANNED = 500_000_000  # iterations, times the characters that each may read again
MAX_GROWTH = 16  # the product of how often each `map` uses its variable

_TOKEN = re.compile(
    r"""(?P<skipped>//.*|'{3}(?s:.*?)'{3}|"{3}(?s:.*?)"{3}|[rR](?:"[^"]*"|'[^']*')"""
    r"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"|\.\s*(?P<macro>all|exists|exists_one|map|filter)\s*\(\s*(?P<variable>\w+)"
    r"|\.\s*\w+|(?P<word>\w+)|(?P<bracket>[()])"
)
_NOT_IN_CEL = re.compile("[\0\ud800-\udfff]")
_PROBLEM = re.compile(r"<input>:(?P<line>\d+):(?P<column>\d+): (?P<what>.*)")


class Check:
    """A compiled CEL check. The constructor raises ValueError if the expression is invalid."""

    def __init__(self, expression: str) -> None:
        environment = _environment()
        try:
            self._program = environment.compile(expression)
        except RuntimeError as error:
            raise ValueError(f"is not valid CEL: {_describe(str(error))}") from None
        if (kind := self._program.return_type().name()) not in ("BOOL", "DYN"):
            raise ValueError(f"must give true or false, but gives a {kind.lower()}")
        self._rescanned, growth = _read_loops(expression)
        if growth > MAX_GROWTH:
            raise ValueError(f"may grow a value over {MAX_GROWTH} times through `map`")
        self.id = hashlib.sha256(expression.encode()).hexdigest()[:16]
        self.variables = frozenset(name for name in VARIABLES if name in expression)

    def evaluate(self, variables: Mapping[str, Any]) -> bool | None:
        """Returns the check's result, or None on an error such as a missing variable. The error's
        text is dropped, because it may quote span content."""
        try:
            if self._rescanned and self._work(variables) > MAX_RESCANNED:
                return None
            outcome = self._program.eval(data=_as_cel(variables)).value()
        except Exception:
            return None
        return outcome if isinstance(outcome, bool) else None

    def _work(self, variables: Mapping[str, Any]) -> int:
        texts = {name: repr(value) for name, value in variables.items()}
        iterations = min(MAX_ITERATIONS, sum(text.count(",") + 1 for text in texts.values()))
        return iterations * sum(len(texts.get(name, "")) for name in self._rescanned)


compile_check = lru_cache(4096)(Check)


@cache
def _environment() -> Any:
    try:
        from cel_expr_python import cel  # only a policy with a check pays for loading it
    except ImportError:
        raise ValueError("needs the package cel-expr-python, which is not installed") from None
    return cel.NewEnv(variables=dict.fromkeys(VARIABLES, cel.Type.DYN))


def _read_loops(expression: str) -> tuple[set[str], int]:
    """Estimates an expression's cost. Returns the variables that a loop body may re-read whole on
    each iteration, and the factor by which `map` can grow a value."""
    rescanned: set[str] = set()
    uses: Counter[int] = Counter()  # of each `map`'s variable, by the position of the `map`
    brackets: list[re.Match[str]] = []
    for token in _TOKEN.finditer(expression):
        if token["macro"] or token["bracket"] == "(":
            brackets.append(token)
        elif token["bracket"]:
            brackets = brackets[:-1]
        elif word := token["word"]:
            loops = [each for each in brackets if each["macro"]]
            binders = [each for each in loops if each["variable"] == word]
            if binders and binders[-1]["macro"] == "map":
                uses[binders[-1].start()] += 1
            if binders and binders[-1] is not loops[-1]:
                rescanned.update(VARIABLES)  # an outer loop's item may be most of any of them
            elif loops and not binders and word in VARIABLES:
                rescanned.add(word)
    return rescanned, math.prod(uses.values())


def _describe(message: str) -> str:
    found = _PROBLEM.search(message)
    if not found:
        return message.partition("\n")[0]
    what = found["what"].removesuffix(" (in container '')")
    hint = f"; the variables are {', '.join(VARIABLES)}" if "undeclared" in what else ""
    line = f"line {found['line']}, " if found["line"] != "1" else ""
    return f"{what}, at {line}column {found['column']}{hint}"


def _as_cel(value: Any) -> Any:
    """Makes a value safe for the CEL library, which truncates a string at its first NUL and rejects
    lone surrogates and integers beyond 64 bits."""
    if isinstance(value, str):
        return _NOT_IN_CEL.sub("\ufffd", value)
    if isinstance(value, int) and value.bit_length() > 63:
        return float(Decimal(value))
    if isinstance(value, dict):
        return {_as_cel(key): _as_cel(item) for key, item in value.items()}
    return [_as_cel(item) for item in value] if isinstance(value, list) else value
