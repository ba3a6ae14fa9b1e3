"""Decides whether an agent stopped early, from its model calls and its own spans."""

from msgspec import Struct

from otelquorum.policy.core.observation import Observation
from otelquorum.quorum.facts import StopReason


class Activity(Struct, eq=False):
    """The latest model calls of one parent or branch call, excluding those inside its tools and
    branches."""

    last_turn: Observation | None = None
    last_good_turn: Observation | None = None
    last_loop_turn: Observation | None = None  # one that was given a tool's result
    last_unknown_turn: Observation | None = None  # one that may be a part of that loop
    last_report: Observation | None = None  # an agent's span that says that it stopped early
    last_call_at: int = 0  # when the last of those tools and branches started
    has_agent_span: bool = False

    def add(self, span: Observation) -> None:
        if span.kind == "model" and not span.is_open:
            self.last_turn = _later(self.last_turn, span)
            if not span.failed:
                self.last_good_turn = _later(self.last_good_turn, span)
            if "continues" in span.markers:
                self.last_loop_turn = _later(self.last_loop_turn, span)
            elif span.responses is None or span.requests or "recalls" in span.markers:
                self.last_unknown_turn = _later(self.last_unknown_turn, span)
        elif span.stop_reason:
            self.last_report = _later(self.last_report, span)
        self.has_agent_span |= span.kind == "agent" or "delegates" in span.markers

    @property
    def is_an_agent(self) -> bool:
        return bool(self.has_agent_span or self.last_loop_turn or self.last_report)

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the agent stopped early, or None if it finished."""
        turn, report = self.last_turn, self.last_report
        if report and not (turn and turn.start > report.end):  # else it was run again
            return report.stop_reason
        if turn is None:
            return None
        loop_end, unknown = self.last_loop_turn, self.last_unknown_turn
        if loop_end and loop_end is not turn and not (unknown and unknown.end > loop_end.end):
            # A later call with a fresh prompt, as for a title, does not hide how the loop ended.
            is_minor = turn.failed or "brief" in turn.markers
            return self._reason_of(loop_end) or (None if is_minor else turn.stop_reason)
        return self._reason_of(turn)

    @property
    def has_answered(self) -> bool:
        """Whether the last model call is known to have requested no more tools."""
        turn = self.last_turn
        if turn is None or turn.requests or "wants_calls" in turn.markers:
            return False
        return turn.requests == () or "stops" in turn.markers or turn.stop_reason is not None

    def _reason_of(self, turn: Observation) -> StopReason | None:
        if not turn.failed:
            return turn.stop_reason
        good = self.last_good_turn
        if good and good.start <= turn.start < good.end and "brief" not in good.markers:
            return good.stop_reason  # the same request was sent twice, and the other one won
        went_on = self.last_call_at > turn.start or (good and good.start >= turn.end)
        return None if went_on else "model_failed"


def _later(known: Observation | None, span: Observation) -> Observation:
    if known is None or known.end < span.end:
        return span
    is_known = known.end > span.end or (known.start, known.span_id) >= (span.start, span.span_id)
    return known if is_known else span
