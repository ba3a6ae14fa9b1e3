"""Reads only the part of a long trace that new spans can change, so derivation cost stays flat.

That part is the runs above the new spans, the runs in progress at the same time, and the previous
run, which may have handed off or be streaming. Other spans of that period are read as context.
A large run among them, such as a session, is read only if the new spans can change its facts.
"""

from collections.abc import Collection, Iterable
from itertools import pairwise

from otelquorum.common.times import HOUR, MILLISECOND
from otelquorum.policy.core.enclosing import urgency_of
from otelquorum.policy.core.model import Policy
from otelquorum.policy.core.observation import ROOT, Observation, TraceFragment
from otelquorum.policy.core.segments import MAX_TRACE_SPANS, Derived, Segment
from otelquorum.policy.core.version_choice import History
from otelquorum.quorum.manifest import parse_manifest
from otelquorum.store.rows import SegmentRow, SpanRow, TraceRow
from otelquorum.store.transaction import Transaction

_MAX_ANCESTORS = 64
# The most spans read below a span that is in no run, such as the root.
_MAX_SPANS_OUTSIDE_RUNS = 2000
_MAX_PERIODS = 16
LARGE_RUN = 100  # spans
# A change to a large run that can wait does so in proportion to the cost of deriving the run. That
# keeps the cost near 1% of the time that passes, however large the run is.
_DELAY_PER_SPAN = 20 * MILLISECOND
_LONGEST_DELAY = HOUR


