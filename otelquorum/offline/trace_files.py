"""Reads a file of OTLP spans as small batches. Its content says what it is, not its name."""

import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip, isal_zlib

from otelquorum.common.errors import Malformed, RequestError
from otelquorum.offline.json_stream import JsonStream
from otelquorum.otlp import decode_json, decode_protobuf
from otelquorum.otlp.spans import Batch
from otelquorum.otlp.split import pieces

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_JSON_START = re.compile(r'[\s\ufeff]*(\[\s*)?(\{\s*(\}|"[\w-]*("\s*:|"?\s*$)|$)|\]|$)')
_LENGTH_BYTES = 4


class BadTraceFile(Exception):
    """Its message names the file and, for JSON, the line."""


def read_traces(name: str, take: Callable[[Batch], object]) -> None:
    """`-` is standard input."""
    stream = None
    try:
        with ExitStack() as stack:
            file = _seekable(name, stack)
            head = file.read(4096)
            file.seek(0)
            encoding = json.detect_encoding(head)
            if _JSON_START.match(head.decode(encoding, "ignore")):
                stream = JsonStream(io.TextIOWrapper(file, encoding, "surrogateescape"))
                for request in stream.requests():
                    take(decode_json.batch_of(request))
            else:
                for piece in _protobuf(file, head):
                    take(decode_protobuf.decode_piece(piece))
    except (RequestError, UnicodeError) as error:
        where = f"{name}, line {stream.line}" if stream and stream.line else name
        raise BadTraceFile(f"{where}: {error}") from None
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise BadTraceFile(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def _seekable(name: str, stack: ExitStack) -> BinaryIO:
    def spooled(source: BinaryIO) -> BinaryIO:
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(source, copy)
        copy.seek(0)
        return cast("BinaryIO", copy)

    file = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))  # noqa: SIM115
    if name == "-" or not file.seekable():
        file = spooled(file)
    is_zipped = file.read(len(_GZIP)) == _GZIP
    file.seek(0)
    return spooled(igzip.GzipFile(fileobj=file)) if is_zipped else file  # type: ignore[no-untyped-call, arg-type]


def _protobuf(file: BinaryIO, head: bytes) -> Iterator[bytes]:
    size = file.seek(0, io.SEEK_END)
    if _ZSTD in (head[:4], head[4:8]):
        raise Malformed("it is compressed with zstd: use gzip, or none")
    if head.startswith(b"\n"):  # the tag of a request's first field
        yield from pieces(file, 0, size)
        return
    if head[_LENGTH_BYTES:][:1] not in (b"\n", b"\0"):
        raise Malformed("it is neither OTLP/JSON nor OTLP protobuf")
    at = number = 0
    while at < size:  # the Collector's file exporter puts each request after its length
        file.seek(at)
        start, number = at + _LENGTH_BYTES, number + 1
        at = start + int.from_bytes(file.read(_LENGTH_BYTES))
        if at > size:
            raise Malformed(f"its record {number} is cut off")
        yield from pieces(file, start, at)
