"""What one or more exports bring. This is a stored format."""

from collections.abc import Iterator

import msgspec

from otelquorum.policy.observation import Chunk
from otelquorum.quorum.facts import Fact


class Arrivals(msgspec.Struct):
    facts: dict[str, list[Fact]] = msgspec.field(default_factory=dict)
    traces: dict[bytes, Chunk] = msgspec.field(default_factory=dict)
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

    def trace(self, trace_id: bytes) -> Chunk:
        if (chunk := self.traces.get(trace_id)) is None:
            chunk = self.traces[trace_id] = Chunk()
        return chunk

    def labels(self) -> set[str]:
        observations = (each for chunk in self.traces.values() for each in chunk.observations)
        return {label for each in observations for label in each.branch_labels()}

    def take(self, other: "Arrivals") -> None:
        """`other` is of no use afterwards."""
        for run_id, facts in other.facts.items():
            self.add(run_id, facts, other.services.get(run_id, ""))
        for trace_id, chunk in other.traces.items():
            chunk.policy = chunk.policy or other.policy
            if (known := self.traces.setdefault(trace_id, chunk)) is not chunk:
                known.extend(chunk)
                # Spans are read for earlier versions too, so the earliest suits them all.
                known.policy = min(known.policy, chunk.policy)

    def apart(self) -> Iterator["Arrivals"]:
        """One for each run and each trace."""
        for run_id, facts in self.facts.items():
            yield Arrivals({run_id: facts}, services={run_id: self.services.get(run_id, "")})
        for trace_id, chunk in self.traces.items():
            yield Arrivals(traces={trace_id: chunk}, policy=self.policy)


pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[Arrivals]).decode


def unpack(rows: list[bytes]) -> Arrivals:
    """Each row is a packed list."""
    merged = Arrivals()
    for row in rows:
        for arrivals in _unpack(row):
            merged.take(arrivals)
    return merged
