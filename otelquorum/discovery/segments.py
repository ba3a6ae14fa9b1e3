"""Derives a trace's runs with the policy engine, under a policy made from the trace's outline."""

from collections import defaultdict
from collections.abc import Container
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from otelquorum.common.times import DAY, LATEST, SECOND
from otelquorum.discovery.parents import Outline, without_covered_runs, without_internal_names
from otelquorum.discovery.reading import is_count_key, item_digest, name_of
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import Observation, TraceFragment
from otelquorum.policy.core.segments import Segment, segments_of
from otelquorum.quorum.facts import BadFact, Receipt, Sighting
from otelquorum.quorum.states import DEFAULT_TOLERANCES

TOLERANCE = DEFAULT_TOLERANCES.clock_tolerance
MAX_STEPS_PER_RUN = 200

_MAX_WORKFLOWS_PER_TRACE = 200
_LONGEST_EXPORT_DELAY = 10 * SECOND
# A branch that no span matches. The engine then says whether an absent branch could be trusted.
_PROBE = "a branch that no span has, as this is prose."


class FanOut(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """How one run's calls of a step differ. This class is a stored format."""

    key: str  # an attribute that every call has, with a different value for each item
    items: int
    has_failed_item: bool
    count_keys: tuple[str, ...]  # the parent's attributes that equal the number of items


class FoundSegment(msgspec.Struct, array_like=True):
    """A segment of a discovered workflow. This class is a stored format."""

    workflow: str
    segment: Segment
    is_agent: bool  # a framework marks its parent as an agent, and it called a model
    is_partial: bool  # some of its spans may be lost, so an absent step proves nothing
    streams: bool  # a step outlived the parent's span
    parent_end: int
    fan_outs: dict[str, list[FanOut]]
    nested: list[str]  # the steps that ran inside its only direct step


def find_segments(
    trace_id: str,
    trace: TraceFragment,
    known: Container[str] = (),
    skipped_at: int = 0,
    is_chosen: bool = False,
) -> list[FoundSegment]:
    """Returns the trace's ended segments. `known` and `is_chosen` are as for `Outline`, and
    `skipped_at` is the last time at which a span of the trace may have been dropped."""
    trace = without_internal_names(without_covered_runs(trace))
    outline = Outline(trace, known, is_chosen)
    entries = tuple(
        (name, tuple(sorted(outline.steps[name])[:MAX_STEPS_PER_RUN]))
        for name in sorted(outline.steps)[:_MAX_WORKFLOWS_PER_TRACE]
    )
    if not entries:
        return []
    segments = _derive(trace_id, trace, _policy(entries, streams=False))
    outlived = {each.span_ids[0] for each in segments if _is_outlived(each)}
    if outlived:
        streamed = _derive(trace_id, trace, _policy(entries, streams=True))
        segments = [each for each in segments if each.span_ids[0] not in outlived]
        segments += [each for each in streamed if each.span_ids[0] in outlived]

    with_items = defaultdict(list)
    for span in trace.observations:
        if span.items and not span.is_open:
            with_items[name_of(span), span.start].append(span)
    found, has_model = [], any(span.kind == "model" for span in trace.observations)
    for segment in segments:
        parent = outline.parents.get(segment.span_ids[0])
        if parent is None or not (name := name_of(parent)):
            continue
        first_arrival = segment.end_received_at - (segment.end - segment.start)
        if first_arrival - _LONGEST_EXPORT_DELAY < skipped_at:
            continue
        found.append(
            FoundSegment(
                name,
                segment,
                is_agent=has_model and parent.kind == "agent",
                is_partial=any(map(_raises_doubt, segment.facts)),
                streams=parent.span_id in outlived,
                parent_end=parent.end if parent.span_id in outlived else segment.end,
                fan_outs=_fan_outs(segment, parent, with_items) if with_items else {},
                nested=sorted(outline.nested[parent.span_id]),
            )
        )
    return found


def receipts_by_step(segments: list[Segment]) -> dict[str, list[Receipt]]:
    found = defaultdict(list)
    for fact in (fact for segment in segments for fact in segment.facts):
        if isinstance(fact, Receipt):
            found[fact.branch_id].append(fact)
    return found


@lru_cache(4096)
def _policy(entries: tuple[tuple[str, tuple[str, ...]], ...], streams: bool) -> Policy:
    workflows = [
        {"name": name, "timeout": DAY // SECOND, "streams": streams, "branches": [*steps, _PROBE]}
        for name, steps in entries
    ]
    return Policy.model_validate({"workflows": workflows})


def _derive(trace_id: str, trace: TraceFragment, policy: Policy) -> list[Segment]:
    """Spans keep only the names that the policy has, as they would under a real one."""
    spans = [
        span if policy.rules.keys() >= {*span.rule_ids} else _with_rules(span, policy)
        for span in trace.observations
    ]
    trace = TraceFragment(trace.parent_edges, spans)
    segments = segments_of(trace_id, trace, policy, TOLERANCE, LATEST).segments
    return [each for each in segments if each.ending != "open"]


def _with_rules(span: Observation, policy: Policy) -> Observation:
    return replace(span, rule_ids=tuple(each for each in span.rule_ids if each in policy.rules))


def _is_outlived(segment: Segment) -> bool:
    return any(
        isinstance(fact, Receipt)
        and (fact.at > segment.end + TOLERANCE or fact.started_at > segment.end)
        for fact in segment.facts
    )


def _raises_doubt(fact: object) -> bool:
    if isinstance(fact, Sighting):
        return fact.how == "no_messages"
    return isinstance(fact, BadFact) and fact.about == "ancestry"


def _fan_outs(
    segment: Segment,
    parent: Observation,
    with_items: dict[tuple[str | None, int], list[Observation]],
) -> dict[str, list[FanOut]]:
    counts = {key: value for key, value in (parent.items or {}).items() if is_count_key(key)}
    found: defaultdict[str, list[FanOut]] = defaultdict(list)
    for step, receipts in receipts_by_step([segment]).items():
        starts = {receipt.started_at for receipt in receipts}
        by_id = {s.span_id: s for start in starts for s in with_items.get((step, start), ())}
        if len(by_id) != len(receipts):
            continue
        calls = sorted(by_id.values(), key=lambda span: span.start)
        for key in sorted(calls[0].items or ()):
            values = [(call.items or {}).get(key) for call in calls]
            if None in values or is_count_key(key):
                continue
            last_calls = dict(zip(values, calls, strict=True))
            total = item_digest(str(len(last_calls)))
            has_failed = any(call.has_failed for call in last_calls.values())
            count_keys = tuple(key for key, value in sorted(counts.items()) if value == total)
            found[step].append(FanOut(key, len(last_calls), has_failed, count_keys))
    return found
