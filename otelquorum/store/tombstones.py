"""Queries on tombstones: what is remembered of runs that were purged or shed."""

import hashlib
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, delete, select

from otelquorum.store.rows import Tombstone
from otelquorum.store.schema import tombstones
from otelquorum.store.sql import is_any_of, upsert

_SELECT = select(tombstones).where(is_any_of(tombstones.c.digest, "digests"))
_ANY = select(tombstones.c.digest).limit(1)
_FEW_RUNS = 50  # for more, it pays to ask first whether there is any tombstone


def _digest(run_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(run_id.encode(), digest_size=8).digest(), signed=True)


class TombstoneTable:
    """Tombstones, keyed by a hash of the run id."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of(self, run_ids: Collection[str]) -> dict[str, Tombstone]:
        if len(run_ids) > _FEW_RUNS and self._connection.scalar(_ANY) is None:
            return {}
        names = {_digest(run_id): run_id for run_id in run_ids}
        found = self._connection.execute(_SELECT, {"digests": names})
        return {
            names[row.digest]: Tombstone(row.at, row.purged_until, row.is_shed) for row in found
        }

    def set(self, by_run_id: Mapping[str, Tombstone]) -> None:
        in_order = sorted((_digest(run_id), each) for run_id, each in by_run_id.items())
        upsert(self._connection, tombstones, [{"digest": d, **t._asdict()} for d, t in in_order])

    def forget(self, before: int, most: int) -> list[int]:
        """Deletes the oldest tombstones, and returns their `purged_until`."""
        old = select(tombstones.c.digest).where(tombstones.c.at < before).limit(most)
        among = tombstones.c.digest.in_(old.with_for_update(skip_locked=True))
        deletion = delete(tombstones).where(among).returning(tombstones.c.purged_until)
        return list(self._connection.scalars(deletion))
