"""The cure of a bad verdict: the steps that would make the run `complete`.

Branches depend on each other through `before`, `after`, `required_if` and quorums, so the cure of
one gap can open another. The planner therefore tries its steps on a copy of the run's facts, with
the verdict's own rules, and adds steps until no gap is left.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from otelquorum.common.models import item_name
from otelquorum.common.times import SECOND
from otelquorum.quorum import integrity
from otelquorum.quorum.branch import is_proven
from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.facts import (
    Claim,
    Expansion,
    Fact,
    Pause,
    Receipt,
    Resolution,
    Revision,
)
from otelquorum.quorum.manifest import Manifest
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BranchStatus, BranchVerdict, Tolerances

# A branch's id, and the item if it is a fan-out.
Work = tuple[str, str | None]

_MAX_ROUNDS = 12
_MAX_UNKNOWN_ITEMS = 1000  # a span's count can be any number, and each item is simulated
_UNVERIFIED = ("no_digest", "not_verified")


@dataclass
class Cure:
    """The steps, in the order in which to take them."""

    settles_manifest: bool = False  # a revision must say which manifest holds
    drop_before: set[str] = field(default_factory=set)  # a revision must drop their `before`
    discard: dict[str, Fact] = field(default_factory=dict)  # by id, in a resolution
    declare: dict[str, set[str]] = field(default_factory=dict)  # items, in an expansion
    ask_again: set[str] = field(default_factory=set)  # declined branches
    verify: set[Work] = field(default_factory=set)  # a verified receipt with the same digest
    run: set[Work] = field(default_factory=set)  # a new, verified attempt
    claim: bool = False
    # These only word the steps.
    order: list[str] = field(default_factory=list)  # of the branches in `run`
    interchangeable: set[str] = field(default_factory=set)  # others in their quorum would do


def find_cure(run: RunFacts, coverage: Coverage, tolerances: Tolerances) -> Cure | None:
    """Returns None if the run has no manifest, or if only a new run could be complete."""
    if (
        run.manifest is None
        or integrity.is_reused(run, tolerances)
        or integrity.is_at_fact_limit(run)
    ):
        return None
    future = integrity.future_facts(run, coverage.branches, tolerances)
    if not all(isinstance(fact, Receipt) for fact in future):
        return None
    unknown = integrity.unknown_branches(run)
    untrusted: list[Fact] = [*future, *(r for r in run.receipts if r.branch_id in unknown)]
    untrusted += [bad for bad in run.bad if bad.about != "manifest"]
    cure = Cure(discard={fact.id: fact for fact in untrusted})
    cure.settles_manifest = bool(
        run.conflicting_manifests
        or any(bad.about == "manifest" for bad in run.bad)
        or integrity.deadline_precedes_freeze(run)
        or integrity.undeclared_action(run)
    )
    cure.claim = not run.claim or run.claim.status != "success" or bool(run.claim.stop_reason)
    return _Planner(run, run.manifest, coverage, tolerances, cure).plan()


class _Planner:
    def __init__(
        self,
        run: RunFacts,
        manifest: Manifest,
        coverage: Coverage,
        tolerances: Tolerances,
        cure: Cure,
    ) -> None:
        self._run, self._manifest, self._coverage, self._cure = run, manifest, coverage, cure
        self._tolerance = tolerances.clock_tolerance
        self._receipts: defaultdict[Work, list[Receipt]] = defaultdict(list)
        for receipt in run.receipts:
            rule = manifest.by_id.get(receipt.branch_id)
            item = item_name(receipt.item) if rule and rule.each and receipt.item else None
            self._receipts[receipt.branch_id, item].append(receipt)
        self._tied: set[str] = set()  # the branches whose attempts can affect other branches
        for rule in manifest.branches if manifest.can_grow else ():
            if others := (*rule.before, *rule.after, *rule.required_if):
                self._tied.update(others, [rule.id])

    def plan(self) -> Cure | None:
        cure, coverage = self._cure, self._coverage
        has_max_age = any(rule.max_age is not None for rule in self._manifest.branches)
        if cure.discard or cure.settles_manifest or (cure.claim and has_max_age):
            coverage = self._simulate()
        for _ in range(_MAX_ROUNDS):
            if not (gaps := self._gaps_to_close(coverage)):
                return cure
            for gap in gaps:
                self._add_steps(gap)
            self._add_followers(coverage)
            try:
                cure.order = self._order()
            except CycleError:
                return None
            if not has_max_age and all(map(self._is_simple, gaps)):
                return cure
            coverage = self._simulate()
        return None

    def _is_simple(self, gap: BranchVerdict) -> bool:
        """Whether one more attempt is sure to close the gap and open no other. Most gaps are, and
        they need no simulation."""
        if gap.id in self._tied or self._run.declines or gap.status == "conflict":
            return False
        for work, status in self._uncovered(gap):
            has_success = any(r.status == "succeeded" for r in self._receipts.get(work, ()))
            if status != "late" and has_success:
                return False
        if not gap.items:
            return True
        declared = self._run.declared.get(gap.id)
        if declared is None:
            return bool(gap.items.declared) and not gap.items.some_unnamed
        return all(item.id in declared for item in gap.items.uncovered)

    def _gaps_to_close(self, coverage: Coverage) -> list[BranchVerdict]:
        """The required gaps, the conflicts, and the cheapest candidates for each quorum."""
        gaps = {b.id: b for b in coverage.branches if b.status == "conflict"}
        gaps |= {b.id: b for b in coverage.owed}
        started = {name for name, _ in self._cure.run}
        for short, candidates in coverage.shortfalls:
            by_cost = sorted(
                candidates,
                key=lambda b: (
                    b.id not in gaps and b.id not in started,
                    b.status != "late",
                    not self._is_simple(b),
                ),
            )
            for candidate in by_cost[:short]:
                if candidate.id not in gaps and self._is_simple(candidate):
                    self._cure.interchangeable.add(candidate.id)
                gaps[candidate.id] = candidate
        self._cure.interchangeable -= {b.id for b in coverage.owed}
        return list(gaps.values())

    def _uncovered(self, gap: BranchVerdict) -> list[tuple[Work, BranchStatus]]:
        if gap.items:
            return [((gap.id, item.id), item.status) for item in gap.items.uncovered]
        return [((gap.id, None), gap.status)]

    def _add_steps(self, gap: BranchVerdict) -> None:
        cure = self._cure
        declines = [d for d in self._run.declines if d.branch_id == gap.id]
        if live := [d for d in declines if d.id not in cure.discard]:
            if gap.status == "conflict":
                cure.discard |= {decline.id: decline for decline in live}
                return
            cure.ask_again.add(gap.id)
        for work, status in self._uncovered(gap):
            if gap.items and work[1] is None:  # failures that name no item cannot be retried
                self._discard([r for r in self._receipts[work] if r.status == "failed"])
            else:
                self._add_step(work, status)
        if gap.items:
            self._add_unknown_items(gap)
            if gap.status == "declined":  # a success since the new approval lifts the decline
                named = (work for work in list(self._receipts) if work[0] == gap.id and work[1])
                cure.run.update(named)
        cure.claim = cure.claim or bool(cure.run)

    def _add_step(self, work: Work, status: BranchStatus) -> None:
        """Takes the mildest step that has not been tried for this work."""
        cure = self._cure
        receipts = [r for r in self._receipts.get(work, ()) if self._is_kept(r)]
        if status == "late":
            cure.claim = True
        elif status == "out_of_order":
            cure.drop_before.add(work[0])
        elif work in cure.run:  # the new attempt was not enough, so the earlier ones are in its way
            self._discard(receipts)
        elif status == "conflict" and len(receipts) > 1 and work not in cure.verify:
            best = max(
                receipts, key=lambda r: (r.status == "succeeded", is_proven([r]), r.at, r.id)
            )
            self._discard([r for r in receipts if r.id != best.id])
        elif status in _UNVERIFIED and work not in cure.verify:
            cure.verify.add(work)
        else:
            cure.verify.discard(work)
            cure.run.add(work)

    def _add_unknown_items(self, gap: BranchVerdict) -> None:
        """Declares a fan-out's items, with stand-ins for those that are owed and not yet named."""
        items, name = gap.items, gap.id
        assert items
        named = items.covered + sum(item.id is not None for item in items.uncovered)
        declared = self._run.declared.get(name)
        lacking = min(
            max(items.needed, 1 if gap.status == "declined" else 0) - named, _MAX_UNKNOWN_ITEMS
        )
        if gap.status == "missing" and not items.uncovered and not items.declared:
            lacking = max(lacking, int(not named))
        stand_ins = {f"(item {named + n + 1})" for n in range(lacking)}
        self._cure.run.update((name, item) for item in stand_ins)
        is_undeclared = not items.declared and gap.status == "missing" and not items.uncovered
        if is_undeclared or (stand_ins and declared is not None) or name in self._cure.declare:
            every = [*self._receipts, *self._cure.run]
            self._cure.declare[name] = {item for branch, item in every if branch == name and item}

    def _add_followers(self, coverage: Coverage) -> None:
        """Adds the required branches that must run again because of their `after`. The simulation
        would find them too, but only one link of a chain in each round."""
        followers = defaultdict(list)
        for branch in coverage.branches if self._tied else ():
            for name in self._manifest.by_id[branch.id].after:
                if branch.required and branch.status == "covered" and not branch.items:
                    followers[name].append(branch.id)
        pending = [name for name, _ in self._cure.run if name in followers]
        while pending:
            added = followers.pop(pending.pop(), [])
            self._cure.run.update((name, None) for name in added)
            pending += added

    def _is_kept(self, receipt: Receipt) -> bool:
        return not self._cure.discard or receipt.id not in self._cure.discard

    def _discard(self, receipts: list[Receipt]) -> None:
        self._cure.discard |= {receipt.id: receipt for receipt in receipts}

    def _order(self) -> list[str]:
        wanted = {name for name, _ in self._cure.run}
        rules = [rule for rule in self._manifest.branches if rule.id in wanted]
        if wanted.isdisjoint(self._tied):
            return [rule.id for rule in rules]
        graph = TopologicalSorter[str]()
        for rule in rules:
            graph.add(rule.id, *(name for name in rule.after if name in wanted))
            for later in () if rule.id in self._cure.drop_before else rule.before:
                if later in wanted:
                    graph.add(later, rule.id)
        return list(graph.static_order())

    def _simulate(self) -> Coverage:
        """Returns the run's coverage as it would be after the steps so far."""
        cure, at = self._cure, self._start_time()
        facts = [*self._run.facts, *self._decisions(at)]
        for name, items in cure.declare.items():
            facts.append(Expansion(at=at, received_at=at, branch_id=name, items=tuple(items)))
        if cure.ask_again:
            facts.append(Pause(at=at, received_at=at))
        facts += [self._receipt(work, at + 1, is_new=False) for work in cure.verify]
        position = {name: index for index, name in enumerate(cure.order)}
        facts += [self._receipt(work, at + 2 + position[work[0]], True) for work in cure.run]
        at += 2 + len(position)
        if cure.claim:
            facts.append(Claim(at=at, received_at=at, status="success"))
        return Coverage(RunFacts(facts), at, self._tolerance)

    def _start_time(self) -> int:
        """Just after the run's last fact, or after its evidence expired. It is not the present,
        because a verdict must not change with time alone."""
        times = [fact.at for fact in self._run.facts]
        for branch in self._coverage.branches:
            max_age = self._manifest.by_id[branch.id].max_age
            if max_age is not None and not self._run.claim:
                stale = (work for work, status in self._uncovered(branch) if status == "stale")
                times += [r.at + max_age for work in stale for r in self._receipts.get(work, ())]
        return max(times) + 4 * self._tolerance + SECOND

    def _decisions(self, at: int) -> list[Fact]:
        cure, run = self._cure, self._run
        facts: list[Fact] = [
            Resolution(
                at=at, received_at=at, discard=tuple(cure.discard), reason="", approved_by=""
            )
        ]
        if cure.settles_manifest or cure.drop_before:
            rules = [
                rule.model_copy(update={"before": ()}) if rule.id in cure.drop_before else rule
                for rule in self._manifest.branches
            ]
            fields: dict[str, Any] = dict(self._manifest) | {"branches": rules}
            revised = Manifest.model_construct(**fields)
            version = (run.version or 1) + 1
            facts.append(
                Revision(
                    at=at,
                    received_at=at,
                    version=version,
                    manifest=revised.text,
                    reason="",
                    approved_by="",
                )
            )
        return facts

    def _receipt(self, work: Work, at: int, is_new: bool) -> Receipt:
        """A verified success: a new attempt with a new result, or a check of the earlier result."""
        earlier = self._receipts.get(work, [])
        attempt, digest = max((r.attempt for r in earlier), default=0) + 1, "(new)"
        if not is_new and (
            results := [r for r in earlier if r.status == "succeeded" and self._is_kept(r)]
        ):
            last = max(results, key=lambda r: (r.attempt, r.at, r.digest or ""))
            attempt, digest = last.attempt, last.digest or digest
        return Receipt(
            at=at,
            received_at=at,
            started_at=at,
            branch_id=work[0],
            item=work[1],
            status="succeeded",
            attempt=attempt,
            digest=digest,
            verified=True,
        )
