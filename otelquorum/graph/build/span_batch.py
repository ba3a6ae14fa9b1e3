"""The columns that the graph keeps of an export's spans."""

from array import array

import msgspec

from otelquorum.graph.series.measures import CALL

# A span's role.
PLAIN = 0
SERVER = 1
CLIENT = 2  # a call to another process; `node` is our guess at which, if it names one
PASSIVE = 3  # a call of `node`, which emits no spans
INNER = 4  # a call of `node`, an agent or tool in this process
CONSUMER = 5  # work on a message from the queue `node`, if it names one
LINK = 6  # one message of a consumer's, tied to its producer


class SpanShape(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What the graph needs of a span apart from its ids and times. Many spans share one shape."""

    service: str
    role: int = PLAIN
    node: str = ""
    measure: str = CALL
    weight: int = 1  # the messages that it stands for
    is_sender: bool = False  # of a request or message to another process
    address: str = ""
    flags: int = 0


class SpanBatch(msgspec.Struct):
    """A batch of spans as columns. Ids are concatenated, and times are as they were sent."""

    shapes: list[SpanShape] = msgspec.field(default_factory=list)
    trace_ids: bytearray = msgspec.field(default_factory=bytearray)
    span_ids: bytearray = msgspec.field(default_factory=bytearray)
    parent_ids: bytearray = msgspec.field(default_factory=bytearray)
    starts: "array[int]" = msgspec.field(default_factory=lambda: array("Q"))
    ends: "array[int]" = msgspec.field(default_factory=lambda: array("Q"))
    # Each has the position of its span, its own shape, and the trace and span id that it names.
    links: list[tuple[int, SpanShape, bytes]] = msgspec.field(default_factory=list)
    versions: list[tuple[str, int, str]] = msgspec.field(
        default_factory=list
    )  # service, start, version

    def __len__(self) -> int:
        return len(self.shapes)

    def extend(self, other: "SpanBatch") -> None:
        self.links += [(len(self) + at, shape, target) for at, shape, target in other.links]
        self.versions += other.versions
        self.shapes += other.shapes
        self.trace_ids += other.trace_ids
        self.span_ids += other.span_ids
        self.parent_ids += other.parent_ids
        self.starts += other.starts
        self.ends += other.ends
