"""Predicts span delivery for a run: how long to wait for more spans, and whether some were lost."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from otelquorum.common.times import DAY, MINUTE
from otelquorum.quorum.facts import DataLoss, Origin
from otelquorum.quorum.origins import environments_differ
from otelquorum.quorum.settling import SettleConfig
from otelquorum.quorum.verdict import Verdict
from otelquorum.runs.delivery.sampling import fraction_of
from otelquorum.runs.delivery.sources import BY_TRACE_STATE, PARENT, current_sources, expected_delay
from otelquorum.runs.delivery.watermarks import passes_at
from otelquorum.store.marks import LAST_DISRUPTION, LAST_RESTORE
from otelquorum.store.rows import BranchSource
from otelquorum.store.transaction import Transaction

# Sampling excuses a branch only this long after it was last seen: it may have stopped running.
_SAMPLING_MEMORY = 2 * DAY


class DeliveryExpectations:
    """Answers from the stored watermarks and branch sources, within one transaction."""

    def __init__(self, transaction: Transaction, settling: SettleConfig, now: int) -> None:
        self._settling, self._now = settling, now
        self._undated: dict[str, Any] = {"at": now, "received_at": now, "dated": False}
        marks = transaction.marks.named(LAST_DISRUPTION, LAST_RESTORE)
        disrupted_at, self._restored_at = marks.get(LAST_DISRUPTION, 0), marks.get(LAST_RESTORE, 0)
        is_credible = disrupted_at < now + MINUTE  # else another replica's clock is wrong
        self._resent_by = disrupted_at + settling.resend if is_credible else 0
        self._sources = cache(lambda name: current_sources(transaction.sources.of(name)))
        self._parent_ratio = cache(self._find_parent_ratio)
        self._watermark = cache(lambda origin: transaction.watermarks.of([origin]).get(origin))

    def expected_until(self, verdict: Verdict) -> int:
        """Returns the time until which more of the run's spans are likely. Only the parent's
        service and those that its gaps usually come from count."""
        if verdict.state == "complete":
            return self._resent_by
        ended_at = min(verdict.claimed_at or verdict.deadline or 0, self._now)
        known, times = self._sources(verdict.workflow or ""), [self._resent_by]
        gaps = [PARENT] if verdict.missed else [branch.id for branch in verdict.gaps]
        if verdict.from_spans and not all(gap.id in known for gap in verdict.required_gaps):
            # A new workflow's services have had no time yet to show how late they are.
            first_at = min((row.first_seen_at for row in known.get(PARENT, ())), default=0)
            times.append(first_at + self._settling.resend)
        sources = [row for name in gaps for row in self._sources_of(name, verdict)]
        if verdict.from_spans:  # likewise for a new service, whose instances may differ
            others = (row for row in sources if row.origin != verdict.origin)
            times += [row.first_seen_at + self._settling.resend for row in others]
        if delay := max((expected_delay(row, self._now) for row in sources), default=0):
            times.append((verdict.claim_received_at or ended_at) + delay + self._settling.settle)
        for origin in {row.origin for row in sources} | {verdict.origin}:
            if origin and (watermark := self._watermark(origin)):
                is_remote = verdict.from_spans and origin != verdict.origin
                times.append(passes_at(watermark, ended_at, is_remote, self._settling))
        return max(times)

    def losses(self, verdict: Verdict, created_at: int) -> list[DataLoss]:
        """Returns the known causes of lost spans, for a run that is about to first settle."""
        when, found = self._undated, []
        for name in self._sampled(verdict):
            found.append(DataLoss(cause="sampled", branch_id=name, whole_traces=not name, **when))
        started_at = verdict.frozen_at or created_at - DAY
        ended_at = verdict.claim_received_at or self._now
        if started_at < self._restored_at < ended_at and verdict.state != "complete":
            found.append(DataLoss(cause="restored", **when))
        return found

    def _sampled(self, verdict: Verdict) -> Iterator[str | None]:
        """Yields None if the parent is sampled, and each missing branch that a sampler would have
        dropped."""
        if verdict.origin is None or len(verdict.trace_ids) != 1:
            return
        if own := self._parent_ratio(verdict.workflow or "", verdict.origin):
            yield None
        for branch in verdict.branches:
            if branch.status != "missing":
                continue
            sources = self._sources_of(branch.id, verdict)
            ratios = [row.ratio for row in sources if self._now - row.seen_at < _SAMPLING_MEMORY]
            fraction = fraction_of(verdict.trace_ids[0]) or 0
            # A branch that is sampled as its parent is would have been kept with it.
            if any(
                r == BY_TRACE_STATE or (r and r < fraction and 2 * r < (own or 2)) for r in ratios
            ):
                yield branch.id

    def _find_parent_ratio(self, workflow: str, origin: Origin) -> float | None:
        parents = self._sources(workflow).get(PARENT, ())
        return next((row.ratio for row in parents if row.origin == origin), None)

    def _sources_of(self, branch_id: str, verdict: Verdict) -> list[BranchSource]:
        rows = self._sources(verdict.workflow or "").get(branch_id, [])
        return [row for row in rows if not environments_differ(row.origin, verdict.origin)]
