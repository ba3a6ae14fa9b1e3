"""Reduces a run to its shape: which steps ran, how often, in what order, and with what outcome."""

from typing import Literal

import msgspec

from otelquorum.discovery.segments import TOLERANCE, FanOut, FoundSegment, receipts_by_step
from otelquorum.policy.core.segments import Ending
from otelquorum.quorum.branch import BranchContext, Order, judge_branch
from otelquorum.quorum.facts import Receipt, StopReason
from otelquorum.quorum.manifest import Branch

Outcome = Literal["ok", "failed", "unknown"]

_OUTCOMES: dict[str, Outcome] = {"failed": "failed", "not_verified": "unknown"}
_ANY_STEP = Branch(id="step", evidence="span")


class Step(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True, gc=False):
    """All of one run's calls of one name. This class is a stored format."""

    name: str
    # Ranks among the run's times, so that runs which differ only in speed have one shape.
    start: int  # of the first attempt
    end: int  # of the first success, or else of the last attempt
    calls: int
    outcome: Outcome = "ok"
    is_late: bool = False  # it ended after the parent's span
    fan_outs: tuple[FanOut, ...] = ()
    is_nested: bool = False  # it ran inside the run's only direct step

    def precedes(self, other: "Step") -> bool:
        return self.start < other.start and self.end <= other.start

    def fan_out(self, key: str) -> FanOut | None:
        return next((each for each in self.fan_outs if each.key == key), None)


class Shape(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True, cache_hash=True):
    """What many runs have in common. This class is a stored format."""

    steps: tuple[Step, ...]  # in the order of their starts
    ending: Ending
    stop_reason: StopReason | None = None
    last_step: str | None = None  # set only if that step failed
    is_partial: bool = False  # some of its spans may be lost
    streams: bool = False

    @property
    def is_finished(self) -> bool:
        """Whether the run claimed success and did not stop early."""
        return self.ending == "success" and not self.stop_reason


def shape_of(chain: list[FoundSegment]) -> Shape:
    """Returns the shape of a run: one segment, or several with pauses between them."""
    first, last = chain[0].segment, chain[-1].segment
    by_step = receipts_by_step([each.segment for each in chain])
    context = BranchContext(first.start, None, None, last.end, TOLERANCE)
    times = {name: _times(receipts) for name, receipts in by_step.items()}
    ranks = {at: n for n, at in enumerate(sorted({at for each in times.values() for at in each}))}
    fan_outs = {name: tuple(each) for part in chain for name, each in part.fan_outs.items()}
    steps = [
        Step(
            name,
            ranks[times[name][0]],
            ranks[times[name][1]],
            len(receipts),
            _OUTCOMES.get(judge_branch(_ANY_STEP, receipts, context, Order())[0], "ok"),
            times[name][1] > chain[-1].parent_end + TOLERANCE,
            fan_outs.get(name, ()),
            any(name in each.nested for each in chain),
        )
        for name, receipts in by_step.items()
    ]
    ends = {name: max(receipt.at for receipt in receipts) for name, receipts in by_step.items()}
    final = max(steps, key=lambda step: (ends[step.name], step.outcome == "failed"), default=None)
    lacks_its_start = first.opening in ("resumes", "restarts")
    return Shape(
        tuple(sorted(steps, key=lambda step: (step.start, step.name))),
        last.ending,
        last.stop_reason if last.ending == "success" else None,
        final.name if final and final.outcome == "failed" else None,
        lacks_its_start or any(each.is_partial for each in chain),
        any(each.streams for each in chain),
    )


def _times(receipts: list[Receipt]) -> tuple[int, int]:
    successes = [receipt.at for receipt in receipts if receipt.status == "succeeded"]
    end = min(successes) if successes else max(receipt.at for receipt in receipts)
    return min(receipt.started_at for receipt in receipts), end
