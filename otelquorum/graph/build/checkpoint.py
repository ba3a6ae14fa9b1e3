"""Serialises the span buffer, so that spans can still be joined after a clean restart."""

import zlib

import msgspec
import numpy as np

from otelquorum.common.arrays import sorted_unique
from otelquorum.graph.build.span_buffer import SpanBuffer


class _Saved(msgspec.Struct):
    layout: list[tuple[str, str]]  # each column's name and type
    columns: list[bytes]
    nodes: list[str]
    addresses: dict[int, str]


def _layout(buffer: SpanBuffer) -> list[tuple[str, str]]:
    return [(name, values.dtype.str) for name, values in buffer.columns().items()]


def dump(buffer: SpanBuffer) -> bytes:
    in_use = sorted_unique(buffer.address[: buffer.size]).tolist()
    saved = _Saved(
        _layout(buffer),
        [values[: buffer.size].tobytes() for values in buffer.columns().values()],
        buffer.nodes.in_order,
        {key: buffer.addresses[key] for key in in_use if key in buffer.addresses},
    )
    return zlib.compress(msgspec.msgpack.encode(saved), 1)


def load(packed: bytes, into: SpanBuffer) -> None:
    """Restore a checkpoint into an empty buffer. One with another column layout is ignored."""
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
        # The keys are the old process's hashes. That works, as rows hold the same hashes.
        into.addresses = saved.addresses
