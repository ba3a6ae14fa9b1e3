"""The states, reasons and statuses of a verdict, and the tolerances that it is judged with."""

from typing import Literal, get_args

import msgspec

from otelquorum.common.times import DAY, MILLISECOND, SECOND

State = Literal[
    "waiting",
    "ready_to_finalize",
    "complete",
    "false_complete",
    "incomplete",
    "unverified",
    "uncertain",
]
Reason = Literal[
    "shed",
    "invalid_manifest",
    "conflicting_manifests",
    "no_manifest",
    "run_id_reused",
    "clock_untrusted",
    "unknown_branch",
    "conflicting_receipts",
    "unknown_ancestry",
    "invalid_fact",
    "too_many_facts",
    "sampled",
    "restored",
    "shared_task",
    "never_started",
    "required_failed",
    "declined",
    "stale",
    "no_digest",
    "not_verified",
    "parent_failed",
    "stopped_early",
    "quorum_met",
    "missing_required",
    "out_of_order",
    "finished_after_claim",
    "optional_quorum_not_met",
    "deadline_expired",
    "paused",
    "awaiting_receipts",
]
BranchStatus = Literal[
    "covered",
    "missing",
    "stale",
    "conflict",
    "failed",
    "no_digest",
    "not_verified",
    "late",
    "out_of_order",
    "declined",
]
Assurance = Literal["outcome", "activity"]

STATES: tuple[State, ...] = get_args(State)
OPEN_STATES: tuple[State, ...] = ("waiting", "ready_to_finalize")
BAD_STATES = tuple(state for state in STATES if state not in (*OPEN_STATES, "complete"))
BRANCH_STATUSES: tuple[BranchStatus, ...] = get_args(BranchStatus)


class Tolerances(msgspec.Struct, frozen=True):
    """The allowances for clock skew and for pauses, in nanoseconds."""

    clock_tolerance: int = 250 * MILLISECOND
    max_clock_ahead: int = 5 * SECOND
    max_pause: int = DAY


DEFAULT_TOLERANCES = Tolerances()


class ItemVerdict(msgspec.Struct, frozen=True, gc=False):
    """The status of one item of a fan-out."""

    id: str | None  # None: a failure that named no item
    status: BranchStatus


class Items(msgspec.Struct, frozen=True, gc=False):
    """The item counts of a fan-out branch."""

    total: int
    covered: int
    needed: int
    some_unnamed: bool  # a receipt named no item, so it covered nothing
    uncovered: list[ItemVerdict]  # without the items that are known only from a count
    declared: bool | None = None  # False: `total` is what was seen, and there may be more


class BranchVerdict(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The status of one branch."""

    id: str
    required: bool  # given the facts so far
    status: BranchStatus
    items: Items | None = None
    result_visible: bool = True  # False: a policy saw its calls, but not what they returned
    in_unmet_quorum: bool = False  # it is not covered, and its group or quorum is not met

    @property
    def is_gap(self) -> bool:
        """Whether it keeps the run from being complete."""
        return self.status != "covered" and (self.required or self.in_unmet_quorum)
