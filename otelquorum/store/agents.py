"""Queries on the supervisor's agents: their sessions, transcripts and requests for permission."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, select, update

from otelquorum.store.task_schema import agent_sessions, permissions, supervisor_lease, transcripts

# The supervisor writes `prompt` to the agent, and `event` and `no_answer` to the person.
EntryKind = Literal["person", "prompt", "message", "thought", "tool", "plan", "event", "no_answer"]
STREAMED = ("message", "thought")  # these are stored in chunks, as they arrive

_ROWS_PER_READ = 1000
_MAX_PAGE_ROWS = 20_000
_MAX_PAGE_CHARACTERS = 4_000_000


class Entry(NamedTuple):
    """One line of a transcript: something that an agent, a person or the supervisor said."""

    id: int
    agent: str
    task: int | None
    at: int
    kind: EntryKind
    text: str
    idempotency_key: str | None = None  # from the request that sent a person's message

    def continues(self, earlier: "Entry") -> bool:
        """Whether this is the next chunk of a message, given its agent's previous entry."""
        return self.kind in STREAMED and (self.kind, self.task) == (earlier.kind, earlier.task)


class Permission(NamedTuple):
    """An agent's request to use a tool, which waits for a person's answer."""

    id: int
    agent: str
    task: int | None
    at: int
    kind: str
    title: str
    detail: str  # the call's input as JSON
    input: str = ""  # the same as text, with its line breaks
    paths: str = ""  # one on each line
    diff: str = ""
    allows_always: bool = False  # the agent offers no way to allow only this call
    denies_always: bool = False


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

    def entries_after(self, matching: EntryFilter, after: int, limit: int) -> list[Entry]:
        """Returns the entries after the id `after`, oldest first, with chunks as they came."""
        query = select(transcripts).where(_matching(matching), transcripts.c.id > after)
        found = self._connection.execute(query.order_by(transcripts.c.id).limit(limit))
        return [Entry(*row) for row in found]

    def messages_before(
        self, matching: EntryFilter, before: int | None, limit: int
    ) -> tuple[list[Entry], int | None]:
        """Returns the last whole messages below the id `before`, oldest first, and the `before` of
        the page that precedes them. A message has the id of its last chunk."""
        messages: list[list[Entry]] = []  # each with its newest chunk first
        latest: dict[str, list[Entry]] = {}
        size, earlier = 0, None
        for rows, entry in enumerate(self._newest_first(matching, before)):
            chunks = latest.get(entry.agent)
            is_new = not (chunks and chunks[-1].continues(entry))
            is_full = rows >= _MAX_PAGE_ROWS or size >= _MAX_PAGE_CHARACTERS
            if is_full or (is_new and len(messages) == limit):
                earlier = entry.id + 1
                break
            if is_new:
                latest[entry.agent] = []
                messages.append(latest[entry.agent])
            latest[entry.agent].append(entry)
            size += len(entry.text)
        return [_joined(chunks[::-1]) for chunks in reversed(messages)], earlier

    def _newest_first(self, matching: EntryFilter, before: int | None) -> Iterator[Entry]:
        query = select(transcripts).where(_matching(matching)).order_by(transcripts.c.id.desc())
        while True:
            page = query if before is None else query.where(transcripts.c.id < before)
            found = [Entry(*row) for row in self._connection.execute(page.limit(_ROWS_PER_READ))]
            yield from found
            if len(found) < _ROWS_PER_READ:
                return
            before = found[-1].id

    def add_message(self, message: Entry) -> Entry:
        """Inserts a person's message, or returns the stored one that has its idempotency key."""
        if key := message.idempotency_key:
            same = transcripts.c.kind == message.kind, transcripts.c.idempotency_key == key
            if found := self._connection.execute(select(transcripts).where(*same)).first():
                return Entry(*found)
        new = transcripts.insert().values(dict(zip(Entry._fields[1:], message[1:], strict=True)))
        return Entry._make(self._connection.execute(new.returning(transcripts)).one())

    def compact(self, agent: str, skip: int, count: int, max_length: int) -> None:
        """Joins the chunks among `count` of an agent's entries, so that a long stream does not use
        up the entries that are kept. It leaves the newest `skip`, which clients still poll."""
        query = select(transcripts).where(transcripts.c.agent == agent)
        query = query.order_by(transcripts.c.id.desc()).offset(skip).limit(count)
        groups: list[list[Entry]] = []
        length = 0
        for entry in sorted(Entry(*row) for row in self._connection.execute(query)):
            length += len(entry.text)
            if not (groups and entry.continues(groups[-1][-1]) and length <= max_length):
                groups.append([])
                length = len(entry.text)
            groups[-1].append(entry)
        for chunks in groups:
            if merged := [chunk.id for chunk in chunks[:-1]]:
                whole = _joined(chunks)
                last = update(transcripts).where(transcripts.c.id == whole.id)
                self._connection.execute(last.values(at=whole.at, text=whole.text))
                self._connection.execute(delete(transcripts).where(transcripts.c.id.in_(merged)))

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


def _joined(chunks: Sequence[Entry]) -> Entry:
    return chunks[0]._replace(id=chunks[-1].id, text="".join(chunk.text for chunk in chunks))
