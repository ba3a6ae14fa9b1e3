"""Whether an agent stopped early, from the model calls and agents that ran as a part of it."""

from dataclasses import dataclass

from otelquorum.policy.observation import Observation
from otelquorum.quorum.facts import StopReason


@dataclass(slots=True)
class Activity:
    """Of a parent or a branch's call, leaving out the tools and branches that it called."""

    last_turn: Observation | None = None
    last_report: Observation | None = None  # an agent's span that says that it stopped early
    last_call_at: int = 0  # when the last of those tools and branches started

    def note(self, span: Observation) -> None:
        if span.kind == "model" and not span.is_open:
            self.last_turn = _later(self.last_turn, span)
        elif span.stop_reason:
            self.last_report = _later(self.last_report, span)

    @property
    def stop_reason(self) -> StopReason | None:
        turn, report = self.last_turn, self.last_report
        if report and not (turn and turn.start > report.end):  # else it was run again
            return report.stop_reason
        if turn and turn.failed:  # unless the work went on without that call
            return "model_failed" if self.last_call_at <= turn.start else None
        return turn.stop_reason if turn else None

    @property
    def has_answered(self) -> bool:
        """Its last model call asked for nothing more."""
        turn = self.last_turn
        return turn is not None and not turn.requests and "wants_calls" not in turn.signs


def _later(known: Observation | None, span: Observation) -> Observation:
    if known is None or (known.end, known.start, known.span_id) < (
        span.end,
        span.start,
        span.span_id,
    ):
        return span
    return known
