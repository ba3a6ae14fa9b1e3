"""How many spans each of a policy's entries matches in past traces."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otelquorum.common.models import nearest
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.ingest.extract import extract
from otelquorum.otlp.spans import Attributes, Batch
from otelquorum.otlp.values import Values
from otelquorum.policy.core.check import Check
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.matcher import Matcher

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

    def ingest(self, batch: Batch) -> None:
        extracted = extract(batch, time.time_ns(), self, frameworks=self._frameworks)
        for trace in extracted.batch.traces.values():
            for span in trace.observations:
                self._spans[span.rule_ids] += 1
                self._requests.update(request.rule_ids for request in span.requests or ())

    def matches(self) -> Iterator[Matches]:
        for workflow, branch, rules in self.policy.entries():
            rule_ids = {rule.rule_id for rule in rules}
            spans = _count(self._spans, rule_ids)
            requests = _count(self._requests, rule_ids) if branch else 0
            wanted = rules[0].name or rules[0].span
            hint = nearest(wanted, self._names, 0.6) if wanted and not spans + requests else None
            yield Matches(workflow.name, branch, spans, requests, hint)

    def rule_ids(
        self, names: tuple[str, ...], span_name: str, attributes: Attributes, resource: Values
    ) -> tuple[str, ...]:
        if len(self._names) < _NAMES_KEPT:
            self._names.update(names)
        return self._matcher.rule_ids(names, span_name, attributes, resource)

    def checks(self, rule_ids: tuple[str, ...] | None) -> Sequence[Check]:
        return ()


def _count(by_rule_ids: Counter[tuple[str, ...]], rule_ids: set[str]) -> int:
    return sum(count for passed, count in by_rule_ids.items() if not rule_ids.isdisjoint(passed))
