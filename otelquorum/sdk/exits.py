"""What an exception that leaves a block says about its work. Not each one is a failure."""

from asyncio import CancelledError
from enum import Enum, auto
from inspect import CO_GENERATOR
from itertools import pairwise
from traceback import walk_tb
from types import TracebackType

from otelquorum.sdk.control_flow import outlook

_COMMAND_LIBRARIES = ("click", "typer", "asyncclick")


class Exit(Enum):
    RETURNED = auto()  # or the program exits with the status 0
    STREAM_ENDED = auto()  # a generator was closed when it had no more to yield
    STREAM_CUT = auto()  # a generator was closed, and may have had more
    FAILED = auto()


def read_exit(
    kind: type[BaseException] | None, error: BaseException | None, *, is_lent: bool
) -> Exit:
    """A block `is_lent` if it is in a @contextmanager, whose `yield` is no chunk of a stream."""
    if kind is None:
        return Exit.RETURNED
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]  # as a TaskGroup wraps it
    if error is None or (trace := error.__traceback__) is None:
        return Exit.FAILED
    if isinstance(error, GeneratorExit | CancelledError):
        return Exit.FAILED if is_lent and not trace.tb_next else _read_close(error, trace)
    return Exit.RETURNED if _is_status_0(error) and not _is_from_signal(trace) else Exit.FAILED


def _read_close(error: BaseException, trace: TracebackType) -> Exit:
    """asyncio cancels an abandoned generator at its `yield` if the loop ends before closing it."""
    while trace.tb_next:
        trace = trace.tb_next
    code = trace.tb_frame.f_code
    ahead = outlook(code, trace.tb_lasti)
    if ahead.is_at_yield and not ahead.may_yield:
        # With no way to return, it was on its way to raise, as in `finally: yield "[DONE]"`.
        return Exit.STREAM_ENDED if ahead.may_return else Exit.FAILED
    delegates = isinstance(error, GeneratorExit) and code.co_flags & CO_GENERATOR
    return Exit.STREAM_CUT if ahead.is_at_yield or (delegates and ahead.may_yield) else Exit.FAILED


def _is_status_0(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return error.code is None or (isinstance(error.code, int) and error.code == 0)
    return getattr(error, "exit_code", None) == 0 and any(
        kind.__name__ == "Exit" and kind.__module__.partition(".")[0] in _COMMAND_LIBRARIES
        for kind in type(error).__mro__
    )


def _is_from_signal(trace: TracebackType) -> bool:
    """A handler of SIGTERM that exits 0 interrupts the work. It is given the frame below it."""
    for (below, _), (frame, _) in pairwise(walk_tb(trace)):
        for value in list(frame.f_locals.values()):
            if any(each is below for each in (value if type(value) is tuple else (value,))):
                return True
    return False
