"""Reads and decompresses request bodies, within limits on size, time and total memory."""

import asyncio
import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from isal import igzip, isal_zlib
from starlette.requests import ClientDisconnect, Request

from otelquorum.common.errors import Malformed, Overloaded, TooLarge, Unsupported
from otelquorum.common.models import TOO_DENSE, is_too_dense

T = TypeVar("T")

MIB = 2**20
MAX_REQUEST_BYTES = 64 * MIB
MAX_BYTES_IN_FLIGHT = MAX_REQUEST_BYTES + 16 * MIB
_UPLOAD_TIMEOUT_SECONDS = 60
_MAX_INLINE_BYTES = MIB

# One thread, so that only one large request at a time is decompressed or parsed in memory.
_large_request_executor = ThreadPoolExecutor(1, thread_name_prefix="large-request")


async def off_loop_if_large(size: int, work: Callable[[], T]) -> T:
    """Runs `work` on a worker thread if `size` is large, so that it cannot stall other requests.
    Small work runs inline, which is faster than switching threads."""
    if size <= _MAX_INLINE_BYTES:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_large_request_executor, work)


async def wait_for_turn(size: int) -> None:
    """Waits, if `size` is large, until the large requests before it have been decoded."""
    await off_loop_if_large(size, lambda: None)


class InFlightBytes:
    """The memory budget for all requests in progress. A request that exceeds it is refused with a
    retryable error."""

    def __init__(self, limit: int = MAX_BYTES_IN_FLIGHT) -> None:
        self._free = limit

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that reserves bytes for one request. They are released on exit."""
        reserved = 0

        def reserve(size: int) -> None:
            nonlocal reserved
            if size > self._free:
                raise Overloaded("the daemon is overloaded: too many bytes are in flight")
            self._free -= size
            reserved += size

        try:
            yield reserve
        finally:
            self._free += reserved


def check_json_density(body: bytes) -> None:
    if is_too_dense(body):
        raise TooLarge(f"the JSON has {TOO_DENSE}: send less at once")


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_body(request: Request, reserve: Callable[[int], None]) -> bytes:
    """Returns the decompressed body, and calls `reserve` for the memory that it uses."""
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "deflate"):
        raise Unsupported(f"Content-Encoding {encoding[:40]!r} is not supported: use gzip or none")
    sent = await _receive(request, reserve)
    return sent if encoding == "identity" else await decompressed(sent, encoding, reserve)


async def decompressed(sent: bytes, encoding: str, reserve: Callable[[int], None]) -> bytes:
    body = await off_loop_if_large(len(sent) * 8, lambda: decompress(sent, encoding))
    reserve(max(0, len(body) - len(sent)))
    return body


async def _receive(request: Request, reserve: Callable[[int], None]) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                size += len(chunk)
                _check_size(size)
                reserve(len(chunk))
                chunks.append(chunk)
    except TimeoutError:
        raise Overloaded(f"the body did not arrive in {_UPLOAD_TIMEOUT_SECONDS} s") from None
    except ClientDisconnect:
        # Counted as retryable, because the exporter will send the batch again.
        raise Overloaded("the connection closed before the body had arrived") from None
    return b"".join(chunks)


def decompress(sent: bytes, encoding: str) -> bytes:
    try:
        if encoding == "gzip":
            with igzip.GzipFile(fileobj=io.BytesIO(sent)) as stream:  # type: ignore[no-untyped-call]
                # A read allocates all that it asks for, so it starts with the size in the trailer.
                likely = min(int.from_bytes(sent[-4:], "little"), MAX_REQUEST_BYTES)
                body: bytes = stream.read(likely + 1)
                if len(body) > likely:
                    body += stream.read(MAX_REQUEST_BYTES - likely)
            _check_size(len(body))
        else:
            inflater = isal_zlib.decompressobj()
            body = inflater.decompress(sent, MAX_REQUEST_BYTES + 1)
            _check_size(len(body))
            if not inflater.eof:
                raise EOFError("it ends early")
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise Malformed(f"the body is not valid {encoding}: {error}") from None
    return body


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise TooLarge(
            f"the request is over the limit of {MAX_REQUEST_BYTES // MIB} MiB after "
            "decompression: send smaller batches"
        )
