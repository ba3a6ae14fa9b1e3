"""The rows as Python sees them, in the order of their tables' columns."""

from typing import NamedTuple

import msgspec

from otelquorum.policy.core.observation import Observation
from otelquorum.policy.core.segments import Segment
from otelquorum.quorum.facts import Origin
from otelquorum.quorum.states import Reason, State
from otelquorum.quorum.verdict import Verdict

UNKNOWN_WORKFLOW = "unknown"  # what a run with no manifest is counted and listed as


class CounterKey(NamedTuple):
    metric: str
    workflow: str
    branch: str = ""
    outcome: str = ""  # a run's state or a branch's status


# What a run was counted as: a series without its workflow, which a revision may change.
Counted = tuple[str, str, str]


class RunRow(msgspec.Struct, kw_only=True):
    id: int
    run_id: str
    created_at: int
    verdict: Verdict
    settled: bool
    settling_since: int | None  # None until a claim or the deadline lets the verdict settle
    due_at: int | None  # when time alone next changes this row
    changes: int  # the number of history rows
    counted: frozenset[Counted]
    service: str  # which opened it, and whose caps it is under; "" if the daemon did
    open_facts: int  # 0 once it has a claim or is past its deadline
    is_overflow: bool  # its workflow found no room for series of its own
    kept_from: int  # retention counts from here: its deadline, or a later change
    notified_state: State | None  # the bad state that the webhook last gave
    series: str | None = None  # its key in the counters, if that is not its workflow's name
    backdated: bool = False  # `created_at` is out of order with `id`

    @property
    def needs_person(self) -> bool:
        return self.settled and self.verdict.alarming and not self.verdict.acknowledged

    @property
    def has_ever_settled(self) -> bool:
        """It is settled, or was counted before, so that people may have acted on it."""
        return self.settled or bool(self.counted)


class Transition(NamedTuple):
    at: int
    state: State
    reason: Reason
    explanation: str


class Watermark(NamedTuple):
    reached: int  # the end of the service's newest span
    heard_at: int
    lag: int  # the worst in the period of `heard_at`
    earlier_lag: int  # and in the one before


class BranchSource(NamedTuple):
    workflow: str
    branch: str
    origin: Origin
    first_seen_at: int
    seen_at: int
    ratio: float | None  # the share of its spans that a sampler keeps


class LabelSet(NamedTuple):
    workflow: str
    labels: dict[str, str]


class Tombstone(NamedTuple):
    at: int
    purged_until: int  # a fact dated no later than this is a replay
    is_shed: bool


class NotificationRow(NamedTuple):
    id: int
    created_at: int
    attempts: int
    notice: str


class PolicyRow(NamedTuple):
    id: int
    adopted_at: int
    policy: str


class TraceRow(msgspec.Struct):
    id: int
    trace_id: str
    policy: int  # the version under which its first span was read
    spans: int  # as sent, with repeats
    has_match: bool
    has_parent: bool
    due_at: int | None  # when to derive its facts again
    expires_at: int
    pruned_at: int | None = None  # when its old spans were last deleted

    @property
    def is_long(self) -> bool:
        """Its spans have a row each."""
        return self.pruned_at is not None


class SpanRow(NamedTuple):
    span_id: bytes
    position: int
    parent_id: bytes
    policy: int
    due_at: int | None
    seen: Observation | None


class LoneSpan(NamedTuple):
    trace: int
    label: str
    service: str
    start: int


class SegmentRow(NamedTuple):
    trace: int
    policy: int
    run_id: str
    segment: Segment


class Due(NamedTuple):
    """The next time at which each kind of work is due."""

    review: int | None
    derivation: int | None
    purge: int | None
    schedule: int | None
    inbox: int | None  # when its oldest row came


class RunFilter(NamedTuple):
    state: State | None = None
    workflow: str | None = None
    unacknowledged: bool = False
    start: int | None = None  # of the window in which it was opened
    end: int | None = None
    search: str | None = None  # how its id begins, or one of its trace ids
    gap: tuple[str, str] | None = None  # a branch and its status, as `gap_counts` counts them


class ScheduleRow(NamedTuple):
    workflow: str
    entry: str
    since: int
    due_at: int
