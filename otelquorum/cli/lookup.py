"""Finds the runs that a command's argument names: a run id, or the id of a trace."""

import time
from typing import Any

from otelquorum.client import Client, DaemonError
from otelquorum.common.semconv import trace_id_in
from otelquorum.quorum.states import OPEN_STATES

Run = dict[str, Any]

_PAGE = 1000
_POLL_INTERVAL = 0.5
_WAIT_FOR_FIRST_RUN = 30.0


def find_runs(client: Client, given: str, wait: float) -> list[Run]:
    """Returns the run with that id, or else every run of that trace, oldest first.

    It waits up to `wait` seconds until each has settled in an ending. A trace is listed again
    after each wait, because later spans can add a run to it or change a run's id.
    """
    if (trace_id := trace_id_in(given)) is None:
        return [client.await_run(given, wait)]
    started = time.monotonic()
    while True:
        elapsed = time.monotonic() - started
        try:
            if _exists(client, given):
                return [client.await_run(given, max(0, wait - elapsed))]
            runs = _runs_of_trace(client, trace_id)
        except DaemonError:
            if elapsed >= min(wait, _WAIT_FOR_FIRST_RUN):
                raise
        else:
            unended = [run for run in runs if not run["settled"] or run["state"] in OPEN_STATES]
            if not unended or elapsed >= wait:
                return [client.get_run(run["run_id"]) for run in runs]
            try:
                client.await_run(unended[0]["run_id"], min(wait - elapsed, _WAIT_FOR_FIRST_RUN))
            except DaemonError:  # it was renamed, or the daemon is restarting
                wait, started = wait - elapsed, started + elapsed
        time.sleep(_POLL_INTERVAL)


def _exists(client: Client, run_id: str) -> bool:
    try:
        return bool(client.get_run(run_id))
    except DaemonError:  # the search that follows reports any other cause
        return False


def _runs_of_trace(client: Client, trace_id: str) -> list[Run]:
    runs: list[Run] = []
    page: dict[str, Any] = {"next": None}
    while True:
        page = client.list_runs(search=trace_id, limit=_PAGE, cursor=page["next"])
        runs += [run for run in page["runs"] if trace_id in run["trace_ids"]]
        if not page["next"]:
            break
    if not runs:
        raise DaemonError(f"no run has the id {trace_id!r}, or a span in a trace with that id")
    return runs[::-1]
