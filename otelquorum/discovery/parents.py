"""Guesses which spans of a trace are workflows' parents, and which calls are their steps."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator
from operator import attrgetter

from msgspec.structs import replace

from otelquorum.discovery.reading import COVERED, name_of
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import ROOT, Observation, TraceFragment
from otelquorum.policy.core.tree import Tree
from otelquorum.policy.core.turns import join_turns

_start = attrgetter("start")
# A prebuilt agent's graph has these nodes, whatever tools they run.
_PREBUILT_NODES = ("agent", "call_model", "model", "model_request", "should_continue", "tools")
# The spans that ASGI and Express add to each request, and a tracing vendor's closing marker.
_PLUMBING = re.compile(
    r".* (http|websocket) (send|receive)|(middleware|router|request handler) - .*|\w+\.end_of_trace"
)
# How the semantic conventions name an HTTP or a gRPC request. Zipkin puts names in lower case.
_REQUEST = re.compile(r"(?i)(HTTP|GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)( .*)?|(\w+\.[\w.]+)?/.*")


def without_covered_runs(trace: TraceFragment) -> TraceFragment:
    """Keeps only the ancestry of the spans inside a parent that the policy already judges."""
    is_inside = {span.span_id: True for span in trace.observations if COVERED in span.rule_ids}
    if not is_inside:
        return trace
    parent_ids, kept = trace.parent_ids(), TraceFragment(bytearray(trace.parent_edges))
    for span in trace.observations:
        at, path = span.parent_id, []
        while at in parent_ids and at not in is_inside:
            path.append(at)
            is_inside[at] = False  # for now, so that a cycle ends
            at = parent_ids[at]
        is_inside.update(dict.fromkeys(path, is_inside.get(at, False)))
        if is_inside.get(at) and "names_parent" not in span.markers:
            kept.parent_edges += span.span_id + span.parent_id
        else:
            kept.observations.append(span)
    return kept


def without_internal_names(trace: TraceFragment) -> TraceFragment:
    """Removes the names of model calls and of a framework's own spans, so that none is a step."""
    callers = {span.parent_id for span in trace.observations if span.kind == "model"}
    spans = []
    for span in trace.observations:
        # Some instrumentations copy a model call's attributes onto the span that made the call.
        if span.kind == "model" and span.span_id in callers and span.parent_id == ROOT:
            spans.append(replace(span, kind="", stop_reason=None, requests=None, responses=None))
        else:
            spans.append(replace(span, rule_ids=()) if _is_internal(span) else span)
    return TraceFragment(trace.parent_edges, spans)


def _is_internal(span: Observation) -> bool:
    if not span.rule_ids or "names_parent" in span.markers or COVERED in span.rule_ids:
        return False
    if not span.kind:
        return bool(_PLUMBING.fullmatch(name_of(span) or ""))
    is_prebuilt = "step" in span.markers and name_of(span) in _PREBUILT_NODES
    return is_prebuilt or span.kind in ("model", "internal")


def _is_request(span: Observation) -> bool:
    is_served = "remote" in span.markers and not span.kind
    return is_served and bool(_REQUEST.fullmatch(name_of(span) or ""))


