"""Settings for the daemon's log."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from otelquorum.common.models import StrictModel

_ANY_CASE = BeforeValidator(lambda given: str(given).lower())


class LogSettings(StrictModel):
    """The top-level keys for logging."""

    log_level: Annotated[Literal["debug", "info", "warning", "error"], _ANY_CASE] = "info"
    log_format: Annotated[Literal["text", "json"], _ANY_CASE] = "text"
