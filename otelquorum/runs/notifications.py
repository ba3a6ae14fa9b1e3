"""Builds and routes notifications: one per bad state that a run settles in, one when it heals."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from otelquorum.quorum.facts import ClaimStatus
from otelquorum.quorum.states import OPEN_STATES, BranchStatus, Reason, State
from otelquorum.runs.config import Route
from otelquorum.runs.counters.rules import is_new_alarm
from otelquorum.store.rows import RunRow

_MAX_LISTED = 1000


class UncoveredBranch(msgspec.Struct):
    """A branch that is not covered, as a notification lists it."""

    id: str
    required: bool
    status: BranchStatus


class Notification(msgspec.Struct):
    """What is reported about one run. It is queued as JSON, so this is a stored format."""

    type: Literal["run.bad", "run.healed"]
    run_id: str
    workflow: str | None
    state: State
    reason: Reason
    claim: ClaimStatus | None
    explanation: str
    branches: list[UncoveredBranch]
    labels: dict[str, str]
    trace_ids: list[str]
    context: dict[str, str | list[str] | None]
    error_types: tuple[str, ...]


def notification_for(run: RunRow) -> Notification | None:
    """Returns the notification for a settled run, or None if the last one sent is still true."""
    verdict = run.verdict
    if verdict.state in OPEN_STATES or (verdict.state == "uncertain" and not verdict.alarming):
        return None
    if run.notified_state == state_to_notify(run) and not is_new_alarm(verdict, run.counted):
        return None
    uncovered = [branch for branch in verdict.branches if branch.status != "covered"]
    uncovered.sort(key=lambda branch: not branch.required)
    return Notification(
        "run.bad" if verdict.alarming else "run.healed",
        run.run_id,
        verdict.workflow,
        verdict.state,
        verdict.reason,
        verdict.claim,
        verdict.explanation,
        [UncoveredBranch(each.id, each.required, each.status) for each in uncovered[:_MAX_LISTED]],
        verdict.labels,
        verdict.trace_ids[:_MAX_LISTED],
        verdict.context.view(),
        verdict.context.error_types,
    )


def destinations_of(notification: Notification, routes: Iterable[Route]) -> list[str]:
    return [
        route.destination
        for route in routes
        if (route.wants_recoveries or notification.type == "run.bad")
        and all(notification.labels.get(name) in values for name, values in route.labels)
    ]


def state_to_notify(run: RunRow) -> State | None:
    return run.verdict.state if run.verdict.alarming else None
