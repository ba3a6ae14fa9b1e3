"""The stages through which every change to a run passes, within one transaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from otelquorum.common.times import LATEST
from otelquorum.quorum.acknowledgement import relapse
from otelquorum.quorum.facts import Fact
from otelquorum.quorum.states import BAD_STATES
from otelquorum.quorum.verdict import Verdict, judge
from otelquorum.runs.admission import Admission
from otelquorum.runs.config import RunConfig
from otelquorum.runs.counters.cardinality import SeriesLimiter
from otelquorum.runs.counters.recorder import CounterRecorder
from otelquorum.runs.delivery.expectations import DeliveryExpectations
from otelquorum.runs.delivery.sources import SourceLearner
from otelquorum.runs.merge import unseen_facts, without_new_doubts, without_retracted
from otelquorum.runs.notifications import destinations_of, notification_for, state_to_notify
from otelquorum.runs.pending_writes import PendingWrites
from otelquorum.runs.settlement import Settlement, next_settlement
from otelquorum.store.codec import encode
from otelquorum.store.rows import RunRow, Transition
from otelquorum.store.transaction import Transaction

_GROUP_SIZE = 64


@dataclass(slots=True)
class RunUpdate:
    """One run on its way through the stages."""

    run_id: str
    key: int
    service: str  # the service whose caps apply
    before: RunRow | None  # None: it is new
    facts: list[Fact] | None  # the stored facts; None if not read, as the verdict is unchanged
    incoming: list[Fact] = field(default_factory=list)
    # Set if `incoming` is all that the policy now derives: since when each trace's spans are kept.
    spans_kept_since: Mapping[str, int] | None = None
    is_due: bool = False  # time alone may have changed it
    # The stages set these.
    verdict: Verdict = field(init=False)
    row: RunRow = field(init=False)


@dataclass(frozen=True)
class Caches:
    """What a daemon caches between transactions, to avoid queries."""

    series: SeriesLimiter
    sources: SourceLearner

    def clear(self) -> None:
        self.series.forget()
        self.sources.forget()


class RunPipeline:
    """Applies updates to runs in one transaction.

    Create it after the runs are locked, so that `now` is later than their last change.
    """

    def __init__(
        self, transaction: Transaction, config: RunConfig, caches: Caches, now: int, from_api: bool
    ) -> None:
        self._transaction, self._config, self._caches, self.now = transaction, config, caches, now
        self.counters = CounterRecorder(transaction, caches.series, now)
        self.admission = Admission(transaction, self.counters.buffer, config.caps, now, from_api)
        self.delivery = DeliveryExpectations(transaction, config.settling, now)
        self._writes = PendingWrites()

    def apply(self, updates: list[RunUpdate]) -> None:
        """Passes each update through the stages, then writes them all. A stage that returns False
        ends that run's update."""
        stages: list[Callable[[RunUpdate], bool]] = [
            self._admit,
            self._merge,
            self._judge,
            self._end_acknowledgements,
            self._settle,
            self._learn,
            self._notify,
            self._count,
            self._queue_write,
        ]
        for group in self._groups(updates):
            for stage in stages:
                group = list(filter(stage, group))
        self.admission.write()
        self._writes.write(self._transaction, self.now)
        self.counters.write()

    def withdraw(self, run: RunRow) -> None:
        """Deletes a run that later spans show was never a run of its own."""
        self._writes.withdrawn.append(run.id)
        self.counters.buffer.move(run, -1)

    def _groups(self, updates: list[RunUpdate]) -> Iterator[list[RunUpdate]]:
        """Yields the updates that pass each stage together, which keeps its code in the CPU's
        caches. Near a cap each goes alone, as its admission depends on those before it."""
        for first in range(0, len(updates), _GROUP_SIZE):
            group = updates[first : first + _GROUP_SIZE]
            services = {each.service for each in group if each.incoming}
            facts = sum([len(each.incoming) + len(each.facts or ()) for each in group])
            if len(group) == 1 or self.admission.has_room(services, len(group), facts):
                yield group
            else:
                yield from ([each] for each in group)

    def _admit(self, update: RunUpdate) -> bool:
        """Drops replays of purged runs, and the facts of a service that is over its cap."""
        if update.facts is None:
            return True
        if update.before:
            update.incoming = self.admission.for_stored(
                update.before, update.facts, update.incoming
            )
            return True
        if update.incoming:
            update.service = self.counters.service_label(update.service)
            update.incoming = self.admission.for_new(update.run_id, update.service, update.incoming)
        return bool(update.incoming)

    def _merge(self, update: RunUpdate) -> bool:
        """Adds the facts that are new, and retracts those that the policy no longer derives."""
        if update.facts is None:
            return True
        before, has_retracted = update.before, False
        if before and update.spans_kept_since is not None:
            update.incoming = without_new_doubts(before, update.facts, update.incoming)
            kept = without_retracted(before, update.facts, update.incoming, update.spans_kept_since)
            if not kept and not update.incoming:  # its spans were a part of another run
                self.withdraw(before)
                return False
            if has_retracted := len(kept) < len(update.facts):
                self._writes.rewritten.append(update.key)
                update.facts, update.incoming = [], kept + update.incoming
        return self._add_facts(update, update.incoming) or has_retracted or update.is_due

    def _judge(self, update: RunUpdate) -> bool:
        if update.facts is not None:
            update.verdict = judge(update.facts, self.now, self._config.tolerances)
        elif update.before:
            update.verdict = update.before.verdict
        return True

    def _end_acknowledgements(self, update: RunUpdate) -> bool:
        """A run that goes bad again after it healed needs a person again."""
        before = update.before
        was_good = before is not None and before.verdict.state not in BAD_STATES
        is_relapse = was_good and update.verdict.state in BAD_STATES
        if is_relapse and self._add_facts(update, relapse(update.facts or [], self.now)):
            self._judge(update)
        return True

    def _settle(self, update: RunUpdate) -> bool:
        """Decides whether the verdict has settled, and builds the run's new row."""
        before, settlement = update.before, self._settlement(update)
        if before and update.facts is None:
            update.row = replace(
                before,
                settled=settlement.settled,
                settling_since=settlement.since,
                due_at=settlement.due_at,
            )
            return True
        if settlement.settled and not (before and before.has_ever_settled):
            losses = self.delivery.losses(update.verdict, before.created_at if before else self.now)
            if self._add_facts(update, losses):
                self._judge(update)
                settlement = self._settlement(update)
        update.row = _new_row(update, settlement, self.now)
        return True

    def _learn(self, update: RunUpdate) -> bool:
        """Chooses the run's metric series, and notes which services its branches came from."""
        row = update.row
        if update.facts is not None and row.verdict.workflow is not None:
            self.counters.assign_series(row, update.before, update.facts)
            if row.settling_since is not None and not row.is_overflow:
                learner = self._caches.sources
                self._writes.sources += learner.learn(
                    row.verdict, update.facts, self._transaction, self.now
                )
        return True

    def _notify(self, update: RunUpdate) -> bool:
        row = update.row
        if row.settled and self._config.routes and (message := notification_for(row)):
            text, destinations = encode(message), destinations_of(message, self._config.routes)
            self._writes.notifications += [(name, row.run_id, text) for name in destinations]
            row.notified_state = state_to_notify(row)
        return True

    def _count(self, update: RunUpdate) -> bool:
        self.counters.count(update.row, update.before)
        return True

    def _queue_write(self, update: RunUpdate) -> bool:
        row, before, verdict = update.row, update.before, update.verdict
        if (
            not before
            or before.verdict.reason != verdict.reason
            or before.verdict.state != verdict.state
        ):
            change = Transition(self.now, verdict.state, verdict.reason, verdict.explanation)
            self._writes.history.append((row.id, row.changes, change))
            row.changes += 1
        if before:
            self._writes.updated.append((before, row))
        else:
            self._writes.opened.append(row)
        return True

    def _add_facts(self, update: RunUpdate, facts: Sequence[Fact]) -> bool:
        stored = update.facts or []
        if new := unseen_facts(stored, facts):
            self._writes.facts.append((update.key, len(stored), new))
            update.facts = stored + new
        return bool(new)

    def _settlement(self, update: RunUpdate) -> Settlement:
        before, config = update.before, self._config.settling
        found = next_settlement(update.verdict, before, self.now, self.delivery, config)
        if found.settled and before and not update.is_due and self._awaits_inbox(before):
            return Settlement(False, before.settling_since, before.due_at)  # left to the sweeper
        return found

    def _awaits_inbox(self, run: RunRow) -> bool:
        """Whether the run is due to settle, but an inbox row that came before then is unjudged."""
        if run.settled or run.settling_since is None or run.due_at is None:
            return False
        return (self._oldest_in_inbox or LATEST) < run.due_at <= self.now

    @cached_property
    def _oldest_in_inbox(self) -> int | None:
        return self._transaction.next_due().inbox


def _new_row(update: RunUpdate, settlement: Settlement, now: int) -> RunRow:
    verdict, before = update.verdict, update.before
    created_at = before.created_at if before else now
    # A run with no manifest has no deadline, so it would count against the caps for ever.
    is_open = settlement.since is None and verdict.deadline is not None
    return RunRow(
        id=update.key,
        run_id=update.run_id,
        created_at=(verdict.replayed and verdict.frozen_at) or created_at,
        verdict=verdict,
        settled=settlement.settled,
        settling_since=settlement.since,
        due_at=settlement.due_at,
        changes=before.changes if before else 0,
        counted=before.counted if before else frozenset(),
        service=update.service,
        open_facts=len(update.facts or ()) if is_open else 0,
        is_overflow=False,
        kept_from=max(now, verdict.deadline or 0),
        notified_state=before.notified_state if before else None,
        backdated=verdict.replayed or bool(before and before.backdated),
    )
