"""Export handling shared by both receivers: the memory budget, and the mapping of errors."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from otelquorum.common.errors import Overloaded, RequestError, Unavailable
from otelquorum.otlp.columns import Export
from otelquorum.otlp.request_body import InFlightBytes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportHandler:
    """Connects a receiver to the ingest pipeline, and reports each refused export."""

    export: Export
    budget: InFlightBytes
    on_refusal: Callable[[RequestError], None]

    @contextmanager
    def request(self) -> Iterator[Callable[[int], None]]:
        """Wraps one request, and yields the function that reserves bytes from the budget.

        An unexpected exception becomes `Unavailable`, so that the exporter retries the batch.
        """
        try:
            with self.budget.share() as reserve:
                yield reserve
        except RequestError as refusal:
            self.on_refusal(refusal)
            raise
        except asyncio.CancelledError:
            self.on_refusal(Overloaded("the exporter stopped waiting for the reply"))
            raise
        except Exception as error:
            # As a 500 or UNKNOWN, the exporter would drop the batch.
            log.exception("an export failed")
            unavailable = Unavailable("the export failed; the daemon's log has the cause")
            self.on_refusal(unavailable)
            raise unavailable from error