class Outline:
    """The guessed workflows of one trace. `known` holds the names of workflows seen before. A web
    endpoint with no sign of an agent is a workflow only if `is_chosen`: a user picked the trace."""

    def __init__(self, trace: TraceFragment, known: Container[str], is_chosen: bool) -> None:
        self._tree, self._known = Tree(trace), known
        self._takes_endpoints = is_chosen or any(s.kind == "model" for s in trace.observations)
        join_turns(self._tree, Policy())
        self._children = self._tree.children()
        self.parents: dict[bytes, Observation] = {}
        self.steps: defaultdict[str, set[str]] = defaultdict(set)
        self.nested: defaultdict[bytes, set[str]] = defaultdict(set)  # by the parent's span id
        tops = self._tree.tops()
        if calls := [*self._nearest(tops, only_calls=True)]:
            self._add_around_calls(calls)
        else:
            self._add_plain_spans(tops)

    def _add_around_calls(self, calls: list[Observation]) -> None:
        """Each outermost agent is a workflow. So is a plain span that runs tools itself, as a
        hand-written loop does, or that runs several different agents."""
        agents = sorted((call for call in calls if call.kind != "tool"), key=_start)
        for agent in agents:
            self._add(agent, steps := self._steps_in(agent, only_calls=True))
            self._add_nested(agent, steps)
        by_caller: defaultdict[bytes, list[Observation]] = defaultdict(list)
        for call in calls:
            latest = bisect_right(agents, call.start, key=_start) - 1
            if call.kind == "tool" and latest >= 0 and call.start <= agents[latest].end:
                self._add(agents[latest], [call])  # it may have lost its trace context
            elif caller := self._named_ancestor(call):
                by_caller[caller.span_id].append(call)
        for span_id, own in by_caller.items():
            caller = self._tree.spans[span_id]
            runs_several = len(set(map(name_of, own))) > 1 and "remote" not in caller.markers
            only_tools = all(call.kind == "tool" for call in own)
            if only_tools or runs_several or name_of(caller) in self._known:
                self._add(caller, own)

    def _add_nested(self, parent: Observation, steps: list[Observation]) -> None:
        """Looks inside a lone agent or task, because its parent may be a mere wrapper."""
        seen = set(map(name_of, steps))
        while len(set(map(name_of, steps))) == 1 and steps[0].kind != "tool":
            inner = (each for step in steps for each in self._steps_in(step, only_calls=True))
            steps = [each for each in inner if name_of(each) not in seen]
            seen.update(map(name_of, steps))
            self._add(parent, steps)
            self.nested[parent.span_id].update(filter(None, map(name_of, steps)))

    def _add_plain_spans(self, tops: list[Observation]) -> None:
        """With no agent or tool span, the outermost span is the workflow, unless it only serves a
        request by calling one function."""
        for span in self._nearest(tops, only_calls=False):
            steps = self._steps_in(span, only_calls=False)
            if "remote" in span.markers and len(steps) == 1 and name_of(span) not in self._known:
                span, steps = steps[0], self._steps_in(steps[0], only_calls=False)
            if self._takes_endpoints or not _is_request(span) or name_of(span) in self._known:
                self._add(span, steps)

    def _add(self, parent: Observation, steps: list[Observation]) -> None:
        name = name_of(parent)
        is_stray_node = "step" in parent.markers and "begins" not in parent.markers
        if name and COVERED not in parent.rule_ids and not is_stray_node:
            self.parents[parent.span_id] = parent
            self.steps[name].update({*filter(None, map(name_of, steps))} - {name})

    def _steps_in(self, parent: Observation, only_calls: bool) -> list[Observation]:
        below = self._children.get(parent.span_id, [])
        return [*self._nearest(below, only_calls, passing=name_of(parent))]

    def _nearest(
        self, spans: list[Observation], only_calls: bool, passing: str | None = None
    ) -> Iterator[Observation]:
        """Yields the outermost named spans at or below these. With `passing`, the name of the
        parent whose steps are wanted, it looks through requests and spans of that name."""
        pending = list(spans)
        while pending:
            span = pending.pop()
            name = name_of(span)
            is_passed = passing and (name == passing or _is_request(span))
            if COVERED in span.rule_ids or (
                name and not is_passed and (span.kind or not only_calls)
            ):
                yield span
            else:
                pending += self._children.get(span.span_id, ())

    def _named_ancestor(self, span: Observation) -> Observation | None:
        above = self._tree.spans.get(self._tree.above[span.span_id])
        while above and not above.rule_ids:
            above = self._tree.spans.get(self._tree.above[above.span_id])
        return above
