"""Finds the conditions, order, groups and fan-outs that a workflow's runs support."""

from collections import Counter
from typing import NamedTuple

from otelquorum.discovery.profile import Profile, is_rare

# Fewer runs than these are too easily a coincidence.
_RUNS_FOR_A_CONDITION = 2
_RUNS_FOR_AN_ORDER = 8
_RUNS_FOR_A_FAN_OUT = 2
# How likely it may be that a condition held between unrelated steps.
_MAX_CHANCE = 0.01
_MAX_CHANCE_IN_FIXED_ROUTES = 0.25
_MAX_GROUP = 8


class Items(NamedTuple):
    """A proposed fan-out."""

    each: str
    count_key: str | None
    runs: int  # those in which it had several items


class Patterns:
    """The rules that hold in every finished run, or in all but a rare few."""

    def __init__(self, profile: Profile) -> None:
        self._profile, steps = profile, profile.steps
        self._in_order = self._count_orders()
        sometimes = [name for name in steps if name not in profile.usual]
        guarded = {a: [b for b in sometimes if self._guards(a, b)] for a in sometimes}
        self.required_if = _without_implied(guarded)
        later = {a: [b for b in steps if self._is_ordered(a, b)] for a in profile.usual}
        self.before = _without_implied(later | guarded)
        self.group = self._alternatives([name for name in sometimes if not guarded[name]])
        self.fan_outs = {name: items for name in steps if (items := self._fan_out(name))}
        streamed = (mask.bit_count() for shape, mask in profile.shapes.items() if shape.streams)
        self.streamed = sum(streamed)
        self.streams = 2 * self.streamed > profile.finished

    def runs_in_order(self, first: str, then: str) -> int:
        return self._in_order[first, then]

    def runs_with_any(self, names: list[str]) -> int:
        mask = 0
        for name in names:
            mask |= self._profile.ran[name]
        return mask.bit_count()

    def _count_orders(self) -> Counter[tuple[str, str]]:
        """Counts only pairs in the usual order, so that the proposed order has no cycle."""
        position = {name: index for index, name in enumerate(self._profile.steps)}
        counts: Counter[tuple[str, str]] = Counter()
        for shape, mask in self._profile.shapes.items():
            steps, runs = [step for step in shape.steps if step.name in position], mask.bit_count()
            for index, first in enumerate(steps):
                for then in steps[index + 1 :]:
                    if first.precedes(then) and position[first.name] < position[then.name]:
                        counts[first.name, then.name] += runs
        return counts

    def _is_ordered(self, first: str, then: str) -> bool:
        both = (self._profile.ran[first] & self._profile.ran[then]).bit_count()
        ordered = self._in_order[first, then]
        return ordered >= _RUNS_FOR_AN_ORDER and is_rare(both - ordered, both)

    def _guards(self, first: str, then: str) -> bool:
        profile, ordered = self._profile, self._in_order[first, then]
        exceptions = profile.count(then) - ordered
        if ordered < _RUNS_FOR_A_CONDITION or not is_rare(exceptions, profile.count(then)):
            return False
        chance = (profile.count(first) / profile.finished) ** ordered
        if profile.has_fixed_routes:
            return chance <= _MAX_CHANCE_IN_FIXED_ROUTES
        return chance <= _MAX_CHANCE / len(profile.steps) ** 2  # the Bonferroni correction

    def _alternatives(self, candidates: list[str]) -> list[str]:
        """Returns a few steps of which a run takes exactly one, as a router's are."""
        profile = self._profile
        group: list[str] = []
        covered = 0
        for name in sorted(candidates, key=lambda name: -profile.count(name)):
            if is_rare((covered & profile.ran[name]).bit_count(), profile.count(name)):
                group.append(name)
                covered |= profile.ran[name]
        left = profile.finished - covered.bit_count()
        is_a_choice = 1 < len(group) <= _MAX_GROUP and profile.has_fixed_routes
        return sorted(group) if is_a_choice and is_rare(left, profile.finished) else []

    def _fan_out(self, name: str) -> Items | None:
        calls, total = self._profile.calls[name], self._profile.count(name)
        for key in sorted({each.key for step, _ in calls for each in step.fan_outs}):
            keyed = [(each, mask.bit_count()) for s, mask in calls if (each := s.fan_out(key))]
            several = sum(runs for each, runs in keyed if each.items > 1)
            if several < _RUNS_FOR_A_FAN_OUT or sum(runs for _, runs in keyed) < total:
                continue
            matches: Counter[str] = Counter()
            for each, runs in keyed:
                matches.update(dict.fromkeys(each.count_keys, runs))
            counts = (key for key, runs in matches.most_common() if is_rare(total - runs, total))
            return Items(key, next(counts, None), several)
        return None


def _without_implied(later: dict[str, list[str]]) -> dict[str, list[str]]:
    """Returns the transitive reduction: A before C is dropped if A is before B and B before C."""
    return {
        first: [c for c in own if not any(c in later.get(b, ()) for b in own)]
        for first, own in later.items()
    }
