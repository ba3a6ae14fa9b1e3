"""Decides which steps a workflow usually runs, and which runs therefore look unfinished.

A set of runs is a bit mask here, with one bit for each finished run.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from otelquorum.discovery.shape import Shape, Step

MAX_STEPS = 50
FEW_RUNS = 20  # with fewer, a pattern may well be a coincidence

# The share of runs that may lack a usual step. The first applies if the workflow has a few repeated
# routes and the step has a steady number of calls, the second if one of these holds, or the last.
_SKIP_RATES = (1 / 10, 1 / 29, 1 / 100)
_MIN_RUNS_FOR_A_SKIP = 10
_MAX_SUSPECT_RATE = 0.2
_MAX_NEW_ROUTE_RATE = 0.1
_STEADY_RATE = 0.8

SuspectKind = Literal["missing_step", "stopped_early", "failed_call"]


class Suspicion(NamedTuple):
    """One reason to suspect a run."""

    kind: SuspectKind
    about: str  # the step, or the stop reason


def is_rare(exceptions: int, total: int) -> bool:
    """Whether so few runs break a rule that they are findings, and the rule stands."""
    return exceptions <= total * _SKIP_RATES[1]


def _has_one_direct_step(counts: Mapping[Shape, int]) -> bool:
    """Whether the workflow only wraps one agent or task, whose steps are then its own."""
    direct = {step.name for shape in counts for step in shape.steps if not step.is_nested}
    return len(direct) == 1


class Profile:
    """What is usual in a workflow, given how many runs had each shape."""

    def __init__(self, counts: Mapping[Shape, int]) -> None:
        self._is_wrapper = _has_one_direct_step(counts)
        self._before_pauses = {self._names(s) for s in counts if s.ending == "paused" and s.steps}
        seen: Counter[frozenset[str]] = Counter()
        for shape, count in counts.items():
            seen[self._names(shape)] += count * shape.is_finished
        self._main_route = max(seen, key=seen.__getitem__, default=frozenset())
        finished = {s: n for s, n in counts.items() if s.is_finished and self.is_whole(s)}
        self.shapes: dict[Shape, int] = {}  # each with the mask of its runs
        self.finished = 0
        for shape, count in finished.items():
            self.shapes[shape] = (2**count - 1) << self.finished
            self.finished += count
        self.all = 2**self.finished - 1

        self.calls: defaultdict[str, list[tuple[Step, int]]] = defaultdict(list)
        for shape, mask in self.shapes.items():
            for step in self.steps_of(shape):
                self.calls[step.name].append((step, mask))
        self.ran = {name: sum(mask for _, mask in own) for name, own in self.calls.items()}
        common = sorted(self.ran, key=lambda name: (-self.count(name), name))[:MAX_STEPS]
        self.steps = sorted(common, key=self._usual_position)

        routes: Counter[frozenset[str]] = Counter()
        for shape, count in finished.items():
            routes[self._names(shape)] += count
        # The Good-Turing estimate: routes that were seen once predict how often a new one comes.
        seen_once = sum(count == 1 for count in routes.values())
        self.has_fixed_routes = seen_once <= max(1, self.finished * _MAX_NEW_ROUTE_RATE)
        self.usual = self._usual_steps()

    def steps_of(self, shape: Shape) -> list[Step]:
        return [step for step in shape.steps if self._is_wrapper or not step.is_nested]

    def is_whole(self, shape: Shape) -> bool:
        """Whether the run shows all its steps. It may not if it lacks some and has lost spans, or
        if it may be the second half of a paused run, which some frameworks give no shared id."""
        names = self._names(shape)
        may_resume = bool(names) and any(map(names.isdisjoint, self._before_pauses))
        lacks_nothing = bool(names) and names >= self._main_route
        return not may_resume and (lacks_nothing or not shape.is_partial)

    def count(self, name: str) -> int:
        return self.ran[name].bit_count()

    def call_counts(self, name: str) -> Counter[int]:
        """Returns how many runs called the step once, twice, and so on."""
        counts: Counter[int] = Counter()
        for step, mask in self.calls[name]:
            counts[step.calls] += mask.bit_count()
        return counts

    def suspicions(self, shape: Shape) -> list[Suspicion]:
        """A run that failed or is paused is no suspect: it did not claim success."""
        if shape.ending != "success":
            return []
        ran = {step.name: step for step in self.steps_of(shape)}
        found = [Suspicion("stopped_early", shape.stop_reason)] if shape.stop_reason else []
        found += [
            Suspicion("failed_call", name)
            for name, step in ran.items()
            if step.outcome == "failed" and (name == shape.last_step or name in self.usual)
        ]
        if self.is_whole(shape) and self.finished >= _MIN_RUNS_FOR_A_SKIP:
            found += [Suspicion("missing_step", name) for name in self.usual if name not in ran]
        return found

    def _names(self, shape: Shape) -> frozenset[str]:
        return frozenset(step.name for step in self.steps_of(shape))

    def _usual_position(self, name: str) -> tuple[float, str]:
        total = sum(step.start * mask.bit_count() for step, mask in self.calls[name])
        return total / self.count(name), name

    def _usual_steps(self) -> list[str]:
        absent = {name: self.all & ~self.ran[name] for name in self.steps}
        unsteady = {name for name in self.steps if not self._is_steady(name)}
        # An agent that picks its tools freely leaves out now one and now another.
        is_free = len({absent[name] for name in unsteady} - {0}) > 2 and self._order_varies()
        for strictness in (0, 1):
            usual, suspects = [], 0
            for name in self.steps:
                level = max(strictness, (name in unsteady) + (not self.has_fixed_routes))
                rate = 0 if is_free and name in unsteady else _SKIP_RATES[level]
                if absent[name].bit_count() <= self.finished * rate and not self._has_stand_in(
                    name
                ):
                    usual.append(name)
                    suspects |= absent[name]
            if suspects.bit_count() <= self.finished * _MAX_SUSPECT_RATE:
                break
        return usual

    def _is_steady(self, name: str) -> bool:
        return max(self.call_counts(name).values()) >= self.count(name) * _STEADY_RATE

    def _order_varies(self) -> bool:
        orders: Counter[tuple[str, ...]] = Counter()
        for shape, mask in self.shapes.items():
            orders[tuple(step.name for step in shape.steps)] += mask.bit_count()
        return max(orders.values()) < self.finished / 2

    def _has_stand_in(self, name: str) -> bool:
        """Whether the runs without this step took another route, rather than skipping it."""
        absent = self.finished - self.count(name)
        return any(
            not self.ran[other] & self.ran[name] and self.count(other) >= max(2, absent / 2)
            for other in (self.steps if absent else ())
        )
