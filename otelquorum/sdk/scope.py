"""Keeps a shared asyncio worker from crediting one run with another run's work.

A worker task that was started inside one run inherits it, and then does other runs' jobs too. So a
success that came through a looping task is held back while another run lacks that same branch. It
is sent when the task ends inside the run, or when each such run has made an attempt of its own.
"""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from otelquorum.quorum.facts import Receipt
from otelquorum.sdk.lineage import (
    Checkpoint,
    Task,
    is_joined_by,
    is_looping,
    next_sequence,
    tasks_since,
)

log = logging.getLogger("otelquorum")

Work = str | tuple[str, str]  # a branch, or an item of one

_MAX_LACKED_ENTRIES = 10_000

_open: dict["RunScope", None] = {}  # the oldest first
_of_run: dict[str, "RunScope"] = {}
_lacked_at: dict[Work, int] = {}  # when a run last closed without attempting that work


@dataclass(eq=False)
class _HeldReceipt:
    scope: "RunScope"
    receipt: Receipt
    send: Callable[[], None]
    workers: list[Task]
    at: int
    other_run_lacked_it: bool = False


class RunScope:
    """The period in which a run is current in this process, with the receipts held for it. It lasts
    for the run's block, or for a branch's block if the run is not open here."""

    def __init__(
        self, run_id: str, branch_ids: Iterable[str] | None, start: Checkpoint, *, is_run: bool
    ) -> None:
        """Without `branch_ids`, it may owe any branch."""
        self.run_id, self.is_open, self.has_claimed = run_id, True, False
        self._start, self._opened_at = start, start.at
        self._owed: set[Work] | None = None if branch_ids is None else set(branch_ids)
        self._tried: set[Work] = set()
        self._held: dict[_HeldReceipt, None] = {}
        # Other scopes' receipts that are held until this run attempts the same work.
        self._blocked_on_me: dict[Work, dict[_HeldReceipt, None]] = {}
        _open[self] = None
        if is_run:
            _of_run[run_id] = self

    def expand(self, branch_id: str, items: Iterable[str]) -> None:
        if self._owed is not None:
            self._owed.discard(branch_id)
            self._owed.update((branch_id, item) for item in items)

    def admits(self, tasks: list[Task]) -> bool:
        """Whether a branch that inherited this run through `tasks` can belong to it."""
        return self.is_open or not (self.has_claimed or any(map(is_looping, tasks)))

    def report(self, receipt: Receipt, send: Callable[[], None], tasks: list[Task]) -> None:
        work = _work(receipt)
        self._tried.add(work)
        for waiting in self._blocked_on_me.pop(work, ()):
            waiting.scope._review(waiting)
        is_success = receipt.status == "succeeded"
        if not (tasks and is_success and (workers := list(filter(is_looping, tasks)))):
            send()
            return
        held = _HeldReceipt(self, receipt, send, workers, next_sequence())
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
        """Returns the held receipts that the caller may rely on: its own, and those of tasks that
        it awaits."""
        if not self._held:
            return []
        self.release()
        related = [self._start.task, *tasks_since(self._start)]
        return [
            held.receipt
            for held in list(self._held)
            if all(task in related or is_joined_by(task, related) for task in held.workers)
        ]

    def close(self, *, has_claimed: bool) -> None:
        self.is_open, self.has_claimed = False, has_claimed
        _open.pop(self, None)
        if _of_run.get(self.run_id) is self:
            del _of_run[self.run_id]
        if self._held:
            self.release()
        for waiting in [held for each in list(self._blocked_on_me.values()) for held in list(each)]:
            waiting.other_run_lacked_it |= self._lacks(waiting.receipt)
            waiting.scope._review(waiting)
        self._blocked_on_me.clear()
        if not _open or len(_lacked_at) > _MAX_LACKED_ENTRIES:
            _lacked_at.clear()
        if _open and self._owed and (unmet := self._owed - self._tried):
            _lacked_at.update(dict.fromkeys(unmet, next_sequence()))

    def _lacks(self, receipt: Receipt) -> bool:
        work, owed = _work(receipt), self._owed
        is_owed = owed is None or work in owed or receipt.branch_id in owed
        return is_owed and work not in self._tried

    def _review(self, held: _HeldReceipt) -> None:
        """Sends a held receipt if it is now known to be this run's, or drops it if it never can
        be."""
        if held not in self._held:
            return
        receipt = held.receipt
        if self.is_open:  # only a worker that ends inside the run is shown to belong to it
            held.workers = list(filter(is_looping, held.workers))
        lacked_at = max(_lacked_at.get(_work(receipt), 0), _lacked_at.get(receipt.branch_id, 0))
        held.other_run_lacked_it |= lacked_at > self._opened_at
        if not held.workers or not (held.other_run_lacked_it or self._waits_for_other_run(held)):
            if self._held.pop(held, True) is None:  # once, whichever thread gets here
                held.send()
        elif held.other_run_lacked_it and not self.is_open and self._held.pop(held, True) is None:
            log.warning(
                "otelquorum reports nothing for the branch %r: the task %r outlived the run %r, "
                "and may have done it for another; in a shared worker, use run.branch()",
                *(receipt.branch_id, held.workers[0].get_name(), self.run_id),
            )

    def _waits_for_other_run(self, held: _HeldReceipt) -> bool:
        """Whether another open run lacks the same work. That run then triggers the next review."""
        for other in reversed(list(_open)):
            is_other = other._opened_at < held.at and other.run_id != self.run_id
            if is_other and other._lacks(held.receipt):
                other._blocked_on_me.setdefault(_work(held.receipt), {})[held] = None
                return True
        return False


def open_scope(run_id: str) -> RunScope | None:
    return _of_run.get(run_id)


def is_any_open() -> bool:
    return bool(_open)


def _work(receipt: Receipt) -> Work:
    return receipt.branch_id if receipt.item is None else (receipt.branch_id, receipt.item)


def _reset_after_fork() -> None:
    for each in (_open, _of_run, _lacked_at):
        each.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
