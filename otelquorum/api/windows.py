"""Time windows in query parameters."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from otelquorum.common.models import Duration, StrictModel, Time
from otelquorum.store.run_counts import PERIOD


def _none_if_empty(value: Any) -> Any:
    return value or None


def _plus_restored(given: Any) -> Any:
    """Restores the + of a UTC offset, which arrives as a space unless it was escaped."""
    if isinstance(given, str) and given[-6:-5] == " " and given[-3:-2] == ":":
        return f"{given[:-6]}+{given[-5:]}"
    return given or None


EmptyAsNone = BeforeValidator(_none_if_empty)  # as in ?state=&workflow=
_QueryTime = Annotated[Time | None, BeforeValidator(_plus_restored)]


class Window(StrictModel):
    """A time window: `start` and `end`, or `last`."""

    start: _QueryTime = None
    end: _QueryTime = None
    last: Annotated[Duration | None, EmptyAsNone] = (
        None  # in place of `start`, by the daemon's clock
    )

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.start and self.end and self.start >= self.end:
            raise ValueError("start must be before end")
        if self.start and self.last:
            raise ValueError("give start or last, not both")
        return self

    def since(self, now: int) -> int | None:
        return max(1, (self.end or now) - self.last) if self.last else self.start

    def in_periods(self, now: int) -> tuple[int | None, int | None]:
        """Returns the window widened to whole counting periods. Lists use it too, so that a list
        agrees with its count."""
        start = self.since(now)
        return start and start // PERIOD * PERIOD, self.end and -(-self.end // PERIOD) * PERIOD
