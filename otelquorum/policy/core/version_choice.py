"""Chooses which version of the policy judges each run of a trace.

It is the version that was in force when the run began. A daemon matches spans against its own
version and earlier ones, so it can be no newer than the oldest version that read any of the run.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import ROOT, Observation, TraceFragment
from otelquorum.policy.core.segments import Derived, Segment, missing_branches, segments_of
from otelquorum.quorum.facts import Receipt
from otelquorum.quorum.manifest import parse_manifest


class History(Protocol):
    """The stored versions of the policy."""

    def policy(self, version: int) -> Policy: ...

    def version_at_start(self, span: Observation, reader: int) -> int:
        """Returns the version in force when the span began, if the span was matched against it.
        Otherwise returns `reader`, the version that read the span."""


def derive(
    trace_id: str,
    fragments: Sequence[TraceFragment],
    history: History,
    pinned: Mapping[bytes, int],
    tolerance: int,
    now: int,
) -> Derived:
    """Derives a trace's segments, each under its own policy version. `pinned` maps a known
    segment's first span id to the version that it had before."""
    whole = TraceFragment()
    for fragment in fragments:
        whole.extend(fragment)
    readers = {*(fragment.policy for fragment in fragments), *pinned.values()}
    began_under = _versions_before_a_reload(fragments, history)
    derived = {
        version: segments_of(trace_id, whole, history.policy(version), tolerance, now)
        for version in sorted({*readers, *began_under.values()})
    }
    oldest = _oldest_versions(fragments) if len(derived) > 1 else {}
    kept: dict[bytes, Segment] = {}
    earlier: dict[bytes, Segment] = {}
    for version, each in derived.items():
        for segment in each.segments:
            key, segment.policy = segment.span_ids[0], version
            wanted = min(oldest.get(key, version), pinned.get(key, max(readers)))
            is_back = wanted < version and _has_workflow(
                history.policy(max(0, wanted - 1)), segment
            )
            if key not in kept and (wanted == version or is_back):
                kept[key] = segment
            elif version < wanted and version == began_under.get(segment.start):
                earlier[key] = segment
    for key, segment in earlier.items():
        if key not in kept or not _follows_newer_version(segment, kept[key]):
            kept[key] = segment
    unseen = [
        (segment, branch)
        for each in derived.values()
        for segment, branch in each.unseen
        if kept.get(segment.span_ids[0]) is segment
    ]
    due_at = min((each.due_at for each in derived.values() if each.due_at), default=None)
    return Derived([*kept.values()], due_at, unseen)


def _versions_before_a_reload(
    fragments: Sequence[TraceFragment], history: History
) -> dict[int, int]:
    """Maps the start time of each matched span that began before a reload, and arrived after it, to
    the version in force at that time."""
    return {
        span.start: version
        for fragment in fragments
        for span in fragment.observations
        if span.service
        and (version := history.version_at_start(span, fragment.policy)) != fragment.policy
    }


def _follows_newer_version(older: Segment, newer: Segment) -> bool:
    """Whether the run lacks a branch under the older version, and calls one that only the newer
    version knows. Its code was deployed just before the policy, or its clock is behind."""
    before, after = (
        {fact.branch_id for fact in each.facts if isinstance(fact, Receipt)}
        for each in (older, newer)
    )
    manifest = parse_manifest(older.manifest)
    return bool(after - before and missing_branches(manifest, older.facts, older.start))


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
