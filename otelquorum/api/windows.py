"""Windows of time, as a query gives them."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from otelquorum.common.models import Duration, StrictModel, Time
from otelquorum.store.run_counts import PERIOD


def _none_if_empty(value: Any) -> Any:
    return value or None


def _plus_restored(given: Any) -> Any:
    """An offset's + arrives as a space unless it was escaped."""
    if isinstance(given, str) and given[-6:-5] == " " and given[-3:-2] == ":":
        return f"{given[:-6]}+{given[-5:]}"
    return given or None


Blank = BeforeValidator(_none_if_empty)  # as in ?state=&workflow=
_QueryTime = Annotated[Time | None, BeforeValidator(_plus_restored)]


class Window(StrictModel):
    start: _QueryTime = None
    end: _QueryTime = None
    last: Annotated[Duration | None, Blank] = None  # in place of `start`, by the daemon's clock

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
        """Runs are counted by the period. A list takes the same window, so that the two agree."""
        start = self.since(now)
        return start and start // PERIOD * PERIOD, self.end and -(-self.end // PERIOD) * PERIOD
