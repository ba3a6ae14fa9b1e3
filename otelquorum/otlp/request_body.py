"""What both listeners do to a request before it is read: bound its size, and inflate it."""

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
_LONGEST_UPLOAD_SECONDS = 60
_LARGEST_INLINE = MIB

# One thread, so that only one large request at a time takes the memory to be inflated or parsed.
_large_work = ThreadPoolExecutor(1, thread_name_prefix="large-request")


async def off_loop_if_large(size: int, work: Callable[[], T]) -> T:
    """Small work is quicker than a change of thread; large work would stall other requests."""
    if size <= _LARGEST_INLINE:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_large_work, work)


class InFlightBytes:
    """The bytes of all requests in hand. Past it, a request is refused and its sender retries."""

    def __init__(self, limit: int = MAX_BYTES_IN_FLIGHT) -> None:
        self._free = limit

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that takes more bytes. All are given back on leaving."""
        taken = 0

        def take(size: int) -> None:
            nonlocal taken
            if size > self._free:
                raise Overloaded("the daemon is overloaded: too many bytes are in flight")
            self._free -= size
            taken += size

        try:
            yield take
        finally:
            self._free += taken


def check_containers(body: bytes) -> None:
    if is_too_dense(body):
        raise TooLarge(f"the JSON has {TOO_DENSE}: send less at once")


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_body(request: Request, take: Callable[[int], None]) -> bytes:
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "deflate"):
        raise Unsupported(f"Content-Encoding {encoding[:40]!r} is not supported: use gzip or none")
    sent = await _receive(request, take)
    if encoding == "identity":
        return sent
    body = await off_loop_if_large(len(sent) * 8, lambda: _inflate(sent, encoding))
    take(max(0, len(body) - len(sent)))
    return body


async def _receive(request: Request, take: Callable[[int], None]) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_LONGEST_UPLOAD_SECONDS):
            async for chunk in request.stream():
                size += len(chunk)
                _check_size(size)
                take(len(chunk))
                chunks.append(chunk)
    except TimeoutError:
        raise Overloaded(f"the body did not arrive in {_LONGEST_UPLOAD_SECONDS} s") from None
    except ClientDisconnect:
        # Its sender retries, as after any refusal of this kind.
        raise Overloaded("the connection closed before the body had arrived") from None
    return b"".join(chunks)


def _inflate(sent: bytes, encoding: str) -> bytes:
    try:
        if encoding == "gzip":
            with igzip.GzipFile(fileobj=io.BytesIO(sent)) as stream:  # type: ignore[no-untyped-call]
                body: bytes = stream.read(MAX_REQUEST_BYTES + 1)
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
