"""Reads one run with its facts and history, and builds its link."""

from dataclasses import dataclass
from urllib.parse import quote

from otelquorum.common.errors import NotFound
from otelquorum.quorum.facts import Fact
from otelquorum.store.rows import RunRow, Transition
from otelquorum.store.snapshot import Snapshot


@dataclass(frozen=True)
class RunRecord:
    """Everything that is stored about one run."""

    row: RunRow
    facts: list[Fact]
    history: list[Transition]


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"no run has the id {run_id!r}")


def read_run(snapshot: Snapshot, run_id: str) -> RunRecord:
    row = snapshot.run(run_id)
    if row is None:
        raise no_such_run(run_id)
    return RunRecord(row, snapshot.facts(row), snapshot.history(row))


def link_to(run_id: str, public_url: str) -> str:
    """Returns the run's URL in the web UI."""
    if run_id in (".", ".."):  # a browser takes these out of a path, however they are escaped
        return f"{public_url}/runs?id={run_id}"
    return f"{public_url}/runs/{quote(run_id, safe='')}"
