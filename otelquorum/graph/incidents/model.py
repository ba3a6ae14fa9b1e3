"""The stored form of an incident. Field names are a stored format."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.store.incidents import IncidentRow

# Users see only `confirmed` incidents, and `withdrawn` ones by their old links.
Status = Literal[
    "pending",  # a change that has not lasted long enough yet
    "confirmed",
    "brief",  # it recovered while it was pending
    "routine",  # the same happens on other days, or it is the end of a job
    "withdrawn",  # it was confirmed, but later data showed that it was no fault or no cause
]
# Faults that show as missing work. One passes into another, as when a silent consumer catches up.
LOSS_KINDS = ("silent", "dropping", "lagging", "telemetry")


class Signal(msgspec.Struct, frozen=True):
    """A ratio that shows the fault, with its level before and during it. Recovery is judged
    against these levels, however old the incident is.

    errors: failed calls per call. latency: mean log2 of milliseconds. flow and silence: calls per
    call of `demand`, or per second if there is no `demand`.
    """

    test: Literal["errors", "latency", "flow", "silence"]
    series: list[int]  # stored ids, summed
    demand: list[int]
    usual: float
    faulty: float
    variance: float  # of one observation, where the test's distribution does not fix it
    baseline_calls: float
    since: int
    added_at: int


class Incident(msgspec.Struct, kw_only=True):
    """One cause with its symptoms, from onset to recovery. Times are nanoseconds of span time."""

    id: str
    node: str
    kind: str
    status: Status = "pending"
    started_at: int
    ended_at: int | None = None
    score: float = 0
    explains: list[str] = []
    symptoms: dict[str, str] = {}
    evidence: list[str] = []
    deploys: list[str] = []  # sentences about version changes near the onset
    close_reason: str | None = None  # set if a person closed it as the new normal
    closed_by: str | None = None
    merged_into: str | None = None

    # The detector's ticks at which it was first seen, last seen, confirmed or dropped, and closed.
    opened_at: int
    seen_at: int
    decided_at: int | None = None
    closed_at: int | None = None
    step: int  # the resolution of the data in which it was found
    faulty_until: int = 0  # the last time at which a signal was at its faulty level
    disturbed_until: int = 0  # after recovery: the end of its aftermath, such as a backlog
    signals: list[Signal] = []
    baseline: bytes = b""  # see baseline.py

    @property
    def nodes(self) -> list[str]:
        return [self.node, *self.explains]

    @property
    def is_new_normal(self) -> bool:
        return self.status == "routine" or self.close_reason is not None

    def is_open_at(self, tick: int) -> bool:
        return self.closed_at is None or self.closed_at >= tick

    def kind_at(self, node: str) -> str | None:
        """Return the kind of fault that it causes at a node, if that is known."""
        return self.kind if node == self.node else self.symptoms.get(node)

    def hypothesis(self) -> Hypothesis:
        return Hypothesis(
            self.node,
            self.kind,
            self.score,
            self.started_at,
            self.explains,
            self.evidence + self.deploys,
            self.symptoms,
            incident_id=self.id,
            ended_at=self.ended_at,
        )

    def row(self) -> IncidentRow:
        body = msgspec.msgpack.encode(msgspec.structs.replace(self, baseline=b""))
        times = self.started_at, self.ended_at, self.closed_at
        return IncidentRow(self.id, self.status, *times, body, self.baseline)


def from_rows(rows: Iterable[IncidentRow]) -> list[Incident]:
    decode = msgspec.msgpack.Decoder(Incident).decode
    return [msgspec.structs.replace(decode(row.body), baseline=row.baseline) for row in rows]
