"""Decides whether new spans can change a large run, such as a session around many inner runs.

Deriving a large run reads all its spans, so it must not happen on every turn. The decision uses
only the run's stored segment, and an excerpt of the trace around the new spans.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Literal

from otelquorum.policy.core.attribution import Parent, attribute_spans
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import Observation, Response, TraceFragment
from otelquorum.policy.core.placement import place_loose_calls
from otelquorum.policy.core.receipts import BranchFact, facts_of_call
from otelquorum.policy.core.segments import Segment, missing_branches
from otelquorum.policy.core.tree import Tree
from otelquorum.policy.core.turns import join_turns
from otelquorum.quorum.facts import BadFact, Receipt

# When to derive the run again. "later": its facts change, but in a way that raises or clears no
# alert, so many such changes can share one derivation.
Urgency = Literal["never", "later", "now"]

_PAUSE_MARKERS = frozenset(("holds", "may_hold", "resumes", "pauses"))


def urgency_of(
    stored: Segment,
    excerpt: TraceFragment,
    changed: Collection[bytes],
    policy: Policy,
    tolerance: int,
    now: int,
) -> Urgency:
    """Returns when the `changed` spans require the stored segment to be derived again."""
    tree = Tree(excerpt)
    contested = place_loose_calls(tree, policy, now).contested[stored.span_ids[0]]
    join_turns(tree, policy)
    parents = {each.spans[0].span_id: each for each in attribute_spans(tree, policy)[0]}
    parent = parents.pop(stored.span_ids[0], None)
    # A handoff's target is not below its source, so an excerpt may not show that they are one run.
    if parent is None or not parents.keys().isdisjoint(stored.span_ids):
        return "now"
    if stored.ending == "open" and not (parent.spans[0].is_open or stored.streams):
        return "now"

    run = _LargeRun(stored, parent, parents, tree, tolerance)
    spans = [tree.spans[key] for key in changed if key in tree.spans]
    if not parent.spans[0].is_open and any(span.span_id in changed for span in contested):
        return "now"
    found = set(map(run.urgency, spans))
    return "now" if "now" in found else "later" if "later" in found else "never"


class _LargeRun:
    """A large run's stored segment, and the part of the run that an excerpt shows."""

    def __init__(
        self,
        stored: Segment,
        parent: Parent,
        others: dict[bytes, Parent],
        tree: Tree,
        tolerance: int,
    ) -> None:
        self._stored, self._parent, self._others, self._tree = stored, parent, others, tree
        self._workflow, self._tolerance = parent.workflow, tolerance
        self._is_open = parent.spans[0].is_open
        self._calls = {span.span_id: call for call in parent.calls for span in call.spans}
        self._latest: dict[str, Receipt | None] = {}

    def urgency(self, span: Observation) -> Urgency:
        """Returns what one changed span requires."""
        key = self._stored.span_ids[0]
        path = list(self._path(span))
        is_inside = self._tree.above[path[-1]] == key
        is_orphan = not is_inside and self._tree.above[path[-1]] != self._parent.top
        inner = [self._others[each] for each in path if each in self._others]
        unclaimed = (
            rule_id
            for rule_id in span.branch_rule_ids()
            if not any(rule_id in each.workflow.branches_by_rule_id for each in inner)
        )
        branch_ids = self._workflow.branches_of(unclaimed)
        if is_orphan:
            return self._of_orphan(span, branch_ids)

        calls = [self._calls[each] for each in path if each in self._calls]
        if calls or branch_ids:
            trace_id = self._stored.trace_id
            facts = [f for call in calls for f in facts_of_call(call, self._workflow, trace_id)]
            is_quiet = (
                self._is_open
                and all(map(self._is_repeat, facts))
                and all(map(self._has_succeeded, branch_ids))
                and not any(_failed_results(span))
            )
            return "later" if is_quiet else "now"
        if self._is_open:
            # Until the run ends, only its receipts and its thread matter.
            is_own_turn = span.kind == "model" and not inner
            if is_own_turn and any(not each.rule_ids for each in _failed_results(span)):
                return "now"  # the result has no name, and may be a branch's
            is_nested_parent = span.span_id in self._parent.absorbed
            is_new = is_own_turn or is_nested_parent or "resumes" in span.markers
            return "later" if is_new else "never"
        if not inner or (not is_inside and span.span_id in self._others):
            return "now"
        return self._of_other_run(span, is_inside)

    def _of_orphan(self, span: Observation, branch_ids: set[str]) -> Urgency:
        """An orphan may be below a lost span of the run, which matters once the run has ended."""
        if self._is_open:
            return "never"
        if self._is_during(span):
            return "now" if branch_ids or self._missing or self._has_holes else "never"
        return "now" if branch_ids and not branch_ids.isdisjoint(self._missing) else "never"

    def _of_other_run(self, span: Observation, is_inside: bool) -> Urgency:
        """Another run's span can fill a hole in this ended run, pause it, or prolong it."""
        stored = self._stored
        if self._is_during(span) and self._has_holes:
            return "now"
        if not is_inside:
            return "never"
        if stored.stop_reason or stored.ending == "paused" or self._parent.spans[0].max_steps:
            return "now"
        if not _PAUSE_MARKERS.isdisjoint(span.markers):
            return "now"
        if stored.streams:
            return "now" if stored.ending != "open" and self._missing else "later"
        return "never"

    def _path(self, span: Observation) -> Iterator[bytes]:
        """Yields the span and its observed ancestors, up to but without the run's parent."""
        key = span.span_id
        while key in self._tree.spans and key != self._stored.span_ids[0]:
            yield key
            key = self._tree.above[key]

    def _is_during(self, span: Observation) -> bool:
        stored, slack = self._stored, self._tolerance
        return stored.streams or stored.start - slack <= span.start <= stored.end + slack

    @cached_property
    def _missing(self) -> list[str]:
        return missing_branches(self._workflow.manifest, self._stored.facts, self._stored.start)

    @cached_property
    def _has_holes(self) -> bool:
        return any(isinstance(f, BadFact) and f.about == "ancestry" for f in self._stored.facts)

    def _is_repeat(self, fact: BranchFact) -> bool:
        """Whether the fact is stored already, or only repeats its branch's last success."""
        if isinstance(fact, Receipt) and self._has_succeeded(fact.branch_id):
            last = self._latest[fact.branch_id]
            is_retry = fact.item is not None and fact.item in self._failed_items
            if last and _outcome(last) == _outcome(fact) and not is_retry:
                return True
        return fact in self._stored.facts

    def _has_succeeded(self, branch_id: str) -> bool:
        """Whether the branch's last stored receipt is a success that does not go stale."""
        if branch_id not in self._latest:
            own = [f for f in self._stored.facts if type(f) is Receipt and f.branch_id == branch_id]
            self._latest[branch_id] = max(own, key=lambda each: each.at, default=None)
        last = self._latest[branch_id]
        if last is None or self._workflow.by_id[branch_id].max_age:
            return False
        return last.status == "succeeded" and not last.inconclusive and last.turn is None

    @cached_property
    def _failed_items(self) -> set[str | None]:
        receipts = (fact for fact in self._stored.facts if type(fact) is Receipt)
        return {each.item for each in receipts if each.status == "failed" or each.inconclusive}


def _outcome(receipt: Receipt) -> tuple[object, ...]:
    return receipt.status, receipt.inconclusive, receipt.attempt, receipt.digest, receipt.verified


def _failed_results(span: Observation) -> Iterator[Response]:
    """Yields the new tool results in a model's input that are errors, or fail a check."""
    for each in span.responses or ():
        has_failed = each.failed or each.result == "error" or not all((each.checks or {}).values())
        if each.is_new and has_failed:
            yield each
