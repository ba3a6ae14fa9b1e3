"""Compares the share of bad runs by version, model, service or environment.

Each group is tested against the workflow's other runs with a one-sided Fisher's exact test. The
Bonferroni correction counts the groups of all four dimensions, because people look at them all.
"""

from collections import Counter
from math import exp, lgamma
from typing import NamedTuple

from otelquorum.common.times import LATEST
from otelquorum.quorum.context import DIMENSIONS, Dimension
from otelquorum.store.facets import ANY_MODEL
from otelquorum.store.snapshot import Snapshot

SIGNIFICANCE = 0.05  # the most often that any group is named when all are equally bad


class Group(NamedTuple):
    """The settled runs that have one value, and the runs that have another."""

    value: str
    runs: int
    bad: int
    other_runs: int
    other_bad: int


class Breakdown(NamedTuple):
    """A workflow's runs grouped by one dimension."""

    groups: list[Group]  # those with the most bad runs first
    worse: list[Group]  # those whose share of bad runs is higher beyond chance, the surest first


def breakdowns(
    stored: Snapshot, workflow: str, start: int | None = None, end: int | None = None
) -> dict[Dimension, Breakdown]:
    """Groups the settled runs that opened in a window by each dimension."""
    runs: dict[str, Counter[str]] = {by: Counter() for by in DIMENSIONS}
    bad: dict[str, Counter[str]] = {by: Counter() for by in DIMENSIONS}
    counts = stored.facet_counts.ended(workflow, DIMENSIONS, start or 0, end or LATEST)
    for by, value, outcome, count in counts:
        runs[by][value] += count
        bad[by][value] += count * (outcome == "bad")
    return compare({by: _groups(runs[by], bad[by]) for by in DIMENSIONS})


def compare(grouped: dict[Dimension, list[Group]]) -> dict[Dimension, Breakdown]:
    """Finds the groups that are worse than the rest of their dimension beyond chance."""
    comparisons = sum(group.other_runs > 0 for groups in grouped.values() for group in groups)
    found = {}
    for by, groups in grouped.items():
        tested = sorted((p_value(group), -group.bad, group) for group in groups)
        worse = [group for p, _, group in tested if p * max(1, comparisons) <= SIGNIFICANCE]
        found[by] = Breakdown(sorted(groups, key=lambda g: (-g.bad, -g.runs, g.value)), worse)
    return found


def p_value(group: Group) -> float:
    """Returns the chance that the group would have this many bad runs or more, if all runs were
    equally likely to be bad. It is 1 for a group that is no worse than the others."""
    if group.bad * group.other_runs <= group.other_bad * group.runs:
        return 1.0
    bad = group.bad + group.other_bad
    whole = _log_choose(group.runs + group.other_runs, bad)
    total = 0.0
    for own in range(group.bad, min(group.runs, bad) + 1):
        term = exp(_log_choose(group.runs, own) + _log_choose(group.other_runs, bad - own) - whole)
        total += term
        if term <= total * 1e-12:  # the terms only fall from here
            break
    return total


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def _groups(runs: Counter[str], bad: Counter[str]) -> list[Group]:
    # The models' groups overlap, so their total is stored and is not their sum.
    _, total = ANY_MODEL
    all_runs, all_bad = runs.pop(total, runs.total()), bad.pop(total, bad.total())
    return [
        Group(value, count, bad[value], all_runs - count, all_bad - bad[value])
        for value, count in runs.items()
    ]
