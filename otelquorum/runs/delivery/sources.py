"""Learns which services each branch's receipts come from, how late, and whether sampled."""

from collections.abc import Iterable, Iterator

from otelquorum.common.times import DAY, HOUR, MINUTE, SECOND
from otelquorum.quorum.facts import DataLoss, Fact, Origin, Receipt
from otelquorum.quorum.verdict import Verdict
from otelquorum.runs.delivery.sampling import RatioEstimate, fraction_of
from otelquorum.store.rows import BranchSource
from otelquorum.store.transaction import Transaction

PARENT = ""  # in place of a branch's id
BY_TRACE_STATE = 0.0  # in place of a ratio
_REFRESH_INTERVAL = HOUR
# A longer delay is more likely one outage, so it holds later verdicts only briefly.
_MAX_USUAL_DELAY = MINUTE
_LONG_DELAY_MEMORY = 10 * MINUTE
_MAX_PER_WORKFLOW = 1000
_MAX_CACHED = 100_000

_Key = tuple[str, str, Origin]  # a workflow, its branch, and a sender


class SourceLearner:
    """Records the services that send each branch. It caches them, so a usual run costs no write."""

    def __init__(self) -> None:
        self._stored: dict[_Key, BranchSource] = {}
        self._estimates: dict[_Key, RatioEstimate] = {}
        self._sampled_since: dict[_Key, int] = {}  # of parents
        self._counts: dict[str, int] = {}

    def learn(
        self, verdict: Verdict, facts: list[Fact], transaction: Transaction, now: int
    ) -> list[BranchSource]:
        """Returns the source rows that this run adds or changes."""
        workflow = verdict.workflow or ""
        if workflow not in self._counts:
            self._load(workflow, transaction)
        delays = _delays(verdict, facts, now)
        sampled_by_state = _sampled_by_state(facts) if verdict.sampled else ()
        fraction = fraction_of(verdict.trace_ids[0]) if len(verdict.trace_ids) == 1 else None
        changed: list[BranchSource] = []
        for key, delay in delays.items():
            known = self._stored.get(key)
            if known is None and self._counts[workflow] >= _MAX_PER_WORKFLOW:
                continue
            if (estimate := self._estimates.get(key)) is None:
                estimate = self._estimates[key] = RatioEstimate((known and known.ratio) or None)
            if fraction is not None:
                estimate.add(fraction)
            _, branch, origin = key
            ratio = BY_TRACE_STATE if branch in sampled_by_state else estimate.ratio
            is_fresh = known and abs(now - known.seen_at) <= _REFRESH_INTERVAL
            if known and is_fresh and known.ratio == ratio and not delay:
                continue
            if branch == PARENT and known and ratio and not known.ratio:
                self._sampled_since[key] = now
            elif branch == PARENT and known and known.ratio and not ratio:
                # A brief estimate may be an effect of the order in which one backlog was read.
                is_brief = now - self._sampled_since.pop(key, known.seen_at) < MINUTE
                changed += () if is_brief else self._end_sampling(workflow, known.ratio)
            row = known or BranchSource(workflow, branch, origin, now, now, ratio)
            if delay and _is_new_delay(delay, row, now):
                row = row._replace(delay=delay, delayed_at=now)
            if row is not known or row.ratio != ratio or not is_fresh:
                self._counts[workflow] += known is None
                self._stored[key] = row._replace(seen_at=now, ratio=ratio)
                changed.append(self._stored[key])
        return changed

    def forget(self) -> None:
        """Clears the cache. After a rollback, it may hold rows that were never stored."""
        self._stored.clear()
        self._counts.clear()

    def _end_sampling(self, workflow: str, parent_ratio: float) -> Iterator[BranchSource]:
        """Clears the ratios that branches had from their parent's sampler, which is now off. A
        branch that has stopped running would never show that itself."""
        # The parent's estimated ratio rises for a few traces before it is cleared, so a branch's
        # ratio counts as the same if it is at least a fifth of it.
        for key, row in self._stored.items():
            if key[0] == workflow and row.branch and row.ratio and 5 * row.ratio >= parent_ratio:
                self._estimates.pop(key, None)
                self._stored[key] = row._replace(ratio=None)
                yield self._stored[key]

    def _load(self, workflow: str, transaction: Transaction) -> None:
        if len(self._estimates) > _MAX_CACHED:
            self._estimates.clear()
            self._sampled_since.clear()
            self.forget()
        rows = transaction.sources.of(workflow)
        self._stored |= {(workflow, row.branch, row.origin): row for row in rows}
        self._counts[workflow] = len(rows)


def expected_delay(source: BranchSource, now: int) -> int:
    """Returns how long after a claim this source's receipts may still arrive. A service's watermark
    cannot show that when one of its instances is later than the others."""
    age = now - source.delayed_at
    if age < _LONG_DELAY_MEMORY:
        return source.delay
    return min(source.delay, _MAX_USUAL_DELAY) if age < DAY else 0


def _is_new_delay(delay: int, source: BranchSource, now: int) -> bool:
    """Whether a delay exceeds the expected one, or shows again that it is nearly as long."""
    expected = expected_delay(source, now)
    return delay > expected or (delay > 0.8 * expected and now - source.delayed_at > MINUTE)


def _sampled_by_state(facts: list[Fact]) -> set[str | None]:
    losses = (fact for fact in facts if isinstance(fact, DataLoss) and fact.trace_id)
    return {loss.branch_id for loss in losses if loss.cause == "sampled"}


def _delays(verdict: Verdict, facts: list[Fact], now: int) -> dict[_Key, int]:
    """Returns the run's senders by branch, each with the whole seconds by which a receipt that has
    just arrived was overtaken by the claim."""
    workflow = verdict.workflow or ""
    delays = {(workflow, PARENT, verdict.origin): 0} if verdict.origin else {}
    claimed_at, claim_received_at = verdict.claimed_at or 0, verdict.claim_received_at or now
    for fact in facts:
        if type(fact) is Receipt and fact.origin:
            key = workflow, fact.branch_id, fact.origin
            known, delay = delays.setdefault(key, 0), fact.received_at - claim_received_at
            is_overtaken = delay > known and fact.trace_id and fact.at <= claimed_at
            if is_overtaken and now - fact.received_at < MINUTE:
                delays[key] = delay // SECOND * SECOND
    return delays


def current_sources(rows: Iterable[BranchSource]) -> dict[str, list[BranchSource]]:
    """Groups sources by branch, without those last seen over a day before the branch's newest."""
    by_branch: dict[str, list[BranchSource]] = {}
    for row in sorted(rows, key=lambda row: -row.seen_at):
        newer = by_branch.setdefault(row.branch, [])
        if not newer or newer[0].seen_at - row.seen_at < DAY:
            newer.append(row)
    return by_branch
