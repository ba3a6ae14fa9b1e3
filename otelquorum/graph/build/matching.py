"""A hash join of span keys."""

import secrets

import numpy as np

from otelquorum.common.compiled import compiled, int32, int64, uint8, unsigned
from otelquorum.graph.build.span_buffer import Column
from otelquorum.graph.series.sparse import Ints

_MULTIPLIER = secrets.randbits(63) | 1  # so that no sender can choose ids that collide
_SIEVE_BITS = 3  # the sieve has eight entries for each slot


def matches(keys: Column, wanted: Column) -> tuple[Ints, Ints]:
    """Return the positions of the keys that are in `wanted`, and where each first is in it."""
    size = 2 << len(wanted).bit_length()
    slots, sieve = np.zeros(size, np.int32), np.zeros(size << _SIEVE_BITS, np.uint8)
    found = np.empty((2, len(keys)), np.int64)
    given = keys.view(np.int64), wanted.view(np.int64), _MULTIPLIER, 65 - len(sieve).bit_length()
    count = _join(*given, slots, sieve, found)
    return found[0, :count], found[1, :count]


@compiled(
    int64[::1], int64[::1], int64, int64, int32[::1], uint8[::1], int64[:, ::1], boundscheck=False
)
def _join(
    keys: Column,
    wanted: Column,
    multiplier: int,
    shift: int,
    slots: Column,
    sieve: Column,
    found: Column,
) -> int:
    """A slot holds a position in `wanted`, plus 1. The sieve rules out most keys with one read."""
    count, last_slot, last_entry = 0, len(slots) - 1, len(sieve) - 1
    for at in range(-len(wanted), len(keys)):  # the wanted keys go into the table first
        key = wanted[unsigned(at + len(wanted))] if at < 0 else keys[unsigned(at)]
        entry = key * multiplier >> shift & last_entry
        if at >= 0 and not sieve[unsigned(entry)]:
            continue
        slot = entry >> _SIEVE_BITS
        held = slots[unsigned(slot)]
        while held > 0 and wanted[unsigned(held - 1)] != key:
            slot = slot + 1 & last_slot
            held = slots[unsigned(slot)]
        if at < 0 and not held:
            slots[unsigned(slot)], sieve[unsigned(entry)] = at + len(wanted) + 1, 1
        elif at >= 0 and held:
            found[0, count], found[1, count] = at, held - 1
            count += 1
    return count
