"""`otelquorum.owed()`: what the current run still owes, so that its agent can be sent back."""

import logging
import time
from typing import Any

from opentelemetry import trace

from otelquorum.client import Client, DaemonError
from otelquorum.quorum.origins import facts_for
from otelquorum.quorum.owed import Gap, Owed, owed_by
from otelquorum.quorum.states import DEFAULT_TOLERANCES
from otelquorum.sdk.block import current_block
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.enforce import with_daemons_facts
from otelquorum.sdk.fact_spans import own_origin
from otelquorum.sdk.instrumentation import is_instrumented
from otelquorum.sdk.reporter import OPEN_RUNS
from otelquorum.sdk.scope import open_scope

log = logging.getLogger("otelquorum")

_FLUSH_WAIT = 2.0
_REQUEST_TIMEOUT = 5.0
# The application's own exporter may send to a Collector, which holds spans in a batch.
_RELAY_WAIT = 1.0
_RELAY_POLL = 0.25


def owed(workflow: str | None = None) -> Owed:
    """Returns the current run's gaps: falsy if there are none, and a message as its `str()`.

    Inside `otelquorum.run()` that is the block's run. Otherwise it is the policy's run in the
    current trace; name its `workflow` if the spans so far may not show which one it is.
    If it cannot find out, it logs a warning and is falsy, with `known` false.
    """
    if block := current_block():
        return owed_by_run(block.run.id)
    span = trace.get_current_span().get_span_context()
    if not span.is_valid:
        return _unknown("it was called outside any run, and no span is current")
    if not span.trace_flags.sampled:
        return _unknown("the current trace is not sampled, so the daemon gets none of its spans")
    if not delivery.destination.has_daemon:
        return _unknown("there is no daemon to ask")
    ids = {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
    is_direct = is_instrumented() and not delivery.destination.custom_exporter
    if not _flush_spans():
        return _unknown("the spans so far could not be sent")
    client = Client(delivery.destination.url, delivery.destination.token, _REQUEST_TIMEOUT)
    until = time.monotonic() + (0 if is_direct else _RELAY_WAIT)
    try:
        while (
            found := _from_reply(client.get("owed", workflow=workflow, **ids))
        ) and time.monotonic() < until:
            time.sleep(_RELAY_POLL)
    except DaemonError as error:
        return _unknown(str(error))
    return found


def owed_by_run(run_id: str) -> Owed:
    """Returns the gaps of a run of the SDK, by this process's facts and the daemon's."""
    scope = open_scope(run_id)
    held = scope.held_for_caller() if scope else []
    facts = with_daemons_facts(
        run_id, [*OPEN_RUNS.get(run_id, ()), *held, *delivery.collect(run_id)]
    )
    tolerance = DEFAULT_TOLERANCES.clock_tolerance
    found = owed_by(facts_for(own_origin(), facts), run_id, time.time_ns(), tolerance)
    if found is None:
        return _unknown(f"neither this process nor the daemon has the manifest of {run_id!r}")
    return found


def _flush_spans() -> bool:
    if is_instrumented():
        return delivery.outbox.flush(_FLUSH_WAIT, through_failures=False)
    flush = getattr(trace.get_tracer_provider(), "force_flush", None)
    return flush is None or flush(int(_FLUSH_WAIT * 1000)) is not False


def _from_reply(reply: dict[str, Any]) -> Owed:
    gaps = tuple(Gap(gap["id"], gap["status"]) for gap in reply["gaps"])
    return Owed(gaps, reply["message"], reply["run_id"])


def _unknown(cause: str) -> Owed:
    log.warning("otelquorum.owed() cannot tell what is owed: %s", cause)
    return Owed((), f"What is owed is not known: {cause}.", known=False)
