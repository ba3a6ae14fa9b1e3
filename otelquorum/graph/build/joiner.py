"""Joins spans to their parents, in any order and however far apart, thousands at a time.

A span is counted on arrival. If a later span changes what is known about it, its sample is
retracted and added again, so no edge waits for a parent that may never come.
"""

from collections.abc import Iterator

import numpy as np

from otelquorum.common.arrays import sorted_unique
from otelquorum.graph.build import ancestry, checkpoint
from otelquorum.graph.build.matching import matches
from otelquorum.graph.build.samples import names_its_queue, samples_of
from otelquorum.graph.build.span_batch import CLIENT, SpanBatch
from otelquorum.graph.build.span_buffer import Admit, Column, SpanBuffer
from otelquorum.graph.series.measures import name_of
from otelquorum.graph.series.sparse import Ints, Samples
from otelquorum.runs.counters.rules import OTHER

GENERATION = 25_000  # spans
# How many generations are kept. The quotas are separate, so that a flood of complete traces cannot
# push out a slow run's spans.
_RECENT = 5  # any span: a Collector has ten requests of 8,192 in flight, in any order
_WAITING = 4  # spans that wait for a parent
_SENDERS = 2  # spans that sent work which may be taken up much later
_KEYS = 4  # only the keys of dropped spans, to recognise duplicates
_BETWEEN_FORGETTING = 3
MAX_ADDRESSES = 50_000
_CHECKPOINT_SHARE = 0.2  # of what is kept, so that a stop stays quick


