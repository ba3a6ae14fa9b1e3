"""Cuts an encoded export of any size into small valid ones, so that parsing takes little memory."""

from collections.abc import Iterator
from typing import BinaryIO

from otelquorum.common.errors import Malformed, TooLarge

PIECE_BYTES = 4 * 2**20
MAX_SPAN_BYTES = 64 * 2**20

# The repeated field at each depth: a request's resources, their scopes, and their spans.
_REPEATED = (0x0A, 0x12, 0x12)
_OWNER = 0x0A  # below the top: the resource, or the scope
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_HEADER = 20

NOT_OTLP = "it is not a protobuf ExportTraceServiceRequest"


def pieces(file: BinaryIO, start: int, end: int, depth: int = 0) -> Iterator[bytes]:
    owner, parts = _survey(file, start, end, depth)
    for first, last, is_large_child in parts:
        if is_large_child:
            for piece in pieces(file, first, last, depth + 1):
                yield b"".join((owner, bytes([_REPEATED[depth]]), _encode(len(piece)), piece))
        else:
            file.seek(first)
            yield owner + file.read(last - first)


def _survey(
    file: BinaryIO, start: int, end: int, depth: int
) -> tuple[bytes, list[tuple[int, int, bool]]]:
    """Reads only headers. The owner may come last on the wire, yet every piece needs it."""
    owner, parts, cut, at = b"", [], start, start
    while at < end:
        file.seek(at)
        header = file.read(_LONGEST_HEADER)
        tag, size = _decode(header, 0)
        length = _FIXED_SIZES.get(tag & 7, 0)
        if tag & 7 in (_VARINT, _DELIMITED):
            number, size = _decode(header, size)
            length = number if tag & 7 == _DELIMITED else 0
        elif not length:
            raise Malformed(NOT_OTLP)
        after = at + size + length
        if after > end or tag < 8:
            raise Malformed(f"{NOT_OTLP}, or it is cut off after byte {at}")

        if length > PIECE_BYTES and tag == _REPEATED[depth] and depth < len(_REPEATED) - 1:
            parts += [(cut, at, False), (at + size, after, True)]
            cut = after
        elif length > MAX_SPAN_BYTES:
            raise TooLarge(f"a span is over the limit of {MAX_SPAN_BYTES // 2**20} MiB")
        elif depth and tag == _OWNER:
            file.seek(at)
            owner = file.read(after - at)
        if after - cut >= PIECE_BYTES:
            parts.append((cut, after, False))
            cut = after
        at = after
    return owner, [part for part in [*parts, (cut, end, False)] if part[0] < part[1]]


def _decode(data: bytes, at: int) -> tuple[int, int]:
    """A varint, and the offset after it."""
    number = shift = 0
    for byte in data[at:]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, at + shift // 7
    raise Malformed(f"{NOT_OTLP}, or it is cut off")


def _encode(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
