"""Joins spans to their parents, in any order and however far apart, and says what each adds.

A span counts at once, on the best that is known. When a later span changes that, its count is taken
back and made again, so no edge waits for a parent that may never come.
"""

from collections.abc import Sequence
from itertools import islice
from operator import attrgetter

import msgspec

from otelquorum.graph import series
from otelquorum.graph.series import ANSWER, CALL, FAILED, GAP, LAG, OWN, SERVED, UNANSWERED

# A span's role.
PLAIN = 0
SERVER = 1
CLIENT = 2  # a call to another process; `node` is our guess at which, if it names one
PASSIVE = 3  # a call of `node`, which emits no spans
INNER = 4  # a call of `node`, an agent or tool in this process
CONSUMER = 5  # work on a message from the queue `node`, if it names one
LINK = 6  # one message of a consumer's, tied to its producer

_IN_PROCESS = frozenset((PLAIN, CLIENT, PASSIVE, INNER))
_WAITS = (series.POLL, series.RECEIVE)
_NAMED = frozenset((PASSIVE, INNER))

GENERATION = 20_000  # spans; two generations are kept whole
_GENERATIONS_OF_KEYS = 5  # and, to tell a repeat, twice as many as this of their keys
_KEY, _START = attrgetter("key"), attrgetter("start")
_AS_ENTRY = attrgetter("measure", "source", "node", "start", "end", "flags", "weight")
_DEEPEST = 500
_ADDRESSES_KEPT = 50_000


class Entry(msgspec.Struct, gc=False):
    """What a span adds to one series."""

    measure: str
    source: str
    node: str  # the target
    start: int
    end: int
    flags: int = 0
    weight: int = 1  # the messages that it stands for


class Seen(msgspec.Struct, gc=False):
    key: int
    parent_key: int  # 0 for a root
    service: str
    start: int
    end: int
    role: int = PLAIN
    node: str | None = None
    flags: int = 0
    weight: int = 1
    measure: str = CALL
    address: str | None = None
    parent: "Seen | None" = None
    answer: tuple[str, int, int] | None = None  # the callee's service, duration and flags
    is_answer: bool = False
    is_sender: bool = False  # of a request or message to another process
    source: str | None = None  # of the edge on which it is counted
    counted: tuple[Entry, ...] = ()
    own: Entry | None = None
    calls: "list[Seen] | None" = None  # what it waited on
    is_call: bool = False  # it is in such a list
    is_forgotten: bool = False
    dependents: "list[Seen] | None" = None  # counted before this span's parent arrived


