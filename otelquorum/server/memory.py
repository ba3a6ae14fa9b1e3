"""Tunes memory management for a process that reads many spans."""

import ctypes
import gc
import platform

_MIB = 2**20
# glibc's `mallopt` parameters.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_garbage_collector() -> None:
    """Imports and spans both make thousands of objects, and few cycles."""
    gc.set_threshold(50_000, 20, 100)


def tune_allocator() -> None:
    """Call it before any thread starts. By default glibc keeps a heap for each thread, and returns
    each request's buffers to the kernel, which must then clear them for the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 8 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 32 * _MIB)
