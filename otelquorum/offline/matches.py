"""Counts the spans in trace files that match each workflow and branch of a policy."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otelquorum.common.models import nearest
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.ingest.extract import extract
from otelquorum.otlp.columns import Batch
from otelquorum.otlp.spans import Attributes
from otelquorum.otlp.values import Values
from otelquorum.policy.core.check import Check
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.matcher import Matcher

_MAX_NAMES = 10_000


class Matches(NamedTuple):
    """The match counts of one policy entry: a workflow's parent, or one branch."""

    workflow: str
    branch: str | None  # None: the workflow's parent
    spans: int
    requests: int  # matching tool calls requested in model messages
    nearest: str | None  # if nothing matched, the most similar name in the traces


class MatchCounter:
    """Counts matches for `policy check`. It wraps the policy's matcher, so that it also sees the
    names that did not match and can suggest one."""

    def __init__(self, policy: Policy, frameworks: FrameworkTable) -> None:
        self.policy, self._matcher, self._frameworks = policy, Matcher([policy]), frameworks
        self._spans: Counter[tuple[str, ...]] = Counter()
        self._requests: Counter[tuple[str, ...]] = Counter()
        self.item_keys: dict[str, set[str]] = {}
        self._names: set[str] = set()

    def ingest(self, batch: Batch) -> None:
        extracted = extract(batch, time.time_ns(), self, frameworks=self._frameworks)
        for _, trace in extracted.batch.fragments():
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
        if len(self._names) < _MAX_NAMES:
            self._names.update(names)
        return self._matcher.rule_ids(names, span_name, attributes, resource)

    def checks(self, rule_ids: tuple[str, ...] | None) -> Sequence[Check]:
        return ()


def _count(by_rule_ids: Counter[tuple[str, ...]], rule_ids: set[str]) -> int:
    return sum(count for passed, count in by_rule_ids.items() if not rule_ids.isdisjoint(passed))
