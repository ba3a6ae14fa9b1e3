"""Turns one call of a branch into facts, usually a single receipt."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from otelquorum.policy.core.attribution import Call, Parent
from otelquorum.policy.core.check import Check
from otelquorum.policy.core.model import Workflow
from otelquorum.policy.core.observation import Observation
from otelquorum.quorum.facts import (
    BadFact,
    DataLoss,
    Decline,
    Expansion,
    Flaw,
    ItemCount,
    Receipt,
    Sighting,
    StopReason,
)
from otelquorum.quorum.manifest import Branch

BranchFact = Receipt | Expansion | ItemCount | Decline | Sighting | DataLoss | BadFact
_WHOLE_NUMBER = re.compile(r"\s*([0-9]{1,15})(?:\.0*)?\s*")


def facts_of_call(call: Call, workflow: Workflow, trace_id: str) -> Iterator[BranchFact]:
    """Yields the call's receipts, or a decline if a person refused it. A paused call has none."""
    spans, branch = call.spans, workflow.manifest.by_id[call.branch_id]
    yield from unreadable_facts(spans, "receipt", trace_id, call.branch_id)
    if "declined" in spans[0].markers:
        if branch.approval:
            yield Decline(branch_id=branch.id, by="a person", **_at_start(spans[0], trace_id))
        if branch.approval or not spans[0].failed:
            return
    if call.holds.is_held:
        return
    check = workflow.by_id[call.branch_id].compiled_check
    items = {_item(span, branch) for span in spans} - {None} if branch.each else ()
    if len(items) <= 1:
        yield from _receipts(call, check, next(iter(items), None), trace_id)
        return
    for span in spans:  # one span of the branch's name wraps the calls of several items
        if (item := _item(span, branch)) or span.has_failed:
            yield from _receipts(Call(branch.id, [span]), check, item, trace_id)


def started_items(parent: Parent, trace_id: str) -> Iterator[Expansion]:
    """Yields an expansion for each item whose call has not ended, so that the item is owed."""
    for call in parent.calls:
        branch = parent.workflow.manifest.by_id[call.branch_id]
        for span in call.spans if branch.each else ():
            if (span.is_open or call.holds.is_held) and (item := _item(span, branch)):
                yield Expansion(branch_id=branch.id, items=(item,), **_at_start(span, trace_id))


def item_counts(parent: Parent, trace_id: str) -> Iterator[ItemCount]:
    """Yields the expected item count of each branch with `count`, from the parent's attribute."""
    for branch in (each for each in parent.workflow.branches if each.count):
        texts = (span.items.get(branch.count or "", "") for span in parent.spans if span.items)
        numbers = (int(found[1]) for text in texts if (found := _WHOLE_NUMBER.fullmatch(text)))
        when = _at_start(parent.spans[0], trace_id)
        yield ItemCount(branch_id=branch.id, count=max(numbers, default=None), **when)


def sampling_losses(parent: Parent, trace_id: str) -> Iterator[DataLoss]:
    first = parent.spans[0]
    if "sampled" in first.markers:
        yield DataLoss(cause="sampled", **_at_start(first, trace_id))
        return
    for name in sorted({c.branch_id for c in parent.calls if "sampled" in c.spans[0].markers}):
        yield DataLoss(cause="sampled", branch_id=name, **_at_start(first, trace_id))


def unreadable_facts(
    spans: list[Observation], about: Flaw, trace_id: str, branch_id: str | None = None
) -> list[BadFact]:
    return [
        BadFact(
            span_id=span.span_id.hex(),
            about=about,
            problem=span.problem,
            branch_id=branch_id,
            **_at_start(span, trace_id),
        )
        for span in spans
        if span.problem
    ]


def _at_start(span: Observation, trace_id: str) -> dict[str, Any]:
    return {
        "at": span.start,
        "received_at": span.received_at,
        "trace_id": trace_id,
        "derived": True,
        "origin": span.origin,
    }


def _item(span: Observation, branch: Branch) -> str | None:
    return span.items.get(branch.each) if span.items else None


def _receipts(call: Call, check: Check | None, item: str | None, trace_id: str) -> list[Receipt]:
    outermost = call.spans[0]
    spans = _without_inner_retries(call.spans) if len(call.spans) > 1 else call.spans
    passed = _check_outcome(spans, check) if check else None
    failed, is_open, is_visible, latest = False, False, passed is not None, outermost
    for span in spans:
        failed |= span.failed if check else span.has_failed
        is_open |= span.is_open
        is_visible |= span.result != "unseen" or bool(span.digest)
        latest = span if span.start > latest.start else latest
    if outermost.is_open or (not failed and (is_open or "pauses" in latest.markers)):
        return []
    stop_reason: StopReason | None = None if failed else call.activity.stop_reason
    is_answered = outermost.result == "ok" or passed
    if outermost.kind == "tool" and is_answered and not call.activity.is_an_agent:
        stop_reason = None  # a tool may use a model, and handle its failure
    succeeded = not failed and not stop_reason and passed is not False
    is_unshown = "inconclusive" in outermost.markers
    last, last_turn = outermost, call.activity.last_turn
    if "delegates" in outermost.markers and last_turn and last_turn.end > outermost.end:
        last = last_turn  # its sub-agent ran in the background
    receipt = Receipt(
        at=last.end,
        received_at=last.received_at,
        trace_id=trace_id,
        derived=True,
        origin=outermost.origin,
        branch_id=call.branch_id,
        status="succeeded" if succeeded else "failed",
        started_at=outermost.start,
        attempt=outermost.attempt,
        verified=outermost.verified,
        verifier=outermost.verifier,
        item=item,
        error_type=None if succeeded else stop_reason or _error_type(spans, check),
        turn=outermost.turn.hex() if outermost.turn else None,
        inconclusive=succeeded and (is_unshown or (check is not None and passed is None)),
        result_visible=is_visible,
        stop_reason=stop_reason,
    )
    if check:
        # The digest is the check's, so that two results that both pass it do not conflict.
        digest, verified = f"check:{check.id}" if passed else None, succeeded and bool(passed)
        return [
            replace(receipt, digest=digest, verified=verified, verifier="check", checked=not failed)
        ]
    return [
        replace(
            receipt, attempt=s.attempt, digest=s.digest, verified=s.verified, verifier=s.verifier
        )
        for s in spans
        if s.digest
    ] or [receipt]


def _error_type(spans: list[Observation], check: Check | None) -> str | None:
    """Returns the type of a failed call's error: the outermost that a span names, if any."""
    if any(span.failed for span in spans):
        return next((span.error_type for span in spans if span.error_type), None)
    return "check_failed" if check else "error_result"


def _without_inner_retries(spans: list[Observation]) -> list[Observation]:
    """Drops inner attempts that a tool retried successfully, so that the last attempt decides."""
    if spans[0].kind != "tool":
        return spans
    retries = (span.start for span in spans[1:] if not span.has_failed and not span.is_open)
    last_retry = max(retries, default=0)
    return [spans[0], *(span for span in spans[1:] if span.end >= last_retry or span.digest)]


def _check_outcome(spans: list[Observation], check: Check) -> bool | None:
    """Returns the check's result, or None if no span has one. The outermost span takes precedence,
    because its result is what the caller got."""
    outcomes = [span.checks.get(check.id) if span.checks else None for span in spans]
    known = [outcome for outcome in outcomes if outcome is not None]
    return outcomes[0] if outcomes[0] is not None else all(known) if known else None
