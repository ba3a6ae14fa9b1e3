"""The statistical test behind `breakdown`."""

import random
from math import comb

import pytest
from hypothesis import given, strategies

from otelquorum.runs.breakdown import SIGNIFICANCE, Group, compare, p_value

SMALL = strategies.integers(0, 40)


def groups(*counts):
    runs, bad = map(sum, zip(*counts, strict=True))
    return [Group(f"v{n}", r, b, runs - r, bad - b) for n, (r, b) in enumerate(counts)]


def worse(*counts):
    return [group.value for group in compare({"version": groups(*counts)})["version"].worse]


@given(SMALL, SMALL, SMALL, SMALL)
def test_the_p_value_is_the_hypergeometric_tail(good, bad, other_good, other_bad):
    runs, others, all_bad = good + bad, other_good + other_bad, bad + other_bad
    tail = sum(comb(runs, k) * comb(others, all_bad - k) for k in range(bad, all_bad + 1))
    exact = tail / comb(runs + others, all_bad) if bad * others > other_bad * runs else 1
    assert p_value(Group("v", runs, bad, others, other_bad)) == pytest.approx(exact)


def test_only_a_difference_beyond_chance_is_named():
    assert worse((200, 2), (40, 12)) == ["v1"]
    assert worse((10**7, 10**5), (10**6, 11_000)) == ["v1"]
    assert worse((50, 5), (1, 1)) == worse((100, 10), (100, 14)) == worse((30, 30)) == []
    assert worse((300, 3), (50, 20), (50, 30)) == ["v2", "v1"]


def test_more_comparisons_need_more_evidence():
    assert worse((20, 5), (400, 20)) == ["v0"]
    assert worse((20, 5), *[(20, 1)] * 20) == []


def test_equally_bad_groups_are_seldom_named():
    chance = random.Random(1)

    def draw():
        return [(50, sum(chance.random() < 0.1 for _ in range(50))) for _ in range(20)]

    assert sum(bool(worse(*draw())) for _ in range(400)) <= 400 * SIGNIFICANCE
