"""Scans protobuf export requests into tables of offsets, one for each type of message."""

import os
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message_factory import GetMessageClass
from numpy.typing import NDArray

from otelquorum.common.errors import TooLarge
from otelquorum.otlp import kernels, projection
from otelquorum.otlp.columns import Bools, Ints
from otelquorum.otlp.kernels import CAPACITY, COUNT, OFFSET, PARENT_TABLE, WIDTH
from otelquorum.otlp.texts import Texts

Cells = NDArray[np.int32]

_PADDING = bytes(32)  # so that a word, or an id that is cut off, can be read at any offset
_MAX_MESSAGES = 4_200_000  # of one type; only a single huge span can have more in one piece
_WIRE_TYPES = {
    FieldDescriptor.TYPE_FIXED64: kernels.FIXED64,
    FieldDescriptor.TYPE_FIXED32: kernels.FIXED32,
    FieldDescriptor.TYPE_INT32: kernels.VARINT,
    FieldDescriptor.TYPE_UINT32: kernels.VARINT,
    FieldDescriptor.TYPE_BYTES: kernels.DELIMITED,
    FieldDescriptor.TYPE_STRING: kernels.DELIMITED,
    FieldDescriptor.TYPE_MESSAGE: kernels.DELIMITED,
}
_SPARE_ROWS, _SPARE_SHARE = 64, 0.5
_DENSITY_KEPT = 0.98  # from one scan to the next


class Table:
    """The schema of the messages at one path in a request."""

    def __init__(self, message: Descriptor, parent: int, all_tables: "list[Table]") -> None:
        self.number, self.message, self.parent = len(all_tables), message, parent
        all_tables.append(self)
        self.width = 2 * max(message.fields_by_number) + 3
        self.children = {
            field.name: Table(field.message_type, self.number, all_tables)
            for field in message.fields
            if field.message_type
        }

    def column(self, name: str) -> int:
        """Returns the column of a field's value or first offset. The next one has its end."""
        number: int = self.message.fields_by_name[name].number
        return 2 * number + 1


_ALL: list[Table] = []
REQUESTS = Table(projection.REQUEST, 0, _ALL)


def _schema() -> tuple[Ints, Ints]:
    fields = np.full((len(_ALL), kernels.TAGS), kernels.UNKNOWN_TAG, np.int64)
    tables = np.zeros((len(_ALL), PARENT_TABLE + 1), np.int64)
    for table in _ALL:
        tables[table.number, [WIDTH, PARENT_TABLE]] = table.width, table.parent
        empty = GetMessageClass(table.message)()
        for field in table.message.fields:
            child = table.children[field.name].number if field.message_type else 0
            is_repeated = hasattr(getattr(empty, field.name), "extend")
            tag = field.number << 3 | _WIRE_TYPES[field.type]
            fields[table.number, tag] = child << kernels.CHILD_TABLE_SHIFT | is_repeated
    return fields.ravel(), tables


_FIELDS, _TABLES = _schema()
# The most rows for each byte that recent requests had, which is the guess at the next one's tables.
# A table that fills up is enlarged, and the scan starts again.
_densities = np.zeros(len(_ALL))


class Scanned:
    """Requests laid end to end, and where each of their fields is."""

    def __init__(self, bodies: Sequence[bytes]) -> None:
        """Raises `Malformed` for exactly what protobuf's own parser refuses."""
        if not self._scan(bodies) and not self._scan([*map(projection.normalised, bodies)]):
            raise AssertionError("the scan refused what protobuf wrote")
        self.words: Ints = np.ndarray(len(self.data) - 7, "<i8", self.data, strides=(1,))

    def rows(self, table: Table) -> Cells:
        offset, width, _, count = self._tables[table.number][: COUNT + 1]
        return self._cells[offset : offset + count * width].reshape(count, width)

    def slices(self, begins: Cells, ends: Cells) -> list[bytes]:
        data = self.data
        return [data[begin:end] for begin, end in zip(begins.tolist(), ends.tolist(), strict=True)]

    def _scan(self, bodies: Sequence[bytes]) -> bool:
        self.data = b"".join([*bodies, _PADDING])
        self.ends = np.array([*accumulate(map(len, bodies))])  # of each request
        data = np.frombuffer(self.data, np.uint8)
        likely = _densities * (min(len(data), 2**22) * (1 + _SPARE_SHARE))
        capacities = likely.astype(np.int64) + _SPARE_ROWS
        while True:
            tables = _TABLES.copy()
            sizes = capacities * tables[:, WIDTH]
            tables[:, CAPACITY], tables[:, OFFSET] = capacities, sizes.cumsum() - sizes
            self._cells = np.empty(sizes.sum(), np.int32)
            outcome = kernels.scan(data, self.ends, _FIELDS, tables, self._cells)
            if outcome < 0:
                np.maximum(_densities * _DENSITY_KEPT, tables[:, COUNT] / len(data), out=_densities)
                self._tables: list[list[int]] = tables.tolist()
                return outcome == kernels.DONE
            if capacities[outcome] == _MAX_MESSAGES:
                raise TooLarge(f"a span has over {_MAX_MESSAGES:,} attributes, events or links")
            capacities[outcome] = min(4 * capacities[outcome], _MAX_MESSAGES)


class ScannedTexts(Texts):
    """Texts within scanned requests. Numba is loaded by now, so its faster loops are free."""

    def may_contain(self, words: Sequence[str]) -> Bools:
        needles = np.frombuffer("".join(word[:4] for word in words).encode(), np.uint8)
        found = np.empty(self.ranges.shape[1], bool)
        kernels.search(np.frombuffer(self.data, np.uint8), self.ranges, needles, found)
        return found

    def _separated(self) -> bytes:
        joined = np.zeros(self.sizes.sum() + self.ranges.shape[1], np.uint8)
        kernels.gather(np.frombuffer(self.data, np.uint8), self.ranges, joined)
        return joined.tobytes()


class Numberer:
    """Gives a code to each distinct item, counting from 0. It has room for `most` items."""

    def __init__(self, most: int) -> None:
        self._slots = np.zeros(2 << most.bit_length(), np.int32)
        self._arena = np.zeros(4096, np.int64)
        self._arena[:3] = 3, 0, int.from_bytes(os.urandom(7))

    def __len__(self) -> int:
        return int(self._arena[1])

    @property
    def size(self) -> int:
        return 8 * int(self._arena[0])

    def codes(
        self,
        scanned: Scanned,
        numbers: Ints,
        begins: Cells,
        ends: Cells,
        bounds: Ints | None = None,
    ) -> Ints:
        """Item i is `numbers[i]` and the byte ranges `bounds[i]:bounds[i + 1]`, or else range i."""
        codes = np.empty(len(numbers), np.int64)
        bounds = np.arange(len(numbers) + 1) if bounds is None else bounds
        given = scanned.words, numbers, bounds, begins, ends, self._slots
        while not kernels.number(*given, self._arena, codes):
            self._arena = np.concatenate([self._arena, np.zeros_like(self._arena)])
        return codes
