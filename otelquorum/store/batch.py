"""What one or more exports bring. This is a stored format."""

from collections.abc import Iterator

import msgspec

from otelquorum.policy.core.observation import TraceFragment
from otelquorum.quorum.facts import Fact


class IngestBatch(msgspec.Struct):
    facts: dict[str, list[Fact]] = msgspec.field(default_factory=dict)
    traces: dict[bytes, TraceFragment] = msgspec.field(default_factory=dict)
    services: dict[str, str] = msgspec.field(default_factory=dict)  # the first to name each run
    policy: int = 0  # the version in force when the spans were read

    def __len__(self) -> int:
        """A measure of the work that they bring."""
        return sum(map(len, self.facts.values())) + len(self.traces)

    def add(self, run_id: str, facts: list[Fact], service: str = "") -> None:
        if run_id in self.facts:
            self.facts[run_id] += facts
        else:
            self.facts[run_id], self.services[run_id] = facts, service

    def trace(self, trace_id: bytes) -> TraceFragment:
        if (fragment := self.traces.get(trace_id)) is None:
            fragment = self.traces[trace_id] = TraceFragment()
        return fragment

    def rule_ids(self) -> set[str]:
        observations = (each for fragment in self.traces.values() for each in fragment.observations)
        return {rule_id for each in observations for rule_id in each.branch_rule_ids()}

    def take(self, other: "IngestBatch") -> None:
        """`other` is of no use afterwards."""
        for run_id, facts in other.facts.items():
            self.add(run_id, facts, other.services.get(run_id, ""))
        for trace_id, fragment in other.traces.items():
            fragment.policy = fragment.policy or other.policy
            if (known := self.traces.setdefault(trace_id, fragment)) is not fragment:
                known.extend(fragment)
                # Spans are read for earlier versions too, so the earliest suits them all.
                known.policy = min(known.policy, fragment.policy)

    def split(self) -> Iterator["IngestBatch"]:
        """One for each run and each trace."""
        for run_id, facts in self.facts.items():
            yield IngestBatch({run_id: facts}, services={run_id: self.services.get(run_id, "")})
        for trace_id, fragment in self.traces.items():
            yield IngestBatch(traces={trace_id: fragment}, policy=self.policy)


pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[IngestBatch]).decode


def unpack(rows: list[bytes]) -> IngestBatch:
    """Each row is a packed list."""
    merged = IngestBatch()
    for row in rows:
        for batch in _unpack(row):
            merged.take(batch)
    return merged
