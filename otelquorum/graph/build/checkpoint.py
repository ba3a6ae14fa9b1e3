"""The spans that wait to be joined, as bytes, so that a clean restart loses none of their joins."""

import zlib

import msgspec
import numpy as np

from otelquorum.graph.build.span_buffer import Table


class _Saved(msgspec.Struct):
    layout: list[tuple[str, str]]  # each column's name and type
    columns: list[bytes]
    nodes: list[str]
    addresses: dict[int, str]


def _layout(table: Table) -> list[tuple[str, str]]:
    return [(name, values.dtype.str) for name, values in table.columns().items()]


def dump(table: Table) -> bytes:
    in_use = np.unique(table.address[: table.size]).tolist()
    saved = _Saved(
        _layout(table),
        [values[: table.size].tobytes() for values in table.columns().values()],
        table.nodes.in_order,
        {key: table.addresses[key] for key in in_use if key in table.addresses},
    )
    return zlib.compress(msgspec.msgpack.encode(saved), 1)


def load(packed: bytes, into: Table) -> None:
    """The table must be empty. What a release with other columns saved is left out."""
    try:
        saved = msgspec.msgpack.decode(zlib.decompress(packed), type=_Saved)
    except (zlib.error, msgspec.DecodeError):
        return
    if saved.layout == _layout(into):
        for values, given in zip(into.columns().values(), saved.columns, strict=True):
            into.size = len(given) // values.itemsize
            values[: into.size] = np.frombuffer(given, values.dtype)
        for node in saved.nodes:
            into.nodes[node]
        # These are another process's hashes. They serve as well, as a row only looks its own up.
        into.addresses = saved.addresses
