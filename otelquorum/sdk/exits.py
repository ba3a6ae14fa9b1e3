"""Classifies how a `with` block was left. Some exceptions, such as `sys.exit(0)`, are no
failure."""

from asyncio import CancelledError
from enum import Enum, auto
from inspect import CO_GENERATOR
from itertools import pairwise
from traceback import walk_tb
from types import TracebackType

from otelquorum.sdk.control_flow import reachable_from

_COMMAND_LIBRARIES = ("click", "typer", "asyncclick")


class Exit(Enum):
    """The ways in which a block can end."""

    RETURNED = auto()  # or the program exits with the status 0
    STREAM_ENDED = auto()  # a generator was closed when it had no more to yield
    STREAM_CUT = auto()  # a generator was closed, and may have had more
    FAILED = auto()


def classify_exit(
    kind: type[BaseException] | None, error: BaseException | None, *, in_contextmanager: bool
) -> Exit:
    """Classifies the end of a block. In a @contextmanager, the `yield` is not a stream's chunk."""
    if kind is None:
        return Exit.RETURNED
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]  # as a TaskGroup wraps it
    if error is None or (trace := error.__traceback__) is None:
        return Exit.FAILED
    if isinstance(error, GeneratorExit | CancelledError):
        return (
            Exit.FAILED
            if in_contextmanager and not trace.tb_next
            else _classify_close(error, trace)
        )
    return Exit.RETURNED if _is_status_0(error) and not _is_from_signal(trace) else Exit.FAILED


def _classify_close(error: BaseException, trace: TracebackType) -> Exit:
    """Classifies a closed or cancelled generator. asyncio cancels an abandoned generator at its
    `yield` if the event loop ends before closing it."""
    while trace.tb_next:
        trace = trace.tb_next
    code = trace.tb_frame.f_code
    ahead = reachable_from(code, trace.tb_lasti)
    if ahead.is_at_yield and not ahead.may_yield:
        # If it cannot return, it was about to raise, as in `finally: yield "[DONE]"`.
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
    """Whether a signal handler raised the exit, which interrupts the work even with status 0. A
    handler is recognised by its argument: the frame that it interrupted."""
    for (below, _), (frame, _) in pairwise(walk_tb(trace)):
        for value in list(frame.f_locals.values()):
            if any(each is below for each in (value if type(value) is tuple else (value,))):
                return True
    return False
