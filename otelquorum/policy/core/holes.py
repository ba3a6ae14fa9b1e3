"""Detects lost spans. A hole is a span that never arrived although its descendants did."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from otelquorum.policy.core.attribution import Parent, Unattributed
from otelquorum.policy.core.observation import ROOT, Observation
from otelquorum.policy.core.span_index import SpansByOutcome
from otelquorum.policy.core.tree import Tree


class Holes:
    """The holes in one trace. A hole that is also above a parent span cannot be inside it."""

    def __init__(self, tree: Tree, parents: list[Parent], unattributed: list[Unattributed]) -> None:
        self._tree, self._parents, self._unattributed = tree, parents, unattributed

    def orphaned_branches(self, parent: Parent, start: int, end: int) -> list[Observation]:
        """Returns sample orphaned branch spans that started in the period and may be this
        parent's."""
        return _near(self._branches, parent, start, end) if self._unattributed else []

    def has_one_in(self, parent: Parent, start: int, end: int) -> bool:
        """Whether the trace has a hole in the period that may be inside this parent."""
        if _near(self._observed, parent, start, end):
            return True
        # Unobserved spans have no stored times, so their holes count only if there is one parent.
        is_alone = len(self._parents) == 1 and parent.top == ROOT
        return is_alone and self._tree.has_orphaned_edge()

    @cached_property
    def _branches(self) -> dict[bytes | None, SpansByOutcome]:
        return self._index(each for each in self._unattributed if each.top != ROOT)

    @cached_property
    def _observed(self) -> dict[bytes | None, SpansByOutcome]:
        tree, parents = self._tree, {parent.spans[0].span_id for parent in self._parents}
        tops = (Unattributed(span, tree.above[span.span_id]) for span in tree.tops())
        return self._index(
            each for each in tops if tree.is_missing(each.top) and each.span.span_id not in parents
        )

    def _index(self, orphans: Iterable[Unattributed]) -> dict[bytes | None, SpansByOutcome]:
        """Groups orphans by missing ancestor. The key is None if no parent has that ancestor."""
        shared = {parent.top for parent in self._parents}
        found: defaultdict[bytes | None, list[Observation]] = defaultdict(list)
        for span, top in orphans:
            found[top if top in shared else None].append(span)
        return {top: SpansByOutcome(spans) for top, spans in found.items()}


def _near(
    orphans: dict[bytes | None, SpansByOutcome], parent: Parent, start: int, end: int
) -> list[Observation]:
    others = (spans for top, spans in orphans.items() if top != parent.top)
    return [span for spans in others for span in spans.examples(start, end)]
