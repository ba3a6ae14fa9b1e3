"""Queries on span pages: blocks of the spans of traces that have matched no rule so far."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, delete, func, select, update

from otelquorum.policy.core.span_block import SpanBlock
from otelquorum.store.locks import SPAN_PAGES_LOCK
from otelquorum.store.schema import span_pages
from otelquorum.store.sql import execute_many, is_any_of

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(SpanBlock).decode

_PAGES_PER_QUERY = 64
_c = span_pages.c
_LOCK = select(func.pg_advisory_xact_lock(SPAN_PAGES_LOCK))
_TRY_LOCK = select(func.pg_try_advisory_xact_lock(SPAN_PAGES_LOCK))
_LOCK_SHARED = select(func.pg_advisory_xact_lock_shared(SPAN_PAGES_LOCK))
_INSERT = span_pages.insert().inline()
_OLDEST = select(_c.id, _c.stored_at).order_by(_c.id).limit(bindparam("most"))
_HASHES = select(_c.id, _c.trace_hashes).where(_c.id > bindparam("after")).order_by(_c.id)
_READ = select(_c.id, _c.stored_at, _c.block).where(is_any_of(_c.id, "keys")).order_by(_c.id)
_UPDATE = update(span_pages).where(_c.id == bindparam("key"))
_DELETE = delete(span_pages).where(is_any_of(_c.id, "keys"))


class Page(NamedTuple):
    """One stored page."""

    id: int
    stored_at: int
    block: SpanBlock


class SpanPageTable:
    """The pages, in the order in which they were stored."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def lock(self, to_read: bool) -> None:
        """Replicas may add pages at the same time, but not while one reads them: it would miss
        those that are not committed yet."""
        if self._connection.dialect.name != "sqlite":
            self._connection.execute(_LOCK if to_read else _LOCK_SHARED)

    def try_lock_to_read(self) -> bool:
        is_shared = self._connection.dialect.name != "sqlite"
        return not is_shared or bool(self._connection.scalar(_TRY_LOCK))

    def add(self, pages: Iterable[tuple[bytes, SpanBlock]], now: int) -> None:
        rows = [{"stored_at": now, "trace_hashes": key, "block": _pack(b)} for key, b in pages]
        execute_many(self._connection, _INSERT, rows)

    def oldest(self, most: int) -> list[tuple[int, int]]:
        """Returns the ids of the oldest pages, and when each was stored."""
        return [(key, at) for key, at in self._connection.execute(_OLDEST, {"most": most})]

    def hashes_after(self, key: int) -> list[tuple[int, bytes]]:
        return [(key, each) for key, each in self._connection.execute(_HASHES, {"after": key})]

    def read(self, keys: Sequence[int]) -> Iterator[Page]:
        for first in range(0, len(keys), _PAGES_PER_QUERY):
            found = self._connection.execute(_READ, {"keys": keys[first:][:_PAGES_PER_QUERY]}).all()
            yield from (Page(key, stored_at, _unpack(packed)) for key, stored_at, packed in found)

    def replace(self, key: int, block: SpanBlock) -> None:
        self._connection.execute(_UPDATE, {"key": key, "block": _pack(block)})

    def delete(self, keys: Sequence[int]) -> None:
        self._connection.execute(_DELETE, {"keys": keys})
