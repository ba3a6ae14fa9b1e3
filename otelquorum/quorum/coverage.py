"""Computes what a run currently owes, and the status of each branch.

Facts can only add to what is owed: even a discarded receipt still shows that its item exists, or
that its branch ran.
"""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from otelquorum.common.models import item_name
from otelquorum.quorum.branch import BranchContext, Order, is_current, is_proven, judge_branch
from otelquorum.quorum.facts import Receipt
from otelquorum.quorum.items import fan_out_status
from otelquorum.quorum.manifest import Branch, Manifest
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import Assurance, BranchStatus, BranchVerdict, Items

_ANY_ORDER = Order()


class Shortfall(NamedTuple):
    """A quorum that is not met: the optional branches', or a group's."""

    short: int
    candidates: list[BranchVerdict]  # its members that are not covered


class Coverage:
    """The status of every branch of one run, and the quorums that are not met."""

    def __init__(self, run: RunFacts, now: int, tolerance: int) -> None:
        self.branches: list[BranchVerdict] = []
        self.owed: list[BranchVerdict] = []  # the required branches that are not covered
        self.covered_without_result: list[str] = []  # a policy saw the calls, but not their results
        self.shortfalls: list[Shortfall] = []
        self.assurance: Assurance = "outcome"
        # A step ran although a branch that must come `before` it is not covered.
        self.is_order_broken = False
        self.expiries: list[int] = []  # when `max_age` next leaves a receipt out
        self.outdated: set[str] = set()  # the branches that are stale because of their `after`
        self._without_visible_result: set[str] = set()
        if run.manifest is None or run.frozen_at is None:
            return
        self._run = run
        self._context = BranchContext(run.frozen_at, run.origin, run.claim, now, tolerance)
        self._receipts: defaultdict[str, list[Receipt]] = defaultdict(list)
        for receipt in run.receipts:
            self._receipts[receipt.branch_id].append(receipt)
        if run.manifest.can_grow:
            self._seen: defaultdict[str, list[Receipt]] = defaultdict(list)
            for fact in run.facts:
                if isinstance(fact, Receipt) and is_current(fact, self._context):
                    self._seen[fact.branch_id].append(fact)
        for branch in run.manifest.branches:
            self.branches.append(self._judge(branch))
        if run.manifest.optional_quorum or run.manifest.groups:
            self._find_shortfalls(run.manifest)
        for each in self.branches:
            if each.status != "covered":
                if each.required:
                    self.owed.append(each)
            elif not each.result_visible:
                self.covered_without_result.append(each.id)

    @property
    def gaps(self) -> list[BranchVerdict]:
        return [branch for branch in self.branches if branch.is_gap]

    def _judge(self, branch: Branch) -> BranchVerdict:
        receipts, items = self._receipts[branch.id], None
        order = self._order(branch) if branch.before or branch.after else _ANY_ORDER
        if branch.each:
            status, items = self._judge_items(branch, receipts, order)
        else:
            status = self._status(branch, receipts, order)
        if branch.approval:
            status = self._after_decline(branch, receipts) or status
        is_owed = branch.required
        if branch.required_if:
            is_owed = any(self._seen[other] for other in branch.required_if)
        if order.successor and status != "covered":
            is_owed = is_owed or bool(self._seen[branch.id])
            self.is_order_broken |= is_owed or status == "declined"
        return BranchVerdict(
            branch.id, is_owed, status, items, branch.id not in self._without_visible_result
        )

    def _status(self, branch: Branch, receipts: list[Receipt], order: Order) -> BranchStatus:
        status, evidence = judge_branch(branch, receipts, self._context, order)
        if status == "stale" and order.predecessor:
            regardless, _ = judge_branch(branch, receipts, self._context, _ANY_ORDER)
            if regardless != "stale":
                self.outdated.add(branch.id)
        for receipt in evidence:
            if not receipt.result_visible:
                self._without_visible_result.add(branch.id)
        if branch.evidence == "span" and status == "covered" and not is_proven(evidence):
            self.assurance = "activity"
        if branch.max_age is not None and evidence:
            self.expiries.append(min(r.at for r in evidence) + branch.max_age)
        return status

    def _judge_items(
        self, branch: Branch, receipts: list[Receipt], order: Order
    ) -> tuple[BranchStatus, Items]:
        declared = self._run.declared.get(branch.id)
        started = self._run.started.get(branch.id, ())
        # 0.1.0 stored keys unredacted. The facts stay so, because a resolution names them by id.
        reported = (r.item and item_name(r.item) for r in self._seen[branch.id])
        by_item: dict[str | None, list[Receipt]] = {
            item: [] for item in (*reported, *(declared or ()), *started)
        }
        for receipt in receipts:
            if (key := receipt.item and item_name(receipt.item)) in by_item:
                by_item[key].append(receipt)
        statuses = {item: self._status(branch, own, order) for item, own in by_item.items() if item}
        counts = self._run.counts.get(branch.id, [])
        return fan_out_status(branch, statuses, declared, counts, by_item.get(None, []))

    def _order(self, branch: Branch) -> Order:
        """Finds the attempts, failed ones too, that the branch must follow and precede."""
        earlier = (receipt for name in branch.after for receipt in self._seen[name])
        later = (receipt for name in branch.before for receipt in self._seen[name])
        return Order(
            max(earlier, key=lambda r: (r.at, r.started_at, r.trace_id or ""), default=None),
            min(later, key=lambda r: (r.started_at, r.trace_id or ""), default=None),
        )

    def _after_decline(self, branch: Branch, receipts: list[Receipt]) -> BranchStatus | None:
        declines = [d.at for d in self._run.declines if d.branch_id == branch.id]
        if not declines:
            return None
        declined_at = max(declines)
        asked_again = min((at for at in self._run.pauses if at > declined_at), default=None)
        unasked = [r for r in receipts if asked_again is None or r.started_at < asked_again]
        # A framework may give a held call a good span, so before the decline that shows nothing.
        if any(r.status == "succeeded" and (r.at > declined_at or not r.derived) for r in unasked):
            return "conflict"
        return "declined" if len(unasked) == len(receipts) else None

    def _find_shortfalls(self, manifest: Manifest) -> None:
        by_id = {branch.id: branch for branch in self.branches}
        for members, at_least in manifest.quorums:
            candidates = [by_id[name] for name in members if by_id[name].status != "covered"]
            if (short := at_least - (len(members) - len(candidates))) > 0:
                self.shortfalls.append(Shortfall(short, candidates))
        wanted = {branch.id for shortfall in self.shortfalls for branch in shortfall.candidates}
        self.branches = [
            replace(b, in_unmet_quorum=True) if b.id in wanted else b for b in self.branches
        ]
