"""Reads a function's bytecode to tell whether it can still yield, loop or return."""

import dis
from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_ALWAYS_JUMP = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_RETURNS = {"RETURN_VALUE", "RETURN_CONST"}
_ENDS = {*_RETURNS, "RAISE_VARARGS", "RERAISE"}
_LOAD_NAME = {"LOAD_GLOBAL", "LOAD_DEREF"}
_LOAD_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
# The RESUME that follows a YIELD_VALUE says what the source has there. The rest are `await`.
_YIELD, _YIELD_FROM = 1, 2


class Reachability(NamedTuple):
    """What can follow an instruction. Only paths with no exception count, so a `yield` in an
    `except` does not."""

    is_at_yield: bool
    may_repeat: bool  # the instruction is in a loop
    may_yield: bool
    may_return: bool


@lru_cache(4096)
def reachable_from(code: CodeType, offset: int) -> Reachability:
    graph = _Graph(code)
    start = bisect_right(graph.offsets, offset) - 1
    if start and graph.steps[start].opname == "RESUME":  # where some versions say a yield waits
        start -= 1
    ahead: set[int] = set()
    found = graph.following(start)
    while found:
        if (step := found.pop()) not in ahead:
            ahead.add(step)
            found += graph.following(step)
    return Reachability(
        is_at_yield=graph.suspension(start) == _YIELD,
        may_repeat=start in ahead,
        may_yield=graph.suspension(start) == _YIELD_FROM
        or any(graph.suspension(step) in (_YIELD, _YIELD_FROM) for step in ahead),
        may_return=any(graph.steps[step].opname in _RETURNS for step in ahead),
    )


@lru_cache(4096)
def names_itself(code: CodeType) -> bool:
    """Whether a function or method refers to itself, and so may call or schedule itself again."""
    for before, step in pairwise(dis.get_instructions(code)):
        # Some versions load two variables in one instruction.
        owner = (
            before.argval[-1]
            if isinstance(before.argval, tuple) and before.argval
            else before.argval
        )
        is_own = step.opname in _LOAD_NAME or (step.opname in _LOAD_ATTRIBUTE and owner == "self")
        if is_own and step.argval == code.co_name:
            return True
    return False


class _Graph:
    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self.steps = list(bytecode)
        self.offsets = [step.offset for step in self.steps]
        self._at = {offset: index for index, offset in enumerate(self.offsets)}
        # An `async for` has no jump to its end: it gets there by an exception.
        self._loop_ends = {
            entry.start: self._at[entry.target]
            for entry in getattr(bytecode, "exception_entries", ())
            if self.steps[self._at[entry.target]].opname == "END_ASYNC_FOR"
        }

    def suspension(self, index: int) -> int | None:
        if self.steps[index].opname != "YIELD_VALUE":
            return None
        return (self.steps[index + 1].arg or 0) & 3

    def following(self, index: int) -> list[int]:
        step = self.steps[index]
        found = [self._loop_ends[step.offset]] if step.offset in self._loop_ends else []
        if step.opname not in _ENDS and step.opname not in _ALWAYS_JUMP:
            found.append(index + 1)
        if step.opcode in _JUMPS and step.opname != "END_ASYNC_FOR":
            target = self.steps[self._at[step.argval]]
            # An `await` is compiled to a loop around SEND, which is no loop of the source.
            is_await = target.opname == "SEND" and target.offset < step.offset
            found.append(self._at[target.argval if is_await else target.offset])
        return [each for each in found if each < len(self.steps)]