class Joiner:
    def __init__(self, generation: int = GENERATION) -> None:
        self._generation = generation
        self._seen: dict[int, Seen] = {}
        self._seen_before: dict[int, Seen] = {}
        self._keys: set[int] = set()
        self._keys_before: set[int] = set()
        # Apart from the others, so that a flood of whole traces cannot push out a slow run's.
        self._waiting: dict[int, list[Seen]] = {}
        self._waiting_before: dict[int, list[Seen]] = {}
        self._waiters = 0
        # Likewise those that sent work which may be taken up much later. The oldest come first.
        self._senders: dict[int, Seen] = {}
        self._changed: list[Seen] = []
        # The service that answers at each address, or None if several do.
        self.addresses: dict[str, str | None] = {}
        self.learnt: dict[str, str | None] = {}
        self.abandoned = 0  # spans whose parent had not come when they were forgotten

    def __len__(self) -> int:
        return len(self._changed)

    def add(self, spans: Sequence[Seen]) -> None:
        """Whole-set operations, because a look-up in a large table is mostly a wait for memory."""
        new = dict(zip(map(_KEY, spans), spans, strict=True))
        for known in (self._keys, self._keys_before):
            for key in known.intersection(new):
                del new[key]
        self._keys.update(new)
        seen, before, waiting = self._seen, self._seen_before, self._waiting
        seen.update(new)

        for key in waiting.keys() & new.keys():
            self._waiters -= len(waiting[key])
            for child in waiting.pop(key):
                self._join(child, new[key])
        for key in self._waiting_before.keys() & new.keys():
            for child in self._waiting_before.pop(key):
                self._join(child, new[key])
        changed, senders, waiters = self._changed, self._senders, 0
        for span in new.values():
            if parent_key := span.parent_key:
                parent = new.get(parent_key) or seen.get(parent_key) or before.get(parent_key)
                if parent is None and (parent := senders.get(parent_key)) is None:
                    waiting.setdefault(parent_key, []).append(span)
                    waiters += 1
                elif span.role in _IN_PROCESS and span.service == parent.service:
                    span.parent = parent
                else:
                    self._join(span, parent)
            if span.role or not parent_key:
                changed.append(span)
        self._waiters += waiters

    def drain(self) -> tuple[list[Entry | Seen], list[Entry]]:
        """What to add, and what to take back. Most spans are calls of a node that they name, and
        stand as their own entries."""
        added: list[Entry | Seen] = []
        removed: list[Entry] = []
        holders: dict[int, Seen] = {}
        for span in self._changed:
            role, parent = span.role, span.parent
            is_inside = parent is not None and parent.service == span.service
            if role in _NAMED:
                is_entry = not is_inside and _is_entry(span)
                source = span.service if is_entry else self._source(span, holders)
                if source == span.node:
                    source = None
                if source != span.source:
                    if span.source:
                        removed.append(Entry(*_AS_ENTRY(span)))
                    span.source = source
                    if source:
                        added.append(span)
                if role == INNER and span.own is None:
                    holders[span.key] = span
                if not is_entry:
                    continue
            entries = self._entries(span, holders)
            if entries != span.counted:
                removed += span.counted
                added += entries
                span.counted = entries
        self._changed.clear()
        for holder in holders.values():
            if holder.own:
                removed.append(holder.own)
            holder.own = _own_time(holder)
            added.append(holder.own)
        self._forget()
        return added, removed

    def _join(self, child: Seen, parent: Seen) -> None:
        child.parent = parent
        if child.dependents:
            self._changed += child.dependents
            child.dependents = None
        if child.service == parent.service and child.role in _IN_PROCESS:
            return
        self._changed.append(child)
        is_message = child.role == LINK or (child.role == CONSUMER and child.node)
        if parent.role == CLIENT and parent.answer is None and not is_message:
            parent.answer = (child.service, child.end - child.start, child.flags)
            child.is_answer = True
            self._changed.append(parent)
            if parent.address:
                self._learn(parent.address, child.service)

    def _learn(self, address: str, service: str) -> None:
        known = self.addresses.get(address, "")
        if known not in (service, None) and len(self.addresses) < _ADDRESSES_KEPT:
            self.addresses[address] = self.learnt[address] = None if known else service

    def _entries(self, span: Seen, holders: dict[int, Seen]) -> tuple[Entry, ...]:
        if span.role == LINK:
            return self._message(span)
        entries: tuple[Entry, ...] = ()
        if is_entry := _is_entry(span):
            entries = self._arrival(span, holders)
            only_waits = span.role in (PASSIVE, CLIENT) or span.measure in _WAITS
            if span.own is None and not only_waits:
                holders[span.key] = span
        if span.role == CLIENT and (
            source := span.service if is_entry else self._source(span, holders)
        ):
            entries += self._request(span, source)
        return entries

    def _request(self, span: Seen, source: str) -> tuple[Entry, ...]:
        """A call to another process, as the caller saw it and, if it has answered, the callee."""
        start, end = span.start, span.end
        if span.answer is None:
            target = self.addresses.get(span.address or "") or span.node
            measure = CALL if target else UNANSWERED
            return (Entry(measure, source, target or "", start, end, span.flags),) * (
                source != target
            )
        target, served, its_flags = span.answer
        if source == target:
            return ()
        return (
            Entry(CALL, source, target, start, end, span.flags | its_flags & FAILED),
            Entry(ANSWER, source, target, start, start + served, its_flags),
            Entry(GAP, source, target, start, max(start, end - served)),
        )

    def _arrival(self, span: Seen, holders: dict[int, Seen]) -> tuple[Entry, ...]:
        """What a service's entry span adds, as work that came in."""
        start, end, flags, service = span.start, span.end, span.flags, span.service
        served: tuple[Entry, ...] = (Entry(SERVED, service, "", start, end, flags, 1),)
        if span.role == CONSUMER and span.node:
            edge = Entry(span.measure, span.node, service, start, end, flags, span.weight)
            is_work = span.measure != series.POLL
            return (*served * is_work, edge, *_lag(span, span.node))
        if span.parent is None or span.is_answer:
            return served
        source = self._sender(span, holders if span.role != CONSUMER else None)
        if source is None or source == service:
            return served
        return (*served, Entry(CALL, source, service, start, end, flags, 1), *_lag(span, source))

    def _message(self, link: Seen) -> tuple[Entry, ...]:
        if link.node or link.parent is None:  # its consumer's span counts it
            return _lag(link, link.node)
        source = self._sender(link, None)
        if source is None or source == link.service:
            return ()
        edge = Entry(CALL, source, link.service, link.start, link.end, link.flags, 1)
        return (edge, *_lag(link, source))

    def _sender(self, span: Seen, holders: dict[int, Seen] | None) -> str | None:
        """The node in another process from which the work came."""
        parent = span.parent
        assert parent is not None
        if parent.role == PASSIVE:
            return parent.node
        return self._source(span, holders)

    def _source(self, span: Seen, holders: dict[int, Seen] | None) -> str | None:
        """The agent, tool or service in which the span above runs. None: it counts nowhere,
        because it is only a part of the call above it."""
        at = span
        depth = 0
        while (depth := depth + 1) < _DEEPEST:
            above = at.parent
            if above is None:
                if at.dependents is None:
                    at.dependents = []
                at.dependents.append(span)
                break
            at = above
            if at.role == PASSIVE and at.service == span.service:
                if span.role == CLIENT and span.parent is at:
                    return at.node if span.answer else None
                if span.role == PASSIVE and series.kind_of(at.node or "") == series.kind_of(
                    span.node or ""
                ):
                    return None if span.measure == at.measure else at.service
            if at.role == INNER or _is_entry(at):
                waits = at.role != PASSIVE and at.role != CLIENT and not at.is_forgotten
                if waits and holders is not None and not span.is_call:
                    if at.calls is None:
                        at.calls = []
                    at.calls.append(span)
                    span.is_call, holders[at.key] = True, at
                return at.node if at.role == INNER else at.service
        return at.service

    def _forget(self) -> None:
        # The collector does not track these, so their references to each other are cut here.
        if len(self._seen) > self._generation:
            for span in self._seen_before.values():
                span.calls, span.is_forgotten = None, True
                if span.is_sender and span.answer is None:
                    self._senders[span.key] = span
                else:
                    span.parent = None
            self._seen_before, self._seen = self._seen, {}
            excess = max(0, len(self._senders) - 2 * self._generation)
            for key in list(islice(self._senders, excess)):
                self._senders.pop(key).parent = None
        if len(self._keys) > _GENERATIONS_OF_KEYS * self._generation:
            self._keys_before, self._keys = self._keys, set()
        if self._waiters > 2 * self._generation:
            for children in self._waiting_before.values():
                self.abandoned += len(children)
                for span in children:
                    span.dependents = None
            self._waiting_before, self._waiting, self._waiters = self._waiting, {}, 0


def _is_entry(span: Seen) -> bool:
    if span.role == SERVER or span.role == CONSUMER or not span.parent_key:
        return True
    return span.parent is not None and span.parent.service != span.service


def _lag(span: Seen, queue: str | None) -> tuple[Entry, ...]:
    producer = span.parent
    if not queue or producer is None or producer.role != PASSIVE or producer.node != queue:
        return ()
    return (
        Entry(LAG, queue, span.service, span.start, span.start + max(0, span.start - producer.end)),
    )


def _own_time(span: Seen) -> Entry:
    waited, reached, last = 0, span.start, span.end
    if span.calls:
        span.calls.sort(key=_START)
        for call in span.calls:
            start, end = call.start, call.end
            if end > reached and start < last:
                end = end if end < last else last
                waited += end - (start if start > reached else reached)
                reached = end
    node = span.node if span.role == INNER and span.node else span.service
    return Entry(OWN, node, "", span.start, last - waited)
