"""Python types for the tables' rows and for query parameters."""

from typing import NamedTuple

import msgspec

from otelquorum.policy.core.observation import Observation
from otelquorum.policy.core.segments import Segment
from otelquorum.quorum.facts import Origin
from otelquorum.quorum.states import Reason, State
from otelquorum.quorum.verdict import Verdict

WEBHOOK = ""  # the destination of the webhook's notifications; all others have names
UNKNOWN_WORKFLOW = "unknown"  # what a run with no manifest is counted and listed as


class CounterKey(NamedTuple):
    """Identifies one stored metric series."""

    metric: str
    workflow: str
    branch: str = ""
    outcome: str = ""  # a run's state or a branch's status


# What a run was counted as: a series without its workflow, which a revision may change.
Counted = tuple[str, str, str]


class RunRow(msgspec.Struct, gc=False):
    """A stored run: its current verdict, and the state needed to settle, count and notify it."""

    id: int
    run_id: str
    created_at: int
    verdict: Verdict
    settled: bool
    settling_since: int | None  # None until a claim or the deadline lets the verdict settle
    due_at: int | None  # when time alone next changes this row
    changes: int  # the number of history rows
    counted: frozenset[Counted]
    service: str  # the service that opened it, whose caps apply; "" if the daemon did
    open_facts: int  # 0 once it has a claim or is past its deadline
    is_overflow: bool  # its workflow is over the cardinality cap, so it counts under `(other)`
    kept_from: int  # retention counts from here: its deadline, or a later change
    notified_state: State | None  # the bad state that was last notified
    series: str | None = None  # its key in the counters, if that is not its workflow's name
    backdated: bool = False  # `created_at` is out of order with `id`

    @property
    def needs_person(self) -> bool:
        return self.settled and self.verdict.alarming and not self.verdict.acknowledged

    @property
    def has_ever_settled(self) -> bool:
        """Whether it is settled or once was, in which case people may have acted on it."""
        return self.settled or bool(self.counted)


class Transition(msgspec.Struct, frozen=True, gc=False):
    """One entry of a run's history: a change of its state or reason."""

    at: int
    state: State
    reason: Reason
    explanation: str


class Watermark(NamedTuple):
    """How far one service's spans have come, and how late they arrive."""

    reached: int  # the end of the service's newest span
    heard_at: int
    lag: int  # the worst in the period of `heard_at`
    earlier_lag: int  # and in the one before


class BranchSource(NamedTuple):
    """A service from which a branch's receipts have come."""

    workflow: str
    branch: str
    origin: Origin
    first_seen_at: int
    seen_at: int
    ratio: float | None  # the share of its spans that a sampler keeps
    delay: int = 0  # the longest recent time by which a receipt arrived after its run's claim
    delayed_at: int = 0  # when that was


class LabelSet(NamedTuple):
    """The user-defined metric labels of a workflow's series."""

    workflow: str
    labels: dict[str, str]


class Tombstone(NamedTuple):
    """The record of a run that was purged, or whose facts were shed (dropped over a cap)."""

    at: int
    purged_until: int  # a fact dated no later than this is a replay
    is_shed: bool


class NotificationRow(NamedTuple):
    """A queued notification. `notice` is its JSON."""

    id: int
    created_at: int
    attempts: int
    notice: str


class PolicyRow(NamedTuple):
    """One version of the policy, as JSON."""

    id: int
    adopted_at: int
    policy: str


class TraceRow(msgspec.Struct):
    """A trace whose spans are kept for the policy to derive facts from."""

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
        """Whether its spans are stored one to a row, instead of in packed fragments."""
        return self.pruned_at is not None


class SpanRow(NamedTuple):
    """One span of a long trace. `seen` is None if the policy does not read the span."""

    span_id: bytes
    position: int
    parent_id: bytes
    policy: int
    due_at: int | None
    seen: Observation | None


class LoneSpan(NamedTuple):
    """A branch's span that is the root of its own trace. `label` is the id of the rule it
    matched."""

    trace: int
    label: str
    service: str
    start: int


class SegmentRow(NamedTuple):
    """A stored segment (one parent span with its branches), and the run that it belongs to."""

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
    """The conditions of a search for runs. A field that is not set matches every run."""

    state: State | None = None
    workflow: str | None = None
    unacknowledged: bool = False
    start: int | None = None  # of the window in which it was opened
    end: int | None = None
    search: str | None = None  # how its id begins, or one of its trace ids
    gap: tuple[str, str] | None = None  # a branch and its status, as `by_gap` counts them
    facets: tuple[tuple[str, str], ...] = ()  # each a kind, such as "version", and its value
    uncovered: str | None = None  # a branch that a bad run has not covered


class ScheduleRow(NamedTuple):
    """A workflow's schedule: its policy entry as JSON, its last start, and when the next is
    overdue."""

    workflow: str
    entry: str
    since: int
    due_at: int
