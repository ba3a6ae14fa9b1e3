"""Splits a large protobuf export request into small valid requests, to parse in little memory."""

from collections.abc import Iterator
from typing import BinaryIO

from otelquorum.common.errors import Malformed, TooLarge

PIECE_BYTES = 4 * 2**20
MAX_SPAN_BYTES = 64 * 2**20

# The repeated field at each depth: a request's resources, their scopes, and their spans.
_REPEATED_TAGS = (0x0A, 0x12, 0x12)
_OWNER_TAG = 0x0A  # the tag of the resource or scope field
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_HEADER_BYTES = 20

NOT_OTLP = "it is not a protobuf ExportTraceServiceRequest"


def pieces(file: BinaryIO, start: int, end: int, depth: int = 0) -> Iterator[bytes]:
    """Yields valid requests of about `PIECE_BYTES` that together hold the bytes `start:end`."""
    owner, parts = _find_splits(file, start, end, depth)
    for first, last, is_large_child in parts:
        if is_large_child:
            for piece in pieces(file, first, last, depth + 1):
                yield b"".join(
                    (owner, bytes([_REPEATED_TAGS[depth]]), _encode_varint(len(piece)), piece)
                )
        else:
            file.seek(first)
            yield owner + file.read(last - first)


def _find_splits(
    file: BinaryIO, start: int, end: int, depth: int
) -> tuple[bytes, list[tuple[int, int, bool]]]:
    """Finds the split points by reading only field headers. Also returns the resource or scope
    field, which every piece needs but which may come last on the wire."""
    owner, parts, cut, at = b"", [], start, start
    while at < end:
        file.seek(at)
        header = file.read(_MAX_HEADER_BYTES)
        tag, size = _decode_varint(header, 0)
        length = _FIXED_SIZES.get(tag & 7, 0)
        if tag & 7 in (_VARINT, _DELIMITED):
            number, size = _decode_varint(header, size)
            length = number if tag & 7 == _DELIMITED else 0
        elif not length:
            raise Malformed(NOT_OTLP)
        after = at + size + length
        if after > end or tag < 8:
            raise Malformed(f"{NOT_OTLP}, or it is cut off after byte {at}")

        if (
            length > PIECE_BYTES
            and tag == _REPEATED_TAGS[depth]
            and depth < len(_REPEATED_TAGS) - 1
        ):
            parts += [(cut, at, False), (at + size, after, True)]
            cut = after
        elif length > MAX_SPAN_BYTES:
            raise TooLarge(f"a span is over the limit of {MAX_SPAN_BYTES // 2**20} MiB")
        elif depth and tag == _OWNER_TAG:
            file.seek(at)
            owner = file.read(after - at)
        if after - cut >= PIECE_BYTES:
            parts.append((cut, after, False))
            cut = after
        at = after
    return owner, [part for part in [*parts, (cut, end, False)] if part[0] < part[1]]


def _decode_varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns the varint at offset `at`, and the offset after it."""
    number = shift = 0
    for byte in data[at:]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, at + shift // 7
    raise Malformed(f"{NOT_OTLP}, or it is cut off")


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
