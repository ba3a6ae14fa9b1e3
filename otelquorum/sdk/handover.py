"""Passes undelivered facts from one process's outbox to another's, through the spool."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from otelquorum.quorum.facts import Claim, Freeze, Stated
from otelquorum.quorum.origins import environments_differ
from otelquorum.sdk.fact_spans import FactLetter, origin_of, own_origin
from otelquorum.sdk.outbox import Outbox
from otelquorum.sdk.spool import Spool

_FILES_AT_ONCE = 500


class Handover:
    """It takes no lock: a race between threads can only repeat a fact."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._left = 0  # the count of the outbox's letters that need no more writing

    def leave(self, spool: Spool) -> bool:
        """Writes this process's waiting facts, which it also goes on sending. Says whether all
        that waits is now on disk: `instrument()`'s spans hold content, so they never are."""
        if spool.is_refusing:
            return False
        letters, count = self._outbox.waiting_after(self._left)
        by_run = defaultdict(list)
        for letter in letters:
            if isinstance(letter, FactLetter) and letter.resource is None:
                by_run[letter.run_id].append(letter)
        for run_id, own in by_run.items():
            if not (path := spool.write(run_id, own)):
                return False
            self._outbox.then(partial(spool.remove, [path]))
        self._left = count
        return all(isinstance(letter, FactLetter) for letter in letters)

    def collect(self, spool: Spool, run_id: str) -> list[Stated]:
        """Sends one run's spooled facts. Gives its workers', if they are of this environment."""
        new, letters = spool.read(run_id)
        self._send(spool, new)
        return [
            letter.fact
            for letter in letters
            if not isinstance(letter.fact, Freeze | Claim) and not _is_foreign(letter)
        ]

    def supersede(self, spool: Spool, run_id: str) -> None:
        """Drops a whole run of this id that no daemon has seen, as from a try with none running.
        Sent now, it would make the new run `run_id_reused`."""
        new, letters = spool.read(run_id)
        kinds = {type(letter.fact) for letter in letters}
        if {Freeze, Claim} <= kinds and not any(map(_is_foreign, letters)):
            spool.remove(new)
        else:
            self._send(spool, new)

    def adopt(self, spool: Spool) -> None:
        """Sends any run's spooled facts, since its parent may be idle, elsewhere or gone."""
        self._send(spool, spool.read_any(_FILES_AT_ONCE))

    def _send(self, spool: Spool, files: dict[Path, list[FactLetter]]) -> None:
        for letters in files.values():
            for letter in letters:
                self._outbox.put(letter)
        if files:
            self._outbox.then(partial(spool.remove, list(files)))


def _is_foreign(letter: FactLetter) -> bool:
    return letter.resource is not None and environments_differ(
        origin_of(letter.resource), own_origin()
    )
