"""Builds a trace's tree, with each observation under its nearest observed ancestor."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from otelquorum.policy.core.observation import ROOT, Observation, TraceFragment

_IN_ORDER = attrgetter("start", "span_id")


class Tree:
    """A trace's observations and their ancestry. Arrival order and duplicates do not affect it."""

    def __init__(self, trace: TraceFragment) -> None:
        self._children: dict[bytes, list[Observation]] | None = None
        self.spans = {each.span_id: each for each in trace.observations}
        if len(self.spans) < len(trace.observations):
            self.spans = _merged(trace.observations)
        marked = [each for each in self.spans.values() if each.markers or each.failed]
        if marked:
            self._copy_names_to_parents(marked)
            self._copy_failures_to_tools(marked)

        self._parent_edges: dict[bytes, bytes] = dict(trace.each_edge())
        self._parents = dict(self._parent_edges)  # path-compressed by `_nearest_observed`
        # Each span's nearest observed ancestor; or ROOT; or its first ancestor that has not
        # arrived.
        self.above = {
            key: self._nearest_observed(each.parent_id)
            if each.parent_id in self._parent_edges
            else each.parent_id
            for key, each in self.spans.items()
        }
        self._cut_cycles()

        self.handed_to: set[bytes] = set()
        self.handing_off: set[bytes] = set()  # agents whose target has not arrived
        self._last_turns: dict[bytes | None, int] = {}
        if marked and any("agent" in each.markers for each in marked):
            self._link_handoffs()

    def children(self) -> dict[bytes, list[Observation]]:
        """Returns each span's children in start order. Keys not in `spans` are ROOT or missing
        spans."""
        if self._children is None:
            below, above = defaultdict(list), self.above
            for each in sorted(self.spans.values(), key=_IN_ORDER):
                below[above[each.span_id]].append(each)
            self._children = below
        return self._children

    def tops(self) -> list[Observation]:
        """The spans that have no observed ancestor."""
        spans = self.spans
        return [spans[key] for key, above in self.above.items() if above not in spans]

    def is_missing(self, span_id: bytes) -> bool:
        return span_id != ROOT and span_id not in self.spans and span_id not in self._parent_edges

    def has_orphaned_edge(self) -> bool:
        return any(map(self.is_missing, self._parent_edges.values()))

    def ancestor_ids(self, span: Observation, limit: int) -> list[bytes]:
        """Returns the span's ancestors, observed or not, up to ROOT or the first missing one."""
        found = [span.parent_id]
        while len(found) < limit:
            observed = self.spans.get(found[-1])
            above = observed.parent_id if observed else self._parent_edges.get(found[-1])
            if above is None or above in found:
                break
            found.append(above)
        return found

    def ancestors_of_turns(self) -> set[bytes]:
        found: set[bytes] = set()
        for turn in (span for span in self.spans.values() if span.kind == "model"):
            at = self.above[turn.span_id]
            while at in self.spans and at not in found:
                found.add(at)
                at = self.above[at]
        return found

    def update(self, span_id: bytes, **changes: Any) -> None:
        """Replaces fields of a span in this tree, without changing the stored observation."""
        self.spans[span_id] = replace(self.spans[span_id], **changes)
        self._children = None

    def add(self, span: Observation, beside: Observation | None) -> None:
        """Adds a synthetic span, as a sibling of `beside` or else as a root."""
        self.spans[span.span_id] = span
        self.move(span, under=self.above[beside.span_id] if beside else ROOT)

    def move(self, span: Observation, under: bytes) -> None:
        self.above[span.span_id] = under
        self._children = None

    def is_held(self, span: Observation) -> bool:
        """Whether the span was held for a person's approval."""
        if "may_hold" in span.markers and not span.failed:
            return self._last_turns.get(self._agent_of(span), 0) < span.end
        return "holds" in span.markers

    def _copy_names_to_parents(self, marked: list[Observation]) -> None:
        for child in [each for each in marked if "names_parent" in each.markers]:
            self.spans[child.span_id] = replace(child, rule_ids=())
            if parent := self.spans.get(child.parent_id):
                rule_ids = tuple(sorted({*parent.rule_ids, *child.rule_ids}))
                self.update(parent.span_id, rule_ids=rule_ids)

    def _copy_failures_to_tools(self, marked: list[Observation]) -> None:
        """Fails a tool whose own span succeeded but whose last execution span failed."""
        executions: dict[bytes, Observation] = {}
        for child in marked:
            tool = self.spans.get(child.parent_id)
            if tool is None or not (tool.kind == "tool" or tool.rule_ids):
                continue
            if "rejected" in child.markers:
                self.update(tool.span_id, failed=True, markers=(*tool.markers, "declined"))
            elif "execution" in child.markers or 0 != child.call_id == tool.call_id:
                known = executions.get(tool.span_id, child)
                executions[tool.span_id] = max(known, child, key=lambda s: (s.end, s.failed))
        for key, last in executions.items():
            if last.failed:
                self.update(
                    key, failed=True, error_type=self.spans[key].error_type or last.error_type
                )

    def _nearest_observed(self, start: bytes) -> bytes:
        at, passed = start, set()
        while at not in self.spans and at in self._parents and at not in passed:
            passed.add(at)
            at = self._parents[at]
        for key in passed:  # so that no path is climbed twice
            self._parents[key] = at
        return at

    def _cut_cycles(self) -> None:
        acyclic = {ROOT} - self.spans.keys()
        for start in sorted(self.spans.keys() & self.above.values()):  # a leaf is in no cycle
            if self.above[start] in acyclic:
                acyclic.add(start)
                continue
            at, path = start, set()
            while at in self.spans and at not in acyclic:
                if at in path:
                    self.above[at] = b"cycle" + at
                    break
                path.add(at)
                at = self.above[at]
            acyclic |= path

    def _ancestors(self, span: Observation) -> Iterator[Observation]:
        while parent := self.spans.get(self.above[span.span_id]):
            yield (span := parent)

    def _agent_of(self, span: Observation) -> bytes | None:
        return next((a.span_id for a in self._ancestors(span) if "agent" in a.markers), None)

    def _link_handoffs(self) -> None:
        """A handoff's target is a later sibling of its source. It moves under the first source."""
        in_order = sorted(self.spans.values(), key=_IN_ORDER)
        handoffs: dict[bytes | None, str | None] = {}
        for span in in_order:
            if "turn" in span.markers:
                self._last_turns[self._agent_of(span)] = span.start
            elif "hands_off" in span.markers:
                handoffs[self._agent_of(span)] = span.peer

        awaited: dict[tuple[bytes, str | None], bytes] = {}
        for agent in (span for span in in_order if "agent" in span.markers):
            key = agent.span_id
            if agent.parent_id != ROOT and (
                source := awaited.pop((agent.parent_id, agent.peer), None)
            ):
                self.above[key] = self.above[source] if source in self.handed_to else source
                self.handed_to.add(key)
                self.handing_off.remove(source)
            if key in handoffs:
                awaited[agent.parent_id, handoffs[key]] = key
                self.handing_off.add(key)


def _merged(observations: list[Observation]) -> dict[bytes, Observation]:
    spans: dict[bytes, Observation] = {}
    for each in observations:
        known = spans.get(each.span_id)
        spans[each.span_id] = _merge(known, each) if known else each
    return spans


def _merge(one: Observation, other: Observation) -> Observation:
    """Merges two copies of a span. An ended copy replaces an open one; a failure in either
    stays."""
    if one.is_open != other.is_open:
        return other if one.is_open else one
    first, second = sorted((one, other), key=lambda copy: copy.received_at)
    return replace(
        first,
        failed=first.failed or second.failed,
        rule_ids=tuple(sorted({*first.rule_ids, *second.rule_ids})),
        markers=tuple(sorted({*first.markers, *second.markers})),
        error_type=first.error_type or second.error_type,
        run_id=first.run_id or second.run_id,
        thread=first.thread or second.thread,
        # One copy may have come through a Collector that strips content.
        requests=second.requests if first.requests is None else first.requests,
        responses=second.responses if first.responses is None else first.responses,
        stop_reason=first.stop_reason or second.stop_reason,
        result=second.result if first.result == "unseen" else first.result,
        checks=(second.checks or {}) | (first.checks or {}),
    )
