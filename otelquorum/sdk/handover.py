"""Passes undelivered facts from one process's outbox to another's, through the spool."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from otelquorum.quorum.facts import Claim, Freeze, Stated
from otelquorum.quorum.origins import environments_differ
from otelquorum.sdk.fact_spans import PendingFact, origin_of, own_origin
from otelquorum.sdk.outbox import Outbox
from otelquorum.sdk.spool import Spool

_FILES_AT_ONCE = 500


class Handover:
    """Moves facts between the outbox and the spool. It needs no lock: a race between threads can
    only send a fact twice, which is harmless."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._saved = 0  # how many of the outbox's spans have been written or skipped

    def save(self, spool: Spool) -> bool:
        """Writes the outbox's facts to the spool; the outbox also keeps trying to send them.
        Returns whether all is on disk. Spans from `instrument()` hold content, so are never
        written."""
        if spool.is_refusing:
            return False
        batch, count = self._outbox.waiting_after(self._saved)
        by_run = defaultdict(list)
        for pending in batch:
            if isinstance(pending, PendingFact) and pending.resource is None:
                by_run[pending.run_id].append(pending)
        for run_id, own in by_run.items():
            if not (path := spool.write(run_id, own)):
                return False
            self._outbox.call_when_sent(partial(spool.remove, [path]))
        self._saved = count
        return all(isinstance(pending, PendingFact) for pending in batch)

    def collect(self, spool: Spool, run_id: str) -> list[Stated]:
        """Sends one run's spooled facts. Returns those from its workers in this environment."""
        new, batch = spool.read(run_id)
        self._send(spool, new)
        return [
            pending.fact
            for pending in batch
            if not isinstance(pending.fact, Freeze | Claim) and not _is_foreign(pending)
        ]

    def supersede(self, spool: Spool, run_id: str) -> None:
        """Drops an earlier, finished run with this id that is still in the spool, as from a try
        with no daemon running. Sending it now would make the new run `run_id_reused`."""
        new, batch = spool.read(run_id)
        kinds = {type(pending.fact) for pending in batch}
        if {Freeze, Claim} <= kinds and not any(map(_is_foreign, batch)):
            spool.remove(new)
        else:
            self._send(spool, new)

    def send_any(self, spool: Spool) -> None:
        """Sends spooled facts of any run, since its parent may be idle, elsewhere or gone."""
        self._send(spool, spool.read_any(_FILES_AT_ONCE))

    def _send(self, spool: Spool, files: dict[Path, list[PendingFact]]) -> None:
        for batch in files.values():
            for pending in batch:
                self._outbox.put(pending)
        if files:
            self._outbox.call_when_sent(partial(spool.remove, list(files)))


def _is_foreign(pending: PendingFact) -> bool:
    return pending.resource is not None and environments_differ(
        origin_of(pending.resource), own_origin()
    )
