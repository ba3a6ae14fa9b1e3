"""The loops that run over the bytes of a request, compiled by Numba.

They know nothing of OTLP. Every index that a request can affect is bounds-checked, so a bug raises
IndexError. Keep them small: they are compiled at the first start, and then read from a cache.
"""

from typing import Any

import numba
from numpy.typing import NDArray

from otelquorum.common.compiled import compiled, int32, int64, unsigned

Array = NDArray[Any]

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
# A table's row holds the row of its parent, its own first and last offset, and then two cells for
# each field number: that field's first and last offset, or for a varint its value and its end.
PARENT, BEGIN, END = 0, 1, 2
# `fields` has an entry for each table and first byte of a tag: the number of the field's own table,
# shifted, and a flag.
TAGS, UNKNOWN_TAG, IS_REPEATED, CHILD_TABLE_SHIFT = 256, -1, 1, 1
# The columns of `tables`.
OFFSET, WIDTH, CAPACITY, COUNT, OPEN_ROW, OPEN_END, PARENT_TABLE = range(7)

DONE, IRREGULAR = -1, -2
_MULTIPLIER = 0x2545F4914F6CDD1D

_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
_WORDS = numba.types.Array(numba.int64, 1, "A", readonly=True)


@compiled(_BYTES, int64[::1], int64[::1], int64[:, ::1], int32[::1])
def scan(data: Array, ends: Array, fields: Array, tables: Array, cells: Array) -> int:
    """Parses protobuf messages that lie end to end, into one table for each type of message.

    Returns DONE, the number of a table that is full, or IRREGULAR for anything but the encoding
    that protobuf libraries write: an error, an unknown field, or a singular field given twice.
    """
    at = 0
    for number in range(len(ends)):
        table, row, end = 0, tables[0, OFFSET], ends[number]
        tables[0, COUNT] = number + 1
        while at < end or table:
            if at == end:
                table = tables[unsigned(table), PARENT_TABLE]
                row, end = tables[unsigned(table), OPEN_ROW], tables[unsigned(table), OPEN_END]
                continue

            tag = data[unsigned(at)] & 0xFF
            at += 1
            if tag >= 0x80:
                if data[unsigned(at)] != 1:
                    return IRREGULAR
                at += 1
            field, wire_type = fields[unsigned(TAGS * table + tag)], tag & 7
            if field == UNKNOWN_TAG:
                return IRREGULAR

            value = 8 if wire_type == FIXED64 else 4
            if wire_type & 1 == 0:  # a varint, or a length
                byte = data[unsigned(at)] & 0xFF
                at, value, shift = at + 1, byte & 0x7F, 7
                while byte >= 0x80:
                    if shift > (63 if wire_type == VARINT else 28):
                        return IRREGULAR
                    byte = data[unsigned(at)] & 0xFF
                    value |= (byte & 0x7F) << shift
                    at, shift = at + 1, shift + 7
            first, after = (value, at) if wire_type == VARINT else (at, at + value)
            if after > end:
                return IRREGULAR

            if not field & IS_REPEATED:
                cell = row + 2 * (tag >> 3) + 1
                if cells[unsigned(cell + 1)]:
                    return IRREGULAR
                cells[unsigned(cell)], cells[unsigned(cell + 1)] = first, after
            child = field >> CHILD_TABLE_SHIFT
            if not child:
                at = after
                continue

            count, width = tables[unsigned(child), COUNT], tables[unsigned(child), WIDTH]
            if count == tables[unsigned(child), CAPACITY]:
                return child  # type: ignore[no-any-return]
            tables[unsigned(child), COUNT] = count + 1
            tables[unsigned(table), OPEN_ROW], tables[unsigned(table), OPEN_END] = row, end
            row = tables[unsigned(child), OFFSET] + count * width
            for cell in range(row + END + 1, row + width):
                cells[unsigned(cell)] = 0
            cells[unsigned(row + PARENT)] = tables[unsigned(table), COUNT] - 1
            cells[unsigned(row + BEGIN)], cells[unsigned(row + END)] = at, after
            table, end = child, after
    return DONE


