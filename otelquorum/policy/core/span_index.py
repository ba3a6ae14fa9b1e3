"""An index that samples the spans in a period without scanning them all."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from operator import attrgetter

from otelquorum.policy.core.observation import Observation

_start = attrgetter("start")


class SpansByOutcome:
    """Spans grouped by matched rules and outcome, and sorted by start time.

    A thousand concurrent runs may each have a thousand unplaced spans nearby. The first and last
    span of each group are enough to show whether any could change a verdict.
    """

    def __init__(self, spans: Iterable[Observation]) -> None:
        self._alike: defaultdict[Hashable, list[Observation]] = defaultdict(list)
        for span in sorted(spans, key=lambda span: (span.start, span.span_id)):
            checks = frozenset(span.checks.items()) if span.checks else None
            rule_ids = frozenset(span.branch_rule_ids())
            self._alike[rule_ids, span.has_failed, span.markers, span.caller, checks].append(span)

    def examples(self, start: int, end: int) -> Iterator[Observation]:
        for spans in self._alike.values():
            first = bisect_left(spans, start, key=_start)
            last = bisect_right(spans, end, key=_start) - 1
            if first <= last:
                yield spans[first]
            if first < last:
                yield spans[last]
