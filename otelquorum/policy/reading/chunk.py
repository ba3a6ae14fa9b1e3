"""The classified spans that ingest gives to the policy, and to other readers such as discovery."""

from typing import NamedTuple, Protocol

from otelquorum.frameworks.classify import SpanClass
from otelquorum.otlp.columns import Bools, Columns
from otelquorum.policy.core.span_block import SpanBlock
from otelquorum.policy.reading.extract import SpanMatcher


class SpanChunk(NamedTuple):
    """Some spans, with all that is needed to read them."""

    columns: Columns
    classes: list[SpanClass]  # of each shape
    has_ids: Bools  # the other spans were rejected
    is_fact_span: Bools
    received_at: int
    matcher: SpanMatcher | None  # the policy's
    block: SpanBlock | None = None  # what the policy has read of them


class SpanListener(Protocol):
    """Is shown every span that the daemon receives. It may be called on any thread."""

    def add(self, chunk: SpanChunk) -> None: ...

    def end_export(self, size: int) -> None:
        """Follows an export's last chunk, with the export's size in bytes."""
