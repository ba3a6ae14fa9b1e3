"""Finds the past runs that a draft would flag, by giving their shapes to the verdict engine."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from otelquorum.common.times import EARLIEST, SECOND
from otelquorum.discovery.history import History
from otelquorum.discovery.profile import Profile
from otelquorum.discovery.shape import Shape, Step
from otelquorum.policy.core.model import PolicyBranch, Workflow
from otelquorum.quorum.facts import Claim, Fact, Freeze, ItemCount, Receipt
from otelquorum.quorum.verdict import judge

_Outcome = tuple[str, str, list[tuple[str, str]]]


class Finding(NamedTuple):
    """A past run that a draft would not call complete."""

    trace_id: str
    state: str
    reason: str
    gaps: list[tuple[str, str]]  # each branch with its status


def backtest(entry: dict[str, Any], history: History, profile: Profile) -> list[Finding]:
    """Returns the findings, newest first. Paused runs and those with lost spans are left out."""
    text = msgspec.json.encode(entry)
    outcomes = [
        _judge(text, shape) if profile.is_whole(shape) else None for shape in history.shapes
    ]
    runs = sorted(history.runs, key=lambda run: -run.started_at)
    return [Finding(run.trace_id, *outcome) for run in runs if (outcome := outcomes[run.shape])]


@lru_cache(256)
def _workflow(entry: bytes) -> Workflow:
    return Workflow.model_validate_json(entry)


@lru_cache(8192)
def _judge(entry: bytes, shape: Shape) -> _Outcome | None:
    if shape.ending == "open" or shape.ending == "paused":
        return None
    workflow = _workflow(entry)
    end = max((step.end for step in shape.steps), default=0) + 1
    facts: list[Fact] = [
        Freeze(manifest=workflow.manifest.text, **_at(0)),
        Claim(status=shape.ending, stop_reason=shape.stop_reason, **_at(end)),
    ]
    for step in shape.steps:
        if branch := workflow.by_id.get(step.name):
            is_late = step.is_late and not workflow.streams
            facts += _facts_of_step(step, branch, end + 1 if is_late else step.end)
    verdict = judge(facts, _at(end + 2)["at"])
    gaps: list[tuple[str, str]] = [(gap.id, gap.status) for gap in verdict.gaps]
    return None if verdict.state == "complete" else (verdict.state, verdict.reason, gaps)


def _facts_of_step(step: Step, branch: PolicyBranch, end: int) -> Iterator[Fact]:
    fan_out = step.fan_out(branch.each) if branch.each else None
    has_failed = fan_out.has_failed_item if fan_out else step.outcome == "failed"
    yield Receipt(
        branch_id=step.name,
        status="failed" if has_failed else "succeeded",
        started_at=_at(step.start)["at"],
        inconclusive=step.outcome == "unknown",
        item="items" if fan_out else None,  # one item stands for them all
        **_at(end),
    )
    if branch.count:
        is_all = fan_out and branch.count in fan_out.count_keys
        yield ItemCount(branch_id=step.name, count=1 if is_all else 2, **_at(0))


def _at(rank: int) -> dict[str, Any]:
    """Ranks become times that lie further apart than the clock tolerance."""
    time = EARLIEST + rank * SECOND
    return {"at": time, "received_at": time, "derived": True, "trace_id": "backtest"}
