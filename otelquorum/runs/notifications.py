"""What the webhook says of a run: once for each bad state that it settles in, and when it heals."""

from typing import Literal

import msgspec

from otelquorum.quorum.facts import ClaimStatus
from otelquorum.quorum.states import OPEN_STATES, BranchStatus, Reason, State
from otelquorum.store.rows import RunRow

_MOST_LISTED = 1000


class Uncovered(msgspec.Struct):
    id: str
    required: bool
    status: BranchStatus


class Notification(msgspec.Struct):
    """A stored format."""

    type: Literal["run.bad", "run.healed"]
    run_id: str
    workflow: str | None
    state: State
    reason: Reason
    claim: ClaimStatus | None
    explanation: str
    branches: list[Uncovered]
    labels: dict[str, str]
    trace_ids: list[str]


def notification_for(run: RunRow) -> Notification | None:
    """For a settled run. Nothing, if what was last announced still holds."""
    verdict = run.verdict
    if verdict.state in OPEN_STATES or run.notified_state == state_to_notify(run):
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
        [Uncovered(each.id, each.required, each.status) for each in uncovered[:_MOST_LISTED]],
        verdict.labels,
        verdict.trace_ids[:_MOST_LISTED],
    )


def state_to_notify(run: RunRow) -> State | None:
    return run.verdict.state if run.verdict.alarming else None
