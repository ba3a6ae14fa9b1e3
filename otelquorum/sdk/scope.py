"""The time for which a run is current in this process, and the receipts that may not be its own.

A worker task that was started inside one run inherits it, and then does other runs' jobs too. So
a success that came through a looping task is held back while another run lacks that same branch.
It is sent when the task ends inside the run, or when each such run has made an attempt of its own.
"""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from otelquorum.quorum.facts import Receipt
from otelquorum.sdk.lineage import Mark, Task, is_joined_by, may_serve_again, tasks_since, tick

log = logging.getLogger("otelquorum")

Work = str | tuple[str, str]  # a branch, or an item of one

_UNMET_REMEMBERED = 10_000

_open: dict["Scope", None] = {}  # the oldest first
_of_run: dict[str, "Scope"] = {}
_unmet_at: dict[Work, int] = {}  # when a run last closed without it


@dataclass(eq=False)
class _Held:
    scope: "Scope"
    receipt: Receipt
    send: Callable[[], None]
    workers: list[Task]
    at: int
    has_unmet_rival: bool = False


class Scope:
    """A run's block, or else a branch's block on a run that is not open in this process."""

    def __init__(
        self, run_id: str, branch_ids: Iterable[str] | None, start: Mark, *, is_run: bool
    ) -> None:
        """Without `branch_ids`, it may owe any branch."""
        self.run_id, self.is_open, self.has_claimed = run_id, True, False
        self._start, self._opened_at = start, start.at
        self._owed: set[Work] | None = None if branch_ids is None else set(branch_ids)
        self._tried: set[Work] = set()
        self._held: dict[_Held, None] = {}
        self._rival_to: dict[Work, dict[_Held, None]] = {}  # by what they wait for it to try
        _open[self] = None
        if is_run:
            _of_run[run_id] = self

    def expand(self, branch_id: str, items: Iterable[str]) -> None:
        if self._owed is not None:
            self._owed.discard(branch_id)
            self._owed.update((branch_id, item) for item in items)

    def admits(self, tasks: list[Task]) -> bool:
        """Whether a branch that reached it through `tasks` can be its own."""
        return self.is_open or not (self.has_claimed or any(map(may_serve_again, tasks)))

    def report(self, receipt: Receipt, send: Callable[[], None], tasks: list[Task]) -> None:
        work = _work(receipt)
        self._tried.add(work)
        for waiting in self._rival_to.pop(work, ()):
            waiting.scope._review(waiting)
        is_success = receipt.status == "succeeded"
        if not (tasks and is_success and (workers := list(filter(may_serve_again, tasks)))):
            send()
            return
        held = _Held(self, receipt, send, workers, tick())
        self._held[held] = None
        self._review(held)
        if held in self._held and self.is_open:
            for task in workers:
                task.get_loop().call_soon_threadsafe(
                    task.add_done_callback, lambda _: self._review(held)
                )

    def release(self) -> None:
        """Sends each held receipt that is no longer in doubt."""
        for held in list(self._held):
            self._review(held)

    def held_for_caller(self) -> list[Receipt]:
        """Held receipts on which the caller may rely: its own, and those of tasks that it joins."""
        if not self._held:
            return []
        self.release()
        family = [self._start.task, *tasks_since(self._start)]
        return [
            held.receipt
            for held in list(self._held)
            if all(task in family or is_joined_by(task, family) for task in held.workers)
        ]

    def close(self, *, has_claimed: bool) -> None:
        self.is_open, self.has_claimed = False, has_claimed
        _open.pop(self, None)
        if _of_run.get(self.run_id) is self:
            del _of_run[self.run_id]
        if self._held:
            self.release()
        for waiting in [held for each in list(self._rival_to.values()) for held in list(each)]:
            waiting.has_unmet_rival |= self._lacks(waiting.receipt)
            waiting.scope._review(waiting)
        self._rival_to.clear()
        if not _open or len(_unmet_at) > _UNMET_REMEMBERED:
            _unmet_at.clear()
        if _open and self._owed and (unmet := self._owed - self._tried):
            _unmet_at.update(dict.fromkeys(unmet, tick()))

    def _lacks(self, receipt: Receipt) -> bool:
        work, owed = _work(receipt), self._owed
        is_owed = owed is None or work in owed or receipt.branch_id in owed
        return is_owed and work not in self._tried

    def _review(self, held: _Held) -> None:
        if held not in self._held:
            return
        receipt = held.receipt
        if self.is_open:  # a worker that has outlived the run proves nothing by ending
            held.workers = list(filter(may_serve_again, held.workers))
        unmet_at = max(_unmet_at.get(_work(receipt), 0), _unmet_at.get(receipt.branch_id, 0))
        held.has_unmet_rival |= unmet_at > self._opened_at
        if not held.workers or not (held.has_unmet_rival or self._awaits_rival(held)):
            if self._held.pop(held, True) is None:  # once, whichever thread gets here
                held.send()
        elif held.has_unmet_rival and not self.is_open and self._held.pop(held, True) is None:
            log.warning(
                "otelquorum reports nothing for the branch %r: the task %r outlived the run %r, "
                "and may have done it for another; in a shared worker, use run.branch()",
                *(receipt.branch_id, held.workers[0].get_name(), self.run_id),
            )

    def _awaits_rival(self, held: _Held) -> bool:
        """Finds an open run that lacks the same work. It will ask for the next review."""
        for rival in reversed(list(_open)):
            is_other = rival._opened_at < held.at and rival.run_id != self.run_id
            if is_other and rival._lacks(held.receipt):
                rival._rival_to.setdefault(_work(held.receipt), {})[held] = None
                return True
        return False


def open_scope(run_id: str) -> Scope | None:
    return _of_run.get(run_id)


def is_any_open() -> bool:
    return bool(_open)


def _work(receipt: Receipt) -> Work:
    return receipt.branch_id if receipt.item is None else (receipt.branch_id, receipt.item)


def _forget_parents() -> None:
    for each in (_open, _of_run, _unmet_at):
        each.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents)
