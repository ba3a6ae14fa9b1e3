"""Admission control: drops facts that replay a purged run, or whose service is over its cap."""

from collections.abc import Collection

from otelquorum.common.errors import Gone, OverCap
from otelquorum.common.times import DAY
from otelquorum.quorum.facts import BadFact, Claim, Expansion, Fact, ModelUse, Receipt
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.runs.config import ServiceCaps
from otelquorum.runs.counters import rules
from otelquorum.runs.counters.buffer import CounterBuffer
from otelquorum.store.marks import NEWEST_EXPIRED_TOMBSTONE
from otelquorum.store.rows import CounterKey, RunRow, Tombstone
from otelquorum.store.transaction import Transaction

TOMBSTONE_TTL = 30 * DAY  # after a run is purged or shed
_ONLY_MODELS = frozenset([ModelUse])


class Admission:
    """Filters the incoming facts of one transaction. Create it after the runs are locked.

    With `from_api`, it raises an error for the caller instead of dropping facts.
    """

    def __init__(
        self,
        transaction: Transaction,
        counters: CounterBuffer,
        caps: ServiceCaps,
        now: int,
        from_api: bool = False,
    ) -> None:
        self._transaction, self._counters, self._caps, self._now = transaction, counters, caps, now
        self._from_api = from_api
        self._tombstones: dict[str, Tombstone] = {}
        self._shed: dict[str, Tombstone] = {}

    def read_tombstones(self, run_ids: Collection[str]) -> Collection[str]:
        """Loads the tombstones of these runs, and returns the ids that have one. Call it first."""
        self._tombstones = self._transaction.tombstones.of(run_ids)
        return self._tombstones.keys()

    def has_room(self, services: Collection[str], runs: int, facts: int) -> bool:
        """Whether each service would stay under its caps with that many more runs and facts."""
        total, caps = self._counters.total, self._caps
        return not services or all(
            total(rules.OPEN_RUNS, each) + runs < caps.open_runs
            and total(rules.OPEN_FACTS, each) + facts < caps.receipts
            for each in (*services, rules.OTHER)
        )

    def for_new(self, run_id: str, service: str, facts: list[Fact]) -> list[Fact]:
        """Returns the facts to keep for a run that is not stored yet."""
        facts = self._without_replays(run_id, service, facts)
        if facts and self._may_predate_tombstones(facts):
            self._drop_replays(service, len(facts))
            return []
        if _ONLY_MODELS.issuperset(map(type, facts)):  # these open no run
            return []
        cap = self._exceeded_cap(service)
        if cap and not any(isinstance(fact, Claim) for fact in facts):  # a claim closes the run
            self._drop(run_id, service, cap, facts)
            return []
        return facts + self._shed_facts(run_id, [])

    def for_stored(self, run: RunRow, stored: list[Fact], facts: list[Fact]) -> list[Fact]:
        """Returns the facts to keep for a stored run."""
        facts = self._without_replays(run.run_id, run.service, facts)
        if run.open_facts and self._is_over_receipt_cap(run.service):
            known = {fact.identity() for fact in stored}
            if excess := [
                f for f in facts if _counts_toward_receipt_cap(f) and f.identity() not in known
            ]:
                self._drop(run.run_id, run.service, "receipts", excess)
                facts = [fact for fact in facts if not _counts_toward_receipt_cap(fact)]
        return facts + self._shed_facts(run.run_id, stored)

    def _shed_facts(self, run_id: str, stored: list[Fact]) -> list[Fact]:
        """Returns a bad fact if earlier facts of the run were shed. One of them may have been a
        failure, so the run must never be complete."""
        tombstone = self._tombstones.get(run_id)
        if (
            not tombstone
            or not tombstone.is_shed
            or any(b.about == "shed" for b in RunFacts(stored).bad)
        ):
            return []
        problem = "its service was over a cap"
        return [BadFact(at=tombstone.at, received_at=self._now, about="shed", problem=problem)]

    def write(self) -> None:
        self._transaction.tombstones.set(self._shed)

    def _without_replays(self, run_id: str, service: str, facts: list[Fact]) -> list[Fact]:
        if (tombstone := self._tombstones.get(run_id)) is None:
            return facts
        kept = [fact for fact in facts if fact.at > tombstone.purged_until or not fact.dated]
        if len(kept) < len(facts):
            self._drop_replays(service, len(facts) - len(kept))
        return kept

    def _may_predate_tombstones(self, facts: list[Fact]) -> bool:
        """Whether the facts are old enough to be from a purged run whose tombstone has expired."""
        if facts[0].at > self._now - TOMBSTONE_TTL:
            return False
        return max(fact.at for fact in facts) <= self._transaction.marks.get(
            NEWEST_EXPIRED_TOMBSTONE
        )

    def _exceeded_cap(self, service: str) -> str | None:
        if self._counters.total(rules.OPEN_RUNS, service) >= self._caps.open_runs:
            return "open_runs"
        return "receipts" if self._is_over_receipt_cap(service) else None

    def _is_over_receipt_cap(self, service: str) -> bool:
        return self._counters.total(rules.OPEN_FACTS, service) >= self._caps.receipts

    def _drop_replays(self, service: str, count: int) -> None:
        if self._from_api:
            raise Gone("this fact is from a run that has passed its retention, and was purged")
        self._counters.add(CounterKey(rules.FACTS_DROPPED, service, "", "purged"), count)

    def _drop(self, run_id: str, service: str, cap: str, facts: list[Fact]) -> None:
        if self._from_api:
            limit = getattr(self._caps, cap)
            raise OverCap(f"{service!r} has reached the setting limits.{cap}, {limit:,}")
        self._counters.add(CounterKey(rules.FACTS_DROPPED, service, "", cap), len(facts))
        if not facts[0].derived:  # the policy derives all of a run's facts each time
            earlier = self._tombstones.get(run_id)
            tombstone = Tombstone(self._now, earlier.purged_until if earlier else 0, is_shed=True)
            self._tombstones[run_id] = self._shed[run_id] = tombstone


def _counts_toward_receipt_cap(fact: Fact) -> bool:
    return isinstance(fact, Receipt | Expansion) and not fact.derived
