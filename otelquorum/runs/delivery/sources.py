"""Learns which services each branch's receipts come from, and whether their spans are sampled."""

from collections.abc import Iterable

from otelquorum.common.times import DAY, HOUR
from otelquorum.quorum.facts import DataLoss, Fact, Origin, Receipt
from otelquorum.quorum.verdict import Verdict
from otelquorum.runs.delivery.sampling import RatioEstimate, fraction_of
from otelquorum.store.rows import BranchSource
from otelquorum.store.transaction import Transaction

PARENT = ""  # in place of a branch's id
BY_TRACE_STATE = 0.0  # in place of a ratio
_REFRESH_INTERVAL = HOUR
_MAX_PER_WORKFLOW = 1000
_MAX_CACHED = 100_000

_Key = tuple[str, str, Origin]  # a workflow, its branch, and a sender


class SourceLearner:
    """Records the services that send each branch. It caches them, so a usual run costs no write."""

    def __init__(self) -> None:
        self._stored: dict[_Key, BranchSource] = {}
        self._estimates: dict[_Key, RatioEstimate] = {}
        self._counts: dict[str, int] = {}

    def learn(
        self, verdict: Verdict, facts: Iterable[Fact], transaction: Transaction, now: int
    ) -> list[BranchSource]:
        """Returns the source rows that this run adds or changes."""
        workflow = verdict.workflow or ""
        if workflow not in self._counts:
            self._load(workflow, transaction)
        senders = {(f.branch_id, f.origin) for f in facts if type(f) is Receipt and f.origin}
        if verdict.origin:
            senders.add((PARENT, verdict.origin))
        losses = (f for f in facts if isinstance(f, DataLoss) and f.trace_id)
        sampled_by_state = {loss.branch_id for loss in losses} if verdict.sampled else set()
        fraction = fraction_of(verdict.trace_ids[0]) if len(verdict.trace_ids) == 1 else None
        changed = []
        for branch, origin in senders:
            key = workflow, branch, origin
            known = self._stored.get(key)
            if known is None and self._counts[workflow] >= _MAX_PER_WORKFLOW:
                continue
            if (estimate := self._estimates.get(key)) is None:
                estimate = self._estimates[key] = RatioEstimate((known and known.ratio) or None)
            if fraction is not None:
                estimate.add(fraction)
            ratio = BY_TRACE_STATE if branch in sampled_by_state else estimate.ratio
            if (
                known is None
                or known.ratio != ratio
                or abs(now - known.seen_at) > _REFRESH_INTERVAL
            ):
                self._counts[workflow] += known is None
                first_at = known.first_seen_at if known else now
                self._stored[key] = BranchSource(workflow, branch, origin, first_at, now, ratio)
                changed.append(self._stored[key])
        return changed

    def forget(self) -> None:
        """Clears the cache. After a rollback, it may hold rows that were never stored."""
        self._stored.clear()
        self._counts.clear()

    def _load(self, workflow: str, transaction: Transaction) -> None:
        if len(self._estimates) > _MAX_CACHED:
            self._estimates.clear()
            self.forget()
        rows = transaction.sources.of(workflow)
        self._stored |= {(workflow, row.branch, row.origin): row for row in rows}
        self._counts[workflow] = len(rows)


def current_sources(rows: Iterable[BranchSource]) -> dict[str, list[BranchSource]]:
    """Groups sources by branch, without those last seen over a day before the branch's newest."""
    by_branch: dict[str, list[BranchSource]] = {}
    for row in sorted(rows, key=lambda row: -row.seen_at):
        newer = by_branch.setdefault(row.branch, [])
        if not newer or newer[0].seen_at - row.seen_at < DAY:
            newer.append(row)
    return by_branch
