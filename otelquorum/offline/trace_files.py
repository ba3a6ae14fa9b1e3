"""Reads a trace file as small span batches. Its content decides its format, not its name."""

import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip, isal_zlib

from otelquorum.common.errors import Malformed, RequestError
from otelquorum.offline.formats import detect
from otelquorum.offline.formats.console import SPAN_START, ConsoleStream
from otelquorum.offline.json_stream import JsonStream
from otelquorum.otlp.columns import Batch
from otelquorum.otlp.split import pieces

_GZIP = b"\x1f\x8b"
_JSON_START = re.compile(r'[\s\ufeff]*(\[\s*)*(\{\s*(\}|"[^"\n]*("\s*:|"?\s*$)|$)|\]|$)')
_BINARY = re.compile(rb"[\0-\x06\x10-\x19]")  # control characters that no program prints
_HEAD_BYTES = 4096
_CONSOLE_SEARCH_CHARACTERS = 2**20
_BYTES_PER_BATCH = 2**18
_LENGTH_BYTES = 4
_MAX_FIRST_LENGTH_BYTE = 0x1F  # a higher one is a signature, not a record of over 512 MiB


class BadTraceFile(Exception):
    """A trace file cannot be read. The message names the file and, for JSON, the line."""


def read_traces(name: str, take: Callable[[Batch], object]) -> None:
    """Calls `take` with each batch of the file's spans. The name `-` means standard input."""
    stream = None
    try:
        with ExitStack() as stack:
            file = _seekable(name, stack)
            head = file.read(_HEAD_BYTES)
            file.seek(0)
            stream = _text_stream(file, head)
            if stream:
                batches: Iterator[Batch] = detect.batches(stream.records(), file.tell)
            else:
                batches = _protobuf(file, head)
            for batch in batches:
                take(batch)
            if isinstance(stream, ConsoleStream) and not stream.has_spans:
                raise detect.unsupported_file(head)
    except (RequestError, UnicodeError, RecursionError) as error:
        where = f"{name}, line {stream.line}" if stream and stream.line else name
        problem = "the JSON is nested too deeply" if isinstance(error, RecursionError) else error
        raise BadTraceFile(f"{where}: {problem}") from None
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise BadTraceFile(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def _text_stream(file: BinaryIO, head: bytes) -> JsonStream | None:
    """Returns the reader for a text file, or None if the file is binary."""
    encoding = json.detect_encoding(head)
    is_json = _JSON_START.match(head.decode(encoding, "ignore"))
    if not is_json and encoding != "utf-16" and _BINARY.search(head):
        return None
    text = io.TextIOWrapper(file, encoding, "surrogateescape")
    is_console = not is_json or SPAN_START.search(text.read(_CONSOLE_SEARCH_CHARACTERS))
    text.seek(0)
    return ConsoleStream(text) if is_console else JsonStream(text)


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


def _protobuf(file: BinaryIO, head: bytes) -> Iterator[Batch]:
    """Decodes small requests together, because a batch has a fixed cost. Spans before a bad request
    are yielded."""
    pending, size = list[bytes](), 0
    try:
        for request in _requests(file, head):
            pending.append(request)
            if (size := size + len(request)) >= _BYTES_PER_BATCH:
                full, pending, size = pending, [], 0
                yield from _decoded(full)
    except Exception:
        yield from _decoded(pending)
        raise
    yield from _decoded(pending)


def _decoded(requests: list[bytes]) -> Iterable[Batch]:
    from otelquorum.otlp.decode_protobuf import decode_pieces  # Numba is slow to load

    try:
        return [decode_pieces(*requests)] if requests else []
    except Malformed:
        return map(decode_pieces, requests)


def _requests(file: BinaryIO, head: bytes) -> Iterator[bytes]:
    size = file.seek(0, io.SEEK_END)
    if head.startswith(b"\n"):  # the tag of a request's first field
        yield from pieces(file, 0, size)
        return
    if head[_LENGTH_BYTES:][:1] not in (b"\n", b"\0") or head[0] > _MAX_FIRST_LENGTH_BYTE:
        raise detect.unsupported_file(head)
    at = number = 0
    while at < size:  # the Collector's file exporter puts each request after its length
        file.seek(at)
        start, number = at + _LENGTH_BYTES, number + 1
        at = start + int.from_bytes(file.read(_LENGTH_BYTES))
        if at > size:
            raise Malformed(f"its record {number} is cut off")
        yield from pieces(file, start, at)
