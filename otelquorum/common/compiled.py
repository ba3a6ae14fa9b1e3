"""Compiles the few loops that numpy cannot express. Each lengthens the daemon's first start."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

uint8, int32, int64 = cast("Any", (numba.uint8, numba.int32, numba.int64))
unsigned = cast("Any", numba.uint64)  # with a signed index, each use first tests for a negative one


def compiled(*arguments: object, boundscheck: bool = True) -> Callable[[F], F]:
    """Compiles a function for these types of arguments, or reads it from Numba's cache."""

    def compile_now(function: F) -> F:
        options: dict[str, Any] = {"boundscheck": boundscheck, "no_cfunc_wrapper": True}
        try:
            return cast("F", numba.njit(arguments, cache=True, **options)(function))
        except (OSError, RuntimeError):  # there is no folder in which to write the cache
            return cast("F", numba.njit(arguments, **options)(function))

    return compile_now
