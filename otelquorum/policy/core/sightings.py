"""Finds indirect signs of a branch that has no call, so that the verdict does not wrongly say
"never reported"."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from otelquorum.policy.core.attribution import Parent
from otelquorum.policy.core.model import PolicyBranch
from otelquorum.policy.core.observation import Observation
from otelquorum.quorum.facts import Sighting


class Sightings:
    """The sightings in one trace: a span outside the parent, or a request in model messages."""

    def __init__(self, trace_id: str, unattributed: list[Observation]) -> None:
        self._trace_id, self._unattributed = trace_id, unattributed

    def of(self, parent: Parent, absent: list[PolicyBranch]) -> Iterator[Sighting]:
        turns, first = parent.turns, parent.spans[0]
        requested = {rule_id for turn in turns for rule_id in turn.branch_rule_ids()}
        # A hand-written loop with only model spans hides its tool calls unless messages are
        # recorded.
        is_loop = len(turns) > 1 or any("wants_calls" in turn.markers for turn in turns)
        has_spans = parent.has_tool_spans or bool(parent.calls)
        hides_calls = is_loop and not has_spans and any(turn.requests is None for turn in turns)
        for branch in absent:
            rule_ids = [rule.rule_id for rule in branch.rules]
            how: Literal["outside_parent", "requested", "no_messages"]
            if stray := self._nearby(rule_ids, parent):
                how = "outside_parent"
            elif not requested.isdisjoint(rule_ids):
                how = "requested"
            elif hides_calls:
                how = "no_messages"
            else:
                continue
            yield Sighting(
                at=first.start,
                received_at=first.received_at,
                trace_id=self._trace_id,
                derived=True,
                branch_id=branch.id,
                how=how,
                where=stray.span_id.hex() if stray else "",
            )

    def _nearby(self, rule_ids: list[str], parent: Parent) -> Observation | None:
        """Returns the closest matching span that no run owns, within one timeout of the parent."""
        first, slack = parent.spans[0], parent.workflow.timeout
        around: list[Observation] = []
        for spans in (self._by_rule_id.get(rule_id, []) for rule_id in rule_ids):
            at = bisect_left(spans, first.start, key=lambda span: span.start)
            around += spans[max(0, at - 1) : at + 1]
        near = [span for span in around if first.start - slack <= span.start <= first.end + slack]
        return min(
            near, key=lambda s: (s.start < first.start, abs(s.start - first.start)), default=None
        )

    @cached_property
    def _by_rule_id(self) -> dict[str, list[Observation]]:
        found = defaultdict(list)
        for span in sorted(self._unattributed, key=lambda span: (span.start, span.span_id)):
            for rule_id in span.rule_ids:
                found[rule_id].append(span)
        return found
