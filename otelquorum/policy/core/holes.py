"""What shows that a trace has lost spans: others whose ancestors have not arrived."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from otelquorum.policy.core.attribution import Parent, Unattributed
from otelquorum.policy.core.observation import ROOT, Observation
from otelquorum.policy.core.span_index import SpansByOutcome
from otelquorum.policy.core.tree import Tree


class Holes:
    """For one trace. An orphan below the same missing ancestor as a parent is not inside it."""

    def __init__(self, tree: Tree, parents: list[Parent], unattributed: list[Unattributed]) -> None:
        self._tree, self._parents, self._unattributed = tree, parents, unattributed

    def orphaned_branches(self, parent: Parent, start: int, end: int) -> list[Observation]:
        """Examples of the branches' spans that started then, and may be inside this parent."""
        return _near(self._branches, parent, start, end) if self._unattributed else []

    def has_one_in(self, parent: Parent, start: int, end: int) -> bool:
        """Whether a span that was under way then is missing, and may be inside this parent."""
        if _near(self._observed, parent, start, end):
            return True
        # Spans that the policy does not read keep no times, so there must be no other suspect.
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
        """By their missing ancestor, where a parent shares it."""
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
