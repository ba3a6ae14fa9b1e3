"""Stitches segments into runs across pauses and resumes, and produces each run's facts."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from otelquorum.policy.core.segments import Segment, ancestry_error, missing_branches
from otelquorum.quorum.facts import BadFact, Claim, DataLoss, Fact, Freeze, ModelUse, Pause, Resume
from otelquorum.quorum.manifest import parse_manifest
from otelquorum.quorum.origins import environments_differ


def order(segment: Segment) -> tuple[int, str]:
    return segment.start, segment.trace_id + segment.span_ids[0].hex()


def continues(earlier: Segment, later: Segment, tolerance: int) -> bool:
    """Whether `later` resumes `earlier`, the previous segment in its thread. Sharing a thread is
    not enough, because one conversation turn's work must not cover the next turn's."""
    if later.thread is None or later.thread != earlier.thread:
        return False
    if earlier.end > later.start + tolerance or environments_differ(earlier.origin, later.origin):
        return False
    if later.opening == "restarts":
        return True
    if later.opening == "same_call":
        return later.trace_id != earlier.trace_id
    if later.opening == "resumes" and later.named:
        return True
    for branch_id, held in earlier.held_steps.items():
        if set(held).isdisjoint(later.steps.get(branch_id, held)) and not later.named:
            return False  # the held branch ran, but as a new step
    return earlier.ending == "paused" and (later.opening != "begins" or later.named)


def _is_repair_turn(segment: Segment) -> bool:
    """Whether its sender named the run, and said that this parent continues it."""
    return segment.named and segment.opening == "restarts"


def _repairs(earlier: Segment, later: Segment, tolerance: int) -> bool:
    """For two segments of one run. They need no thread in common, because the first parent may
    have had no id until the daemon gave it one."""
    return (
        _is_repair_turn(later)
        and earlier.end <= later.start + tolerance
        and not environments_differ(earlier.origin, later.origin)
        and parse_manifest(earlier.manifest).workflow == parse_manifest(later.manifest).workflow
    )


def chains_of(segments: Iterable[Segment], tolerance: int) -> list[list[Segment]]:
    """Groups segments into chains in which each segment resumes the one before it."""
    chains: list[list[Segment]] = []
    latest: dict[str | None, dict[str, list[Segment]]] = {}  # by thread, then by environment
    for segment in sorted(segments, key=order):
        of_thread = latest.setdefault(segment.thread, {})
        continued = (each for each in of_thread.values() if continues(each[-1], segment, tolerance))
        chain = next(continued, None)
        if chain is None and chains and _repairs(chains[-1][-1], segment, tolerance):
            chain = of_thread[segment.environment] = chains[-1]
        if chain is None:
            chain = of_thread[segment.environment] = []
            chains.append(chain)
        chain.append(segment)
    return chains


def facts_of(segments: Iterable[Segment], frozen: str | None, tolerance: int) -> list[Fact]:
    """Returns the facts of the run that these segments make up. `frozen` is the manifest that the
    run already has, if any; it overrides the current policy."""
    facts: list[Fact] = []
    has_expired_segments = frozen is not None
    for chain in chains_of(segments, tolerance):
        manifest = parse_manifest(chain[0].manifest)
        frozen = frozen or chain[0].manifest
        if parse_manifest(frozen).workflow == manifest.workflow:
            manifest = parse_manifest(frozen)
        first, last = chain[0], chain[-1]
        reports = [
            fact
            for segment in chain
            for fact in segment.facts
            if isinstance(fact, BadFact | DataLoss) or fact.branch_id in manifest.branch_ids
        ]
        # The run keeps the facts of spans that have expired, so a repair turn can continue those.
        resumes = has_expired_segments and _is_repair_turn(first)
        freeze = Freeze(
            manifest=manifest.text,
            presumed=first.presumed,
            resumes=resumes,
            service_version=first.service_version,
            conversation_id=first.conversation_id,
            **_at_start(first),
        )
        facts += [freeze, *reports]
        facts += [ModelUse(models=each.models, **_at_start(each)) for each in chain if each.models]
        for earlier, later in pairwise(chain):
            was_claim = earlier.ending in ("success", "error") and _is_repair_turn(later)
            facts.append(Pause(was_claim=was_claim, **_at_end(earlier)))
        facts += [Resume(**_at_start(segment)) for segment in chain[1:]]
        if last.ending == "paused":
            facts.append(Pause(**_at_end(last)))
        elif last.ending != "open":
            stop_reason = last.stop_reason if last.ending == "success" else None
            ending: dict[str, Any] = {"stop_reason": stop_reason, "presumed": last.streams}
            facts.append(Claim(status=last.ending, **ending, **_at_end(last)))
        if first.opening in ("resumes", "restarts") and last.ending == "success" and not resumes:
            problem = "its parent resumes a pause, or a run id, that no span has shown"
            facts += [
                ancestry_error(first, problem, name)
                for name in missing_branches(manifest, reports, first.start)
            ]
    return facts


def _at_start(segment: Segment) -> dict[str, Any]:
    return _dated(segment, segment.start, segment.start_received_at)


def _at_end(segment: Segment) -> dict[str, Any]:
    return _dated(segment, segment.end, segment.end_received_at)


def _dated(segment: Segment, at: int, received_at: int) -> dict[str, Any]:
    sent = {"trace_id": segment.trace_id, "origin": segment.origin}
    return {"at": at, "received_at": received_at, "derived": True, **sent}