class Excerpt:
    """The rows of one long trace that a derivation needs."""

    def __init__(
        self,
        transaction: Transaction,
        trace: TraceRow,
        history: History,
        tolerance: int,
    ) -> None:
        self._segments, self._trace = transaction.segments, trace
        self._spans = transaction.traces.long_trace(trace.id)
        self._history, self._tolerance = history, tolerance
        self._rows: dict[tuple[bytes, int], SpanRow] = {}
        self._seeds: list[SpanRow] = []
        self._fully_read: set[bytes] = set()  # the spans of which every descendant was read
        self._presumable: set[bytes] = set()  # missing ancestors whose calls may make a run
        self._periods: list[tuple[int, int]] = []
        self._postponed: dict[bytes, int] = {}  # when each large run that can wait is due
        self.old: list[SegmentRow] = []

    def read(self, fragments: list[TraceFragment], until: int, now: int) -> None:
        """Stores the new fragments, and reads what they and the spans that are due can change."""
        new = (span for fragment in fragments for span in fragment.observations)
        if not self._trace.is_long and not any(span.rule_ids or span.service for span in new):
            # These are all of its spans, and none matches a rule, so it has no run.
            self._spans.convert_fragments(fragments, self._trace.spans, now)
            return
        parent_edges = {span_id for fragment in fragments for span_id, _ in fragment.each_edge()}
        # A span that the policy does not read matters only as the ancestor of one that it does.
        adopted = self._descendants(parent_edges, _MAX_SPANS_OUTSIDE_RUNS)
        self._spans.convert_fragments(fragments, self._trace.spans, now)
        observed = {span.span_id for fragment in fragments for span in fragment.observations}
        awaited = parent_edges & {row.parent_id for row in adopted}
        self._seeds = [*adopted, *self._spans.with_ids(observed | awaited), *self._spans.due(until)]
        self._add(self._seeds)
        missing = self._read_ancestors(self._seeds)
        loose = [row for row in self._seeds if self._timeout(row) is not None]
        overdue = [r for r in loose if r.seen and r.seen.start + (self._timeout(r) or 0) <= until]
        self._presumable = missing & self._ancestors(loose)
        self._add(self._descendants(missing & self._ancestors(overdue), _MAX_SPANS_OUTSIDE_RUNS))

        above = self._ancestors(self._seeds)
        parents = {row.span_id for row in self._rows.values() if self._is_parent(row)} & above
        times = [(row.seen.start, row.seen.end) for row in self._seeds if row.seen]
        self._add_old_segments(self._segments.with_ids(self._trace.id, above))
        for start, end in _merged(times):
            self._add_old_segments(
                self._segments.around(self._trace.id, *self._widened(start, end))
            )
        parents |= {row.segment.span_ids[0] for row in self.old}
        presumed = {row.segment.span_ids[0] for row in self.old if row.segment.presumed}
        large = self._large(sorted(parents - presumed - {row.span_id for row in self._seeds}))
        stored = {row.segment.span_ids[0]: row for row in self.old}
        self.old = [row for key, row in stored.items() if key not in large]
        self._read_runs(parents - large, times)
        if large := large - self._fully_read:
            urgent = self._urgent({key: stored.get(key) for key in large}, above, until, now)
            self._add_old_segments(stored[key] for key in urgent if key in stored)
            if urgent:
                self._read_runs(urgent, times)

    def _large(self, span_ids: list[bytes]) -> set[bytes]:
        """Returns the spans that have many descendants. It bisects, because few do."""
        limit = LARGE_RUN * len(span_ids)
        if not span_ids or len(self._descendants(span_ids, limit)) < limit:
            return set()
        if len(span_ids) == 1:
            return set(span_ids)
        half = len(span_ids) // 2
        return self._large(span_ids[:half]) | self._large(span_ids[half:])

    def _urgent(
        self, large: dict[bytes, SegmentRow | None], above: set[bytes], until: int, now: int
    ) -> set[bytes]:
        """Returns the large runs to derive now, and postpones those that can wait."""
        # What was below a new span is newly connected, and a changed run may report other calls.
        tops = {row.span_id for row in self._seeds} | (above & self._fully_read)
        below = self._descendants(tops, MAX_TRACE_SPANS)
        changed = tops | {row.span_id for row in below}
        self._add(below)
        self._add(own := self._spans.with_ids(large))
        self._read_ancestors(own)
        excerpt = TraceFragment()
        for fragment in self.fragments():
            excerpt.extend(fragment)
        named = {r.parent_id for r in self._seeds if r.seen and "names_parent" in r.seen.markers}

        urgent = large.keys() & (changed | named)
        for key, row in large.items():
            if row is None or key in urgent:
                continue
            policy = self._history.policy(row.policy)
            urgency = urgency_of(row.segment, excerpt, changed, policy, self._tolerance, until)
            if urgency == "now":
                urgent.add(key)
            elif urgency == "later":
                due_times = (each.due_at for each in own if each.span_id == key and each.due_at)
                self._postponed[key] = min([self._postponed_to(row.segment, now), *due_times])
        return urgent

    def _postponed_to(self, segment: Segment, now: int) -> int:
        """Returns when to derive a large run that can wait. That is never after its deadline."""
        due_at = now + min(self._trace.spans * _DELAY_PER_SPAN, _LONGEST_DELAY)
        start = min(segment.start, segment.start_received_at)
        deadline = parse_manifest(segment.manifest).deadline_from(start)
        return deadline if now < deadline < due_at else due_at

    def _read_runs(self, parents: set[bytes], times: list[tuple[int, int]]) -> None:
        """Reads these parents and the old segments whole, and the spans of their periods."""
        self._read_whole(parents | {key for row in self.old for key in row.segment.span_ids})
        inside = (row.seen for row in self._rows.values() if row.span_id in self._fully_read)
        times = times + [(span.start, span.end) for span in inside if span]
        self._periods = _merged(times + [(r.segment.start, r.segment.end) for r in self.old])
        self._read_context(0)

    def read_further(self, derived: Derived) -> bool:
        """Reads later spans for streams and handoffs, which continue after their parent span has
        ended. Returns whether the trace must be derived again."""
        unended = [s for s in self.own(derived).segments if s.streams or s.ending == "open"]
        known = len(self._rows)
        if unended:
            timeouts = (
                w.timeout for s in unended for w in self._history.policy(s.policy).workflows
            )
            self._periods = _merged([(each.start, each.end) for each in unended])
            self._read_context(max(timeouts))
        return len(self._rows) > known

    def fragments(self) -> list[TraceFragment]:
        by_policy: dict[int, TraceFragment] = {}
        for row in self._rows.values():
            fragment = by_policy.setdefault(row.policy, TraceFragment(policy=row.policy))
            if row.seen:
                fragment.observations.append(row.seen)
            else:
                fragment.parent_edges += row.span_id + row.parent_id
        return list(by_policy.values())

    def own(self, derived: Derived) -> Derived:
        """Filters out the runs that were read only in part, as context."""

        def is_own(segment: Segment) -> bool:
            key = segment.span_ids[0]
            return key in self._fully_read or (segment.presumed and key in self._presumable)

        unseen = [pair for pair in derived.unseen if is_own(pair[0])]
        return Derived(list(filter(is_own, derived.segments)), derived.due_at, unseen)

    def finish(self, derived: Derived) -> int | None:
        """Sets the due time of spans that wait on a timeout, and returns the earliest one."""
        joined = {
            key for segment in derived.segments for key in segment.span_ids
        } | self._fully_read
        unasked = joined - {row.segment.span_ids[0] for row in self.old}
        named = {row.span_id for row in self._rows.values() if self._is_parent(row)}
        self._add_old_segments(self._segments.with_ids(self._trace.id, unasked & named))

        waiting = {s.span_ids[0] for s in derived.segments if s.ending == "open" and s.streams}
        loose = {row.span_id for row in self._seeds if self._timeout(row) is not None}
        waiting |= loose - self._fully_read
        decided = self._fully_read | {row.span_id for row in self._seeds}
        was_due = {row.span_id for row in self._rows.values() if row.due_at is not None}
        self._spans.set_due(was_due & decided, None)
        if derived.due_at is not None:
            self._spans.set_due(waiting, derived.due_at)
        for key in self._postponed.keys() - self._fully_read:
            self._spans.set_due([key], self._postponed[key])
        return self._spans.next_due()

    def _is_parent(self, row: SpanRow) -> bool:
        if row.seen is None:
            return False
        may_get_a_name = "kept" in row.seen.markers
        return may_get_a_name or any(
            policy.workflow_of(row.seen.rule_ids) for policy in self._policies(row.seen, row.policy)
        )

    def _timeout(self, row: SpanRow) -> int | None:
        """Returns how long to wait before presuming a parent for this span, if it needs one."""
        if row.seen is None or self._is_parent(row):
            return None
        timeouts = (
            each.timeout_of_orphan(row.seen) for each in self._policies(row.seen, row.policy)
        )
        return min(filter(None, timeouts), default=None)

    def _policies(self, span: Observation, reader: int) -> list[Policy]:
        """Returns the versions of the policy that may judge the span's run."""
        versions = {reader, self._history.version_at_start(span, reader)}
        return [self._history.policy(version) for version in versions]

    def _add_old_segments(self, rows: Iterable[SegmentRow]) -> None:
        known = {row.segment.span_ids[0] for row in self.old}
        self.old += [row for row in rows if row.segment.span_ids[0] not in known]

    def _add(self, rows: Iterable[SpanRow]) -> None:
        self._rows |= {(row.span_id, row.position): row for row in rows}

    def _read_whole(self, span_ids: set[bytes]) -> None:
        rows = self._spans.with_ids(span_ids) + self._descendants(span_ids, MAX_TRACE_SPANS)
        self._fully_read |= span_ids | {row.span_id for row in rows}
        self._add(rows)
        self._read_ancestors(rows)

    def _read_context(self, further: int) -> None:
        for start, end in self._periods:
            rows = self._spans.observed_between(*self._widened(start, end + further))
            self._add(rows)
            self._read_ancestors(rows)

    def _widened(self, start: int, end: int) -> tuple[int, int]:
        return start - self._tolerance, end + self._tolerance

    def _descendants(self, span_ids: Collection[bytes], limit: int) -> list[SpanRow]:
        found: list[SpanRow] = []
        passed = set(span_ids)
        while span_ids and len(found) < limit:
            found += (children := self._spans.children(span_ids, limit - len(found)))
            span_ids = {row.span_id for row in children} - passed
            passed |= span_ids
        return found

    def _read_ancestors(self, rows: list[SpanRow]) -> set[bytes]:
        """Reads the rows' ancestors, and returns the ids of those that have not arrived."""
        asked = {ROOT, *(span_id for span_id, _ in self._rows)}
        missing: set[bytes] = set()
        for _ in range(_MAX_ANCESTORS):
            if not (wanted := {row.parent_id for row in rows} - asked):
                break
            self._add(rows := self._spans.with_ids(wanted))
            asked |= wanted
            missing |= wanted - {row.span_id for row in rows}
        return missing

    def _ancestors(self, rows: Iterable[SpanRow]) -> set[bytes]:
        """Returns the ids of the rows and their ancestors, up to the first that has not arrived."""
        parents = {row.span_id: row.parent_id for row in self._rows.values()}
        found = {ROOT}
        for key in (row.span_id for row in rows):
            while key not in found:
                found.add(key)
                key = parents.get(key, ROOT)
        return found - {ROOT}


def _merged(periods: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merges periods into at most _MAX_PERIODS, by closing the narrowest gaps between them."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(periods):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    widest = sorted(range(1, len(joined)), key=lambda at: joined[at - 1][1] - joined[at][0])
    cuts = [0, *sorted(widest[: _MAX_PERIODS - 1]), len(joined)] if joined else []
    return [(joined[first][0], joined[after - 1][1]) for first, after in pairwise(cuts)]
