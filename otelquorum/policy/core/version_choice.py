"""Chooses which version of the policy judges each run of a trace.

It is the oldest version that read any span of the run. A daemon matches spans against its own
version and earlier ones, so only that version is sure to have matched them all.
"""

from collections.abc import Callable, Mapping, Sequence

from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import ROOT, TraceFragment
from otelquorum.policy.core.segments import Derived, Segment, segments_of


def derive(
    trace_id: str,
    fragments: Sequence[TraceFragment],
    policy_of: Callable[[int], Policy],
    pinned: Mapping[bytes, int],
    tolerance: int,
    now: int,
) -> Derived:
    """Derives a trace's segments, each under its own policy version. `pinned` maps a known
    segment's first span id to the version that it had before."""
    whole = TraceFragment()
    for fragment in fragments:
        whole.extend(fragment)
    versions = sorted({*(fragment.policy for fragment in fragments), *pinned.values()})
    oldest = _oldest_versions(fragments) if len(versions) > 1 else {}
    kept: dict[bytes, Segment] = {}
    unseen, due_times = [], []
    for version in versions:
        derived = segments_of(trace_id, whole, policy_of(version), tolerance, now)
        for segment in derived.segments:
            key = segment.span_ids[0]
            wanted = min(oldest.get(key, version), pinned.get(key, versions[-1]))
            is_back = wanted < version and _has_workflow(policy_of(max(0, wanted - 1)), segment)
            if key not in kept and (wanted == version or is_back):
                segment.policy, kept[key] = version, segment
        unseen += [pair for pair in derived.unseen if kept.get(pair[0].span_ids[0]) is pair[0]]
        due_times.append(derived.due_at)
    return Derived([*kept.values()], min(filter(None, due_times), default=None), unseen)


def _has_workflow(policy: Policy, segment: Segment) -> bool:
    """Whether this version has the segment's workflow. If a version dropped a workflow and the next
    restored it, its spans were still matched in between."""
    return any(workflow.manifest.text == segment.manifest for workflow in policy.workflows)


def _oldest_versions(fragments: Sequence[TraceFragment]) -> dict[bytes, int]:
    """Maps each span id to the oldest version that read the span or any of its descendants."""
    in_order = [(c.policy, c.parent_ids()) for c in sorted(fragments, key=lambda c: c.policy)]
    parents = {key: parent for _, own in in_order for key, parent in own.items()}
    oldest: dict[bytes, int] = {ROOT: 0}
    for version, own in in_order:
        for key in own:
            while key not in oldest:
                oldest[key] = version
                key = parents.get(key, ROOT)
    return oldest
