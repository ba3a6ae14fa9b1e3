"""The conditions, order and groups that past runs show. A draft proposes them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

# Fewer runs than this are too easily a coincidence.
_RUNS_FOR_A_CONDITION = 2
_RUNS_FOR_AN_ORDER = 3

# For each branch that ran in a run: when its first attempt started, and its last one ended.
Times = Mapping[str, tuple[int, int]]


class Patterns:
    def __init__(self, runs: Sequence[Times], branches: Sequence[str]) -> None:
        self._runs = runs
        self.seen = {b: {n for n, run in enumerate(runs) if b in run} for b in branches}
        sometimes = [branch for branch in branches if len(self.seen[branch]) < len(runs)]

        self.required_if: defaultdict[str, list[str]] = defaultdict(list)
        for guard in sometimes:
            self.required_if[guard] = self._nearest(guard, sometimes, _RUNS_FOR_A_CONDITION)
        self.before = {
            branch: self.required_if[branch] or self._nearest(branch, branches, _RUNS_FOR_AN_ORDER)
            for branch in branches
        }
        self.group = self._alternatives([b for b in sometimes if not self.required_if[b]])

    def _precedes(self, first: str, then: str, least: int) -> bool:
        """Wherever `then` ran, `first` had ended."""
        return (
            len(self.seen[then]) >= least
            and self.seen[then] <= self.seen[first]
            and all(self._runs[n][first][1] < self._runs[n][then][0] for n in self.seen[then])
        )

    def _nearest(self, first: str, among: Sequence[str], least: int) -> list[str]:
        """What it precedes, less what follows from the rest."""
        later = [then for then in among if self._precedes(first, then, least)]
        return [b for b in later if not any(self._precedes(other, b, least) for other in later)]

    def _alternatives(self, candidates: list[str]) -> list[str]:
        """Few branches, of which every run has one."""
        group: list[str] = []
        left = set(range(len(self._runs)))
        while left:
            best = max(candidates, key=lambda b: len(self.seen[b] & left), default=None)
            if best is None or not self.seen[best] & left:
                return []
            group.append(best)
            left -= self.seen[best]
        return group
