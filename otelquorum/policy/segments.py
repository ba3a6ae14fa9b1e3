"""A trace's parents, each summed up as a segment. A run is one segment, or several with pauses
between them."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Literal

import msgspec

from otelquorum.policy.model import Policy
from otelquorum.policy.nesting import Call, Orphan, Parent, nest
from otelquorum.policy.observation import Chunk, Observation, Sign
from otelquorum.policy.tree import Tree
from otelquorum.quorum.facts import BadFact, Receipt, Trouble
from otelquorum.quorum.manifest import Manifest

MAX_TRACE_SPANS = 1_000_000

Ending = Literal["open", "paused", "success", "error"]
Opening = Literal["restarts", "same_call", "resumes", "begins", "unknown"]
_OPENINGS: tuple[Literal["restarts", "same_call", "resumes"], ...] = (
    "restarts",
    "same_call",
    "resumes",
)


class Segment(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A stored format."""

    own_id: str  # the run's id, unless it continues another segment
    named: bool = False  # the sender gave that id
    trace_id: str
    span_ids: list[bytes]  # its outermost span, then those that alone would be parents
    manifest: str
    thread: str | None = None
    opening: Opening
    ending: Ending
    start: int
    end: int
    start_received_at: int
    end_received_at: int
    facts: list[Receipt | BadFact]


def segments_of(trace_id: str, trace: Chunk, policy: Policy, tolerance: int) -> list[Segment]:
    tree = Tree(trace)
    parents, orphans = nest(tree, policy)
    orphans.sort(key=lambda orphan: orphan.span.start)
    starts = [orphan.span.start for orphan in orphans]
    segments = []
    for parent in parents:
        segment = _sum_up(trace_id, parent, tree)
        if segment.ending != "open":
            first = bisect_left(starts, segment.start - tolerance)
            nearby = orphans[first : bisect_right(starts, segment.end + tolerance)]
            problem = "a span between such a span and its parent has not arrived"
            for branch_id in _in_doubt(parent, segment, nearby, tree):
                segment.facts.append(doubt(segment, problem, branch_id))
        if len(trace) >= MAX_TRACE_SPANS:
            segment.facts.append(doubt(segment, f"its trace has over {MAX_TRACE_SPANS:,} spans"))
        segments.append(segment)
    return segments


def doubt(segment: Segment, problem: str, branch_id: str | None = None) -> BadFact:
    return BadFact(
        at=segment.start,
        received_at=segment.end_received_at,
        trace_id=segment.trace_id,
        derived=True,
        about="ancestry",
        problem=problem,
        branch_id=branch_id,
    )


def unmet(manifest: Manifest, facts: list[Receipt | BadFact]) -> set[str]:
    """The branches with no success, whose success would help."""
    done = {f.branch_id for f in facts if isinstance(f, Receipt) and f.status == "succeeded"}
    optional_done = sum(not b.required and b.id in done for b in manifest.branches)
    short = optional_done < manifest.optional_quorum
    return {b.id for b in manifest.branches if b.id not in done and (b.required or short)}


def _sum_up(trace_id: str, parent: Parent, tree: Tree) -> Segment:
    first, last = parent.spans[0], parent.spans[0]
    for span in parent.spans:
        if span.span_id in tree.handed_to and span.end > last.end:
            last = span
    run_id = _given_id(parent)
    if parent.outer and run_id == _given_id(parent.outer):
        run_id = None  # inherited from the caller, whose run this is not
    thread = run_id or next((span.thread for span in parent.spans if span.thread), None)
    facts = [fact for call in parent.calls for fact in _facts_of(call, trace_id)]
    facts += _unreadable(parent.spans, "claim", trace_id)
    key = f"{parent.workflow.name}\0{thread}".encode()
    return Segment(
        own_id=run_id or f"{trace_id}-{first.span_id.hex()}",
        named=run_id is not None,
        trace_id=trace_id,
        span_ids=[first.span_id, *parent.absorbed],
        manifest=parent.workflow.manifest.text,
        thread=thread and hashlib.sha256(key).hexdigest()[:32],
        opening=_opening(parent),
        ending=_ending(parent, tree, facts),
        start=first.start,
        end=last.end,
        start_received_at=first.received_at,
        end_received_at=last.received_at,
        facts=facts,
    )


def _given_id(parent: Parent) -> str | None:
    return next((span.run_id for span in parent.spans if span.run_id), None)


def _has(spans: list[Observation], sign: Sign) -> bool:
    return any(sign in span.signs for span in spans)


def _opening(parent: Parent) -> Opening:
    for sign in _OPENINGS:
        if _has(parent.spans, sign) or (sign == "resumes" and sign in parent.signs):
            return sign
    return "begins" if _has(parent.spans, "begins") else "unknown"


def _ending(parent: Parent, tree: Tree, facts: list[Receipt | BadFact]) -> Ending:
    spans = parent.spans
    if spans[0].is_open:
        return "open"
    if any(span.failed and not tree.is_held(span) for span in spans):
        return "error"
    if any(span.is_open or span.span_id in tree.handing_off for span in spans):
        return "open"
    if parent.held or _has(spans, "pauses"):
        return "paused"
    if _has(spans, "may_pause") and unmet(parent.workflow.manifest, facts):
        return "paused"
    return "success"


def _facts_of(call: Call, trace_id: str) -> Iterator[Receipt | BadFact]:
    spans, outermost = call.spans, call.spans[0]
    yield from _unreadable(spans, "receipt", trace_id, call.branch_id)
    if call.held or outermost.is_open:
        return
    failed = any(span.failed for span in spans)
    latest = max(spans, key=lambda span: span.start) if len(spans) > 1 else outermost
    if not failed and ("pauses" in latest.signs or any(span.is_open for span in spans)):
        return
    for evidence in [span for span in spans if span.digest] or [outermost]:
        yield Receipt(
            at=outermost.end,
            received_at=outermost.received_at,
            trace_id=trace_id,
            derived=True,
            branch_id=call.branch_id,
            status="failed" if failed else "succeeded",
            started_at=outermost.start,
            attempt=evidence.attempt,
            digest=evidence.digest,
            verified=evidence.verified,
            verifier=evidence.verifier,
        )


def _unreadable(
    spans: list[Observation], about: Trouble, trace_id: str, branch_id: str | None = None
) -> list[BadFact]:
    return [
        BadFact(
            at=span.start,
            received_at=span.received_at,
            trace_id=trace_id,
            derived=True,
            span_id=span.span_id.hex(),
            about=about,
            problem=span.problem,
            branch_id=branch_id,
        )
        for span in spans
        if span.problem
    ]


def _in_doubt(parent: Parent, segment: Segment, orphans: list[Orphan], tree: Tree) -> list[str]:
    """The branches whose status an orphan would change, were it this parent's. One that changes
    nothing raises no doubt: it is most often the work of another run that has not ended."""
    if not orphans:
        return []
    wanted = unmet(parent.workflow.manifest, segment.facts)
    last_success: dict[str, int] = {}
    for fact in segment.facts:
        if isinstance(fact, Receipt) and fact.status == "succeeded":
            last_success[fact.branch_id] = max(last_success.get(fact.branch_id, 0), fact.started_at)
    doubted = set()
    for span, top in orphans:
        if top != parent.top:  # else the missing ancestor is above the parent too
            is_bad = span.failed or tree.is_held(span)
            for branch_id in parent.workflow.branches_of(span.labels):
                spoils = is_bad and last_success.get(branch_id, span.end + 1) <= span.end
                if branch_id in wanted or spoils:
                    doubted.add(branch_id)
    return sorted(doubted)
