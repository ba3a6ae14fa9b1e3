"""The facts and spans extracted from exports. Inbox rows hold them, so this is a stored format."""

from collections.abc import Callable, Iterable, Iterator

import msgspec

from otelquorum.policy.core.observation import TraceFragment
from otelquorum.policy.core.span_block import SpanBlock
from otelquorum.quorum.facts import Fact

_SPANS_PER_FACT = 25


class IngestBatch(msgspec.Struct):
    """Facts by run id, and the spans that the policy reads."""

    facts: dict[str, list[Fact]] = msgspec.field(default_factory=dict)
    traces: dict[bytes, TraceFragment] = msgspec.field(default_factory=dict)  # in dead letters
    services: dict[str, str] = msgspec.field(default_factory=dict)  # each run's first sender
    policy: int = 0  # the version in force when the spans were read
    blocks: list[SpanBlock] = msgspec.field(default_factory=list)

    def __len__(self) -> int:
        """Returns the work to judge the batch, as a number of facts."""
        spans = sum(map(len, self.blocks))
        return sum(map(len, self.facts.values())) + len(self.traces) + -(-spans // _SPANS_PER_FACT)

    def add(self, run_id: str, facts: list[Fact], service: str = "") -> None:
        if run_id in self.facts:
            self.facts[run_id] += facts
        else:
            self.facts[run_id], self.services[run_id] = facts, service

    def fragments(self) -> Iterator[tuple[bytes, TraceFragment]]:
        """Yields every span as a Python object, by trace id. A trace may come more than once."""
        yield from self.traces.items()
        for block in SpanBlock.merged(self.blocks):
            yield from block.fragments()

    def merge(self, other: "IngestBatch") -> None:
        """Merges `other` into this batch. Do not use `other` afterwards: they share lists."""
        for run_id, facts in other.facts.items():
            self.add(run_id, facts, other.services.get(run_id, ""))
        for block in other.blocks:
            block.policy = block.policy or other.policy
        self.blocks += other.blocks
        self._merge_fragments(other.traces.items(), other.policy)

    def _merge_fragments(self, others: Iterable[tuple[bytes, TraceFragment]], policy: int) -> None:
        for trace_id, fragment in others:
            fragment.policy = fragment.policy or policy
            if (known := self.traces.setdefault(trace_id, fragment)) is not fragment:
                known.extend(fragment)
                # Spans are read for earlier versions too, so the earliest suits them all.
                known.policy = min(known.policy, fragment.policy)

    def split(self) -> Iterator["IngestBatch"]:
        """Yields one batch for each run and one for each trace."""
        for run_id, facts in self.facts.items():
            yield IngestBatch({run_id: facts}, services={run_id: self.services.get(run_id, "")})
        whole = IngestBatch()
        whole._merge_fragments(self.fragments(), self.policy)
        for trace_id, fragment in whole.traces.items():
            yield IngestBatch(traces={trace_id: fragment}, policy=self.policy)


pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[IngestBatch]).decode


def unpack(
    rows: list[bytes], known: Callable[[bytes], list[IngestBatch] | None] | None = None
) -> IngestBatch:
    """Decodes inbox rows, each a packed list of batches, and merges them into one batch. `known`
    may return a row's batches, which are then not decoded."""
    merged = IngestBatch()
    for row in rows:
        for batch in (known and known(row)) or _unpack(row):
            merged.merge(batch)
    return merged
