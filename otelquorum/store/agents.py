"""Queries on the supervisor's agents: their sessions, transcripts and requests for permission."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, select, update

from otelquorum.store.task_schema import agent_sessions, permissions, supervisor_lease, transcripts

# The supervisor writes `prompt` to the agent, and `event` and `no_answer` to the person.
EntryKind = Literal["person", "prompt", "message", "thought", "tool", "plan", "event", "no_answer"]


class Entry(NamedTuple):
    """One line of a transcript: something that an agent, a person or the supervisor said."""

    id: int
    agent: str
    task: int | None
    at: int
    kind: EntryKind
    text: str


class Permission(NamedTuple):
    """An agent's request to use a tool, which waits for a person's answer."""

    id: int
    agent: str
    task: int | None
    at: int
    kind: str
    title: str
    detail: str


class Session(NamedTuple):
    """What is stored about an agent, so that its ACP session can be resumed after a restart."""

    id: str | None = None
    heard: int = 0  # the id of the last message from the person that the lead was sent
    is_answering: bool = False


class EntryFilter(NamedTuple):
    """Selects transcript entries. `with_all_events` adds the events of every agent."""

    agent: str | None = None
    task: int | None = None
    kind: EntryKind | None = None
    with_all_events: bool = False


class Agents:
    """The queries on sessions, transcripts, permission requests and the supervisor's lease."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def session(self, agent: str) -> Session:
        query = select(agent_sessions).where(agent_sessions.c.agent == agent)
        found = self._connection.execute(query).first()
        return Session(*found[1:]) if found else Session()

    def update_session(self, agent: str, **values: str | int) -> None:
        known = update(agent_sessions).where(agent_sessions.c.agent == agent)
        if not self._connection.execute(known.values(values)).rowcount:
            self._connection.execute(agent_sessions.insert().values(agent=agent, **values))

    def append(self, entries: Sequence[Entry]) -> None:
        """Inserts transcript entries. The database assigns their ids."""
        if rows := [dict(zip(Entry._fields[1:], entry[1:], strict=True)) for entry in entries]:
            self._connection.execute(transcripts.insert(), rows)

    def entries(self, matching: EntryFilter, after: int | None, limit: int) -> list[Entry]:
        """Returns the entries after the id `after`, or else the last ones, oldest first."""
        query = select(transcripts).where(_matching(matching)).limit(limit)
        if after is None:
            query = query.order_by(transcripts.c.id.desc())
        else:
            query = query.where(transcripts.c.id > after).order_by(transcripts.c.id)
        return sorted(Entry(*row) for row in self._connection.execute(query))

    def trim(self, agent: str, keep: int) -> None:
        of_agent = transcripts.c.agent == agent
        newest_first = select(transcripts.c.id).where(of_agent).order_by(transcripts.c.id.desc())
        cut = newest_first.offset(keep).limit(1).scalar_subquery()
        self._connection.execute(delete(transcripts).where(of_agent, transcripts.c.id <= cut))

    def purge(self, before: int) -> None:
        self._connection.execute(delete(transcripts).where(transcripts.c.at < before))

    def add_permission(self, request: Permission) -> int:
        new = permissions.insert().values(dict(zip(request._fields[1:], request[1:], strict=True)))
        key: int = self._connection.execute(new.returning(permissions.c.id)).scalar_one()
        return key

    def pending_permissions(self) -> list[Permission]:
        query = select(permissions).order_by(permissions.c.id)
        return [Permission(*row) for row in self._connection.execute(query)]

    def remove_permission(self, key: int) -> None:
        self._connection.execute(delete(permissions).where(permissions.c.id == key))

    def remove_permissions(self, agent: str | None = None) -> None:
        whose = [permissions.c.agent == agent] if agent else []
        self._connection.execute(delete(permissions).where(*whose))

    def renew_lease(self, holder: str, now: int, until: int) -> bool:
        """Takes or extends the lease. Returns False while another supervisor holds it."""
        held = self._connection.execute(select(supervisor_lease).with_for_update()).first()
        if held and held.holder != holder and held.until > now:
            return False
        write = update(supervisor_lease) if held else supervisor_lease.insert()
        self._connection.execute(write.values(id=1, holder=holder, until=until))
        return True


def _matching(matching: EntryFilter) -> ColumnElement[bool]:
    matches = transcripts.c.id.is_not(None)
    for name in ("agent", "task", "kind"):
        if (value := getattr(matching, name)) is not None:
            matches &= transcripts.c[name] == value
    return matches | (transcripts.c.kind == "event") if matching.with_all_events else matches
