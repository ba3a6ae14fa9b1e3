"""How many spans each of a policy's entries matches in past traces."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otelquorum.frameworks.table import FrameworkTable
from otelquorum.ingest.matcher import Matcher
from otelquorum.ingest.scan import scan
from otelquorum.ingest.values import Values
from otelquorum.otlp.spans import Attributes, Batch
from otelquorum.policy.check import Check
from otelquorum.policy.model import Policy
from otelquorum.quorum.fields import nearest

_NAMES_KEPT = 10_000


class Matches(NamedTuple):
    workflow: str
    branch: str | None  # None: the workflow's parent
    spans: int
    requests: int  # calls that models' messages ask for
    nearest: str | None  # if none matched, a name in the traces that it may have meant


class MatchCounter:
    def __init__(self, policy: Policy, frameworks: FrameworkTable) -> None:
        self.policy, self._matcher, self._frameworks = policy, Matcher([policy]), frameworks
        self._spans: Counter[tuple[str, ...]] = Counter()
        self._requests: Counter[tuple[str, ...]] = Counter()
        self.item_keys: dict[str, set[str]] = {}
        self._names: set[str] = set()

    def hear(self, batch: Batch) -> None:
        harvest = scan(batch, time.time_ns(), self, frameworks=self._frameworks)
        for trace in harvest.arrivals.traces.values():
            for span in trace.observations:
                self._spans[span.labels] += 1
                self._requests.update(request.labels for request in span.requests or ())

    def matches(self) -> Iterator[Matches]:
        for workflow, branch, tests in self.policy.entries():
            labels = {test.label for test in tests}
            spans = _count(self._spans, labels)
            requests = _count(self._requests, labels) if branch else 0
            wanted = tests[0].name or tests[0].span
            hint = nearest(wanted, self._names, 0.6) if wanted and not spans + requests else None
            yield Matches(workflow.name, branch, spans, requests, hint)

    def labels(
        self, names: tuple[str, ...], span_name: str, attributes: Attributes, resource: Values
    ) -> tuple[str, ...]:
        if len(self._names) < _NAMES_KEPT:
            self._names.update(names)
        return self._matcher.labels(names, span_name, attributes, resource)

    def checks(self, labels: tuple[str, ...] | None) -> Sequence[Check]:
        return ()


def _count(by_labels: Counter[tuple[str, ...]], labels: set[str]) -> int:
    return sum(count for passed, count in by_labels.items() if not labels.isdisjoint(passed))
