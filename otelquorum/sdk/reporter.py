"""Sends one run's facts from this process. Runs, handles and attempts all report through it."""

import os

from opentelemetry.context import Context
from opentelemetry.trace import SpanContext

from otelquorum.quorum.facts import Stated
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.fact_spans import PendingFact, new_id

# The facts that this process has sent for each run that it has open, through any of its handles.
OPEN_RUNS: dict[str, list[Stated]] = {}


class Reporter:
    """Holds a run's id and its place in the application's trace, and sends its facts."""

    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self._trace_id = new_id(128)  # used when the application does not trace
        # These three are set when the run's `with` block is entered.
        self.context: Context | None = None
        self.span: SpanContext | None = None
        self.opened_by: int | None = None  # a process id

    @property
    def is_remote(self) -> bool:
        """Whether the run's block was opened by another process, or through another handle."""
        return self.opened_by != os.getpid()

    def facts(self) -> list[Stated]:
        """Returns the facts that this process has sent, if it has the run open."""
        return OPEN_RUNS.get(self.id, [])

    def send(self, fact: Stated, parent: SpanContext | None) -> None:
        self.facts().append(fact)
        trace_id = parent.trace_id if parent else self._trace_id
        delivery.send(PendingFact(self.id, fact, trace_id, parent))
