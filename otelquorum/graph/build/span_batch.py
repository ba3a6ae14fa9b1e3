"""The columns that the graph keeps of an export's spans."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from otelquorum.graph.series.measures import CALL

# A span's role.
PLAIN = 0
SERVER = 1
CLIENT = 2  # a call to another process; `node` is our guess at which, if it names one
PASSIVE = 3  # a call of `node`, which emits no spans
INNER = 4  # a call of `node`, an agent or tool in this process
CONSUMER = 5  # work on a message from the queue `node`, if it names one
LINK = 6  # one message of a consumer's, tied to its producer


class GraphShape(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What the graph needs of a span apart from its ids and times. Many spans share one shape."""

    service: str
    role: int = PLAIN
    node: str = ""
    measure: str = CALL
    weight: int = 1  # the messages that it stands for
    is_sender: bool = False  # of a request or message to another process
    address: str = ""
    flags: int = 0


class GraphColumns(NamedTuple):
    """Spans, or links of spans, with a row for each. Times are as they were sent."""

    shapes: list[GraphShape]
    shape_of: NDArray[np.int64]
    ids: NDArray[np.uint64]  # two words of trace id, the span id and the parent's id
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    targets: NDArray[np.uint64] | None = None  # for links: the trace id and span id that each names


class SpanBatch(msgspec.Struct):
    """The spans of one or more exports."""

    parts: list[GraphColumns] = []
    versions: list[tuple[str, int, str]] = []  # a service, a span's start, and its version
    size: int = 0

    def __len__(self) -> int:
        return self.size

    def add(self, part: GraphColumns) -> None:
        self.parts.append(part)
        self.size += len(part.shape_of)

    def extend(self, other: "SpanBatch") -> None:
        self.parts += other.parts
        self.versions += other.versions
        self.size += other.size
