"""The classified spans that ingest offers to other readers than the policy, such as discovery."""

from itertools import compress
from typing import NamedTuple, Protocol

from otelquorum.frameworks.classify import MergedRows
from otelquorum.frameworks.columns import Columns
from otelquorum.otlp.spans import Batch
from otelquorum.otlp.values import Values
from otelquorum.policy.reading.extract import SpanMatcher


class SpanChunk(NamedTuple):
    """Some spans of one instrumentation scope, with all that is needed to read them."""

    columns: Columns
    is_fact_span: list[bool]
    resource: Values
    batch: Batch
    received_at: int
    table: MergedRows
    matcher: SpanMatcher | None  # the policy's

    def where(self, chosen: list[bool]) -> "SpanChunk":
        if all(chosen):
            return self
        is_fact_span = [*compress(self.is_fact_span, chosen)]
        return self._replace(columns=self.columns.where(chosen), is_fact_span=is_fact_span)


class SpanListener(Protocol):
    """Is shown every span that the daemon receives. It may be called on any thread."""

    def add(self, chunk: SpanChunk) -> None: ...

    def end_export(self, size: int) -> None:
        """Follows an export's last chunk, with the export's size in bytes."""
