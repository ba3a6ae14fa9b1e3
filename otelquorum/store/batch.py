"""The facts and spans extracted from exports. Inbox rows hold them, so this is a stored format."""

from collections.abc import Iterator

import msgspec

from otelquorum.policy.core.observation import TraceFragment
from otelquorum.quorum.facts import Fact


class IngestBatch(msgspec.Struct):
    """Facts by run id, and the spans that the policy reads by trace id."""

    facts: dict[str, list[Fact]] = msgspec.field(default_factory=dict)
    traces: dict[bytes, TraceFragment] = msgspec.field(default_factory=dict)
    services: dict[str, str] = msgspec.field(default_factory=dict)  # each run's first sender
    policy: int = 0  # the version in force when the spans were read

    def __len__(self) -> int:
        """Returns the number of facts and traces, as a measure of the work to judge them."""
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

    def merge(self, other: "IngestBatch") -> None:
        """Merges `other` into this batch. Do not use `other` afterwards: they share lists."""
        for run_id, facts in other.facts.items():
            self.add(run_id, facts, other.services.get(run_id, ""))
        for trace_id, fragment in other.traces.items():
            fragment.policy = fragment.policy or other.policy
            if (known := self.traces.setdefault(trace_id, fragment)) is not fragment:
                known.extend(fragment)
                # Spans are read for earlier versions too, so the earliest suits them all.
                known.policy = min(known.policy, fragment.policy)

    def split(self) -> Iterator["IngestBatch"]:
        """Yields one batch for each run and one for each trace."""
        for run_id, facts in self.facts.items():
            yield IngestBatch({run_id: facts}, services={run_id: self.services.get(run_id, "")})
        for trace_id, fragment in self.traces.items():
            yield IngestBatch(traces={trace_id: fragment}, policy=self.policy)


pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[IngestBatch]).decode


def unpack(rows: list[bytes]) -> IngestBatch:
    """Decodes inbox rows, each a packed list of batches, and merges them into one batch."""
    merged = IngestBatch()
    for row in rows:
        for batch in _unpack(row):
            merged.merge(batch)
    return merged
