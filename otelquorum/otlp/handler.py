"""What the two receivers share: the way in, and the rule that no fault of ours drops a batch."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from otelquorum.common.errors import Overloaded, RequestError, Unavailable
from otelquorum.otlp.request_body import InFlightBytes
from otelquorum.otlp.spans import Export

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportHandler:
    export: Export
    budget: InFlightBytes
    on_refusal: Callable[[RequestError], None]

    @contextmanager
    def request(self) -> Iterator[Callable[[int], None]]:
        """Gives the request's share of the budget. Only a Refusal leaves it."""
        try:
            with self.budget.share() as take:
                yield take
        except RequestError as refusal:
            self.on_refusal(refusal)
            raise
        except asyncio.CancelledError:
            self.on_refusal(Overloaded("the exporter stopped waiting for the reply"))
            raise
        except Exception as error:
            # As a 500 or UNKNOWN, the exporter would drop the batch.
            log.exception("an export failed")
            fault = Unavailable("the export failed; the daemon's log has the cause")
            self.on_refusal(fault)
            raise fault from error