class Joiner:
    """Keeps a bounded buffer of recent spans, and turns each new batch into samples."""

    def __init__(self, generation: int = GENERATION) -> None:
        self._generation = generation
        self.buffer = SpanBuffer(
            1 + (_RECENT + _WAITING + _SENDERS + _BETWEEN_FORGETTING) * generation
        )
        self._full_at = 1 + _BETWEEN_FORGETTING * generation
        self._forgotten = np.zeros(0, np.uint64)
        self._most_nodes = generation
        # The service that answers at each address, or None if several do. The one that has been
        # silent for longest is first.
        self.addresses: dict[str, str | None] = {}
        self.new_addresses: dict[str, str | None] = {}
        self.abandoned = 0  # spans whose parent had not come when they were forgotten

    def join(self, spans: SpanBatch, admit: Admit) -> Iterator[Samples]:
        """Yield the samples that the spans add. A retraction has a negative weight."""
        if len(self.buffer.nodes) > self._most_nodes:
            self.buffer.forget_unused_nodes()
            self._most_nodes = len(self.buffer.nodes) + self._generation
        columns = self.buffer.columns_of(spans, admit)
        usable = np.flatnonzero(columns["end"])
        for first in range(0, len(usable), self._generation):
            part = usable[first : first + self._generation]
            if self.buffer.size + len(part) > self._full_at:
                self._forget(self._generation)
            new = self.buffer.append(columns, part[self._unknown(columns["key"][part])])
            if len(new):
                yield self._join_rows(new)

    def dump_checkpoint(self) -> bytes:
        self._forget(max(1, int(self._generation * _CHECKPOINT_SHARE)))
        self.buffer.forget_unused_nodes()
        return checkpoint.dump(self.buffer)

    def load_checkpoint(self, packed: bytes) -> None:
        """Restore the last daemon's buffer. Call it before any span is joined."""
        checkpoint.load(packed, self.buffer)
        self._full_at = self.buffer.size + _BETWEEN_FORGETTING * self._generation

    def _unknown(self, keys: Column) -> Ints:
        """Return the positions of the keys that are not duplicates."""
        rows, firsts = matches(keys, keys)
        is_new = rows == firsts
        for known in (self.buffer.key[: self.buffer.size], self._forgotten):
            is_new[matches(known, keys)[1]] = False
        return np.flatnonzero(is_new)

    def _join_rows(self, new: Ints) -> Samples:
        t, retracted = self.buffer, list[Samples]()
        is_changed = t.marked(new)

        def change(rows: Ints) -> Ints:
            """Retract the rows' samples. Call it before changing them."""
            if len(counted := sorted_unique(rows[~is_changed[rows]])):
                is_changed[counted] = True
                retracted.extend(e._replace(weight=-e.weight) for e in samples_of(t, counted))
            return rows

        children = self._find_parents(new)
        adopted = children[children < new[0]]
        stuck = np.flatnonzero(t.marked(adopted).take(t.stuck_at[: t.size]))
        stuck = stuck[t.stuck_at[stuck] != stuck]
        answers = self._first_answers(children)
        change(np.concatenate([adopted, stuck, t.parent[answers]]))

        placed = np.concatenate([adopted, new])
        self._answer(answers)
        ancestry.attribute(t, placed)
        ancestry.find_caller(t, stuck, t.stuck_at[stuck])
        waiters = t.marked(t.awaited_by[np.concatenate([placed, stuck])])
        waiters[ancestry.with_own_time(t, placed)] = True
        ancestry.compute_own_time(t, change(np.flatnonzero(waiters[1:]) + 1))

        changed = np.flatnonzero(is_changed)
        self._guess_peers(changed[(t.role[changed] == CLIENT) & ~t.is_answered[changed]])
        parts = zip(*retracted, *samples_of(t, changed), strict=True)
        return Samples(*map(np.concatenate, parts))

    def _find_parents(self, new: Ints) -> Ints:
        """Link spans to their parents, and return those, new or old, that were just linked."""
        t, first = self.buffer, int(new[0])
        t.waits[new] = t.parent_key[new] != 0
        waiting = np.flatnonzero(t.waits[: t.size])
        found, places = matches(t.parent_key[waiting], t.key[first : t.size])
        t.parent[waiting[found]] = first + places

        orphans = new[t.waits[new] & (t.parent[new] == 0)]
        wanted = t.parent_key[orphans]
        rows, places = matches(t.key[:first], wanted)
        parents = np.zeros(len(wanted), np.int32)
        parents[places] = rows
        t.parent[orphans] = parents[matches(wanted, wanted)[1]]

        children = waiting[t.parent[waiting] > 0]
        t.waits[children] = False
        return children

    def _first_answers(self, children: Ints) -> Ints:
        """Return the entry spans that are the first to answer their parent client span."""
        t = self.buffer
        at = children[t.role[t.parent[children]] == CLIENT]
        is_work = ancestry.are_entries(t, at) & ~names_its_queue(t, at)
        at = at[is_work & ~t.is_answered[t.parent[at]]]
        firsts: Ints = at[np.unique(t.parent[at], return_index=True)[1]]
        return firsts

    def _answer(self, answers: Ints) -> None:
        t, clients = self.buffer, self.buffer.parent[answers]
        t.is_answer[answers] = t.is_answered[clients] = True
        t.peer[clients], t.answer_flags[clients] = t.service[answers], t.flags[answers]
        t.answer_took[clients] = t.end[answers] - t.start[answers]
        for key, node in set(
            zip(t.address[clients].tolist(), t.peer[clients].tolist(), strict=True)
        ):
            address, service = t.addresses.get(key), t.nodes.in_order[node]
            if address and name_of(service) != OTHER:
                self._learn(address, service)

    def _learn(self, address: str, service: str) -> None:
        addresses, new_addresses = self.addresses, self.new_addresses
        known = addresses.pop(address, "")
        addresses[address] = service if known in ("", service) else None
        if addresses[address] != known:
            new_addresses[address] = addresses[address]
        if len(addresses) > MAX_ADDRESSES:
            for stale in list(addresses)[: len(addresses) - MAX_ADDRESSES * 9 // 10]:
                addresses.pop(stale, None)
                new_addresses.pop(stale, None)

    def _guess_peers(self, clients: Ints) -> None:
        """Attribute unanswered calls to the service that is known at their address."""
        t = self.buffer
        keys, which = np.unique(t.address[clients], return_inverse=True)
        services = (self.addresses.get(t.addresses.get(key, "")) for key in keys.tolist())
        peers = np.array([t.nodes[service or ""] for service in services], np.int32)[which]
        t.peer[clients] = np.where(peers > 0, peers, t.node[clients])

    def _forget(self, generation: int) -> None:
        """Make room in the buffer by dropping its oldest spans."""
        t, size = self.buffer, self.buffer.size
        is_kept = t.marked(np.zeros(1, np.int64))
        is_kept[-_RECENT * generation :] = True
        for is_wanted, generations in (
            (t.waits[:size] | (t.stuck_at[:size] > 0), _WAITING),
            (t.is_sender[:size] & ~t.is_answered[:size], _SENDERS),
        ):
            is_kept[np.flatnonzero(is_wanted)[-generations * generation :]] = True
        dropped = np.flatnonzero(~is_kept)
        self.abandoned += int(t.waits[dropped].sum())
        t.lost_calls[t.awaited_by[dropped]] = True
        self._forgotten = np.concatenate([self._forgotten, t.key[dropped]])[-_KEYS * generation :]
        t.keep(np.flatnonzero(is_kept))
        self._full_at = t.size + _BETWEEN_FORGETTING * generation