@compiled(_WORDS, int64[:, :], int64[::1], int32[:], int32[:], int32[::1], int64[::1], int64[::1])
def number(
    words: Array,
    numbers: Array,
    bounds: Array,
    begins: Array,
    ends: Array,
    slots: Array,
    arena: Array,
    codes: Array,
) -> bool:
    """Gives equal items the same code, counting from 0. Returns False if the arena is full.

    Item i is `numbers[i]` and the byte ranges `bounds[i]:bounds[i + 1]`, and `words[n]` holds the 8
    bytes from offset n. The arena starts with its used size, the next code and the hash's seed.
    Items are compared in full, so a hash collision cannot merge two.
    """
    for item in range(len(codes)):
        entry = arena[0]  # the item is copied here, after its code and its size
        at = entry + 2
        if at + numbers.shape[1] > len(arena):
            return False
        hashed = arena[2]
        for column in range(numbers.shape[1]):
            word = arena[unsigned(at)] = numbers[item, column]
            at, hashed = at + 1, (hashed ^ word ^ hashed >> 29) * _MULTIPLIER
        for each in range(bounds[item], bounds[item + 1]):
            begin, end = begins[unsigned(each)] + 0, ends[unsigned(each)] + 0
            if at + (end - begin >> 3) + 2 > len(arena):
                return False
            arena[unsigned(at)] = end - begin
            at, hashed = at + 1, hashed + end - begin
            while begin < end:
                word = arena[unsigned(at)] = words[unsigned(begin)] << 8 * max(8 - end + begin, 0)
                at, begin, hashed = at + 1, begin + 8, (hashed ^ word ^ hashed >> 29) * _MULTIPLIER
        arena[entry + 1] = at - entry
        hashed = (hashed ^ hashed >> 32) * _MULTIPLIER
        hashed ^= hashed >> 29
        while True:
            slot = hashed >> 16 & len(slots) - 1
            known, same = slots[slot] + 0, 1
            if not known:
                known = slots[slot] = entry
                arena[entry], arena[0], arena[1] = arena[1], at, arena[1] + 1
                break
            while (
                same < at - entry and arena[unsigned(known + same)] == arena[unsigned(entry + same)]
            ):
                same += 1
            if same == at - entry:
                break
            hashed += 1 << 16
        codes[item] = arena[known]
    return True


# A slice cannot leave its array, and checks would keep the inner loop from being vectorized.
@compiled(_BYTES, int64[:, ::1], _BYTES, numba.boolean[::1], boundscheck=False)
def search(data: Array, ranges: Array, needles: Array, found: Array) -> None:
    """Sets `found[i]` to whether the bytes `ranges[0, i]:ranges[1, i]` hold any of the needles,
    which have four bytes each."""
    for item in range(min(len(found), ranges.shape[1])):
        text, hit = data[ranges[0, item] : ranges[1, item]], False
        for n in range(0, len(needles) - 3, 4):
            a, b, c, d = needles[n], needles[n + 1], needles[n + 2], needles[n + 3]
            for i in range(len(text) - 3):
                hit |= (text[i] == a) & (text[i + 1] == b) & (text[i + 2] == c) & (text[i + 3] == d)
        found[item] = hit


@compiled(_BYTES, int64[:, ::1], numba.uint8[::1], boundscheck=False)
def gather(data: Array, ranges: Array, joined: Array) -> None:
    """Copies the bytes `ranges[0, i]:ranges[1, i]` into `joined`, skipping a byte after each."""
    at = 0
    for item in range(ranges.shape[1]):
        text = data[ranges[0, item] : ranges[1, item]]
        room = joined[at : at + len(text)]
        for i in range(len(room)):
            room[i] = text[i]
        at += len(text) + 1
