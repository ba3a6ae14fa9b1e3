"""Marks: named timestamps shared by all replicas, such as that of the last span or restart."""

from collections.abc import Mapping

from sqlalchemy import ColumnElement, Connection, Executable, literal_column, select

from otelquorum.common.times import MINUTE
from otelquorum.store.schema import marks
from otelquorum.store.sql import Insert, is_any_of, upsert

# The values are the stored names.
LAST_DISRUPTION = "disturbed"  # a restart, a database outage or a retryable refusal
LAST_SPAN = "heard"
LAST_SPAN_WITHOUT_POLICY = "blind"
LAST_MATCH = "matched "  # followed by a match rule's id
LAST_RESTORE = "restored"  # a daemon first opened a restored backup
NEWEST_EXPIRED_TOMBSTONE = "forgotten"  # of the purged runs whose tombstones are gone

_NAMED = select(marks).where(is_any_of(marks.c.name, "names"))


def replaces(new: ColumnElement[int], old: ColumnElement[int]) -> ColumnElement[bool]:
    """Whether a time replaces the stored one. Replicas may commit out of order, so the later one
    stays, unless it is so far ahead that a wrong clock must have set it."""
    return (new > old) | (old - new > literal_column(str(MINUTE)))


def _keep_later_time(insert: Insert) -> Executable:
    return insert.on_conflict_do_update(
        index_elements=[marks.c.name],
        set_={"at": insert.excluded.at},
        where=replaces(insert.excluded.at, marks.c.at),
    )


class MarkTable:
    """Reads and advances marks."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, name: str) -> int:
        """Returns 0 for a mark that was never set."""
        return self.named(name).get(name, 0)

    def named(self, *names: str) -> dict[str, int]:
        return {row.name: row.at for row in self._connection.execute(_NAMED, {"names": names})}

    def all(self) -> dict[str, int]:
        return {row.name: row.at for row in self._connection.execute(select(marks))}

    def set(self, times: Mapping[str, int]) -> None:
        rows = [{"name": name, "at": at} for name, at in sorted(times.items())]
        upsert(self._connection, marks, rows, _keep_later_time)
