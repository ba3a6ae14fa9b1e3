"""Keeps a shared asyncio worker from crediting one run with another run's work.

A worker task that was started inside one run inherits it, and then does other runs' jobs too. So a
success that came through such a task is held back while a rival, another run in this process, lacks
the same branch. It is sent when the task and its descendants end inside the run, or when each rival
has made an attempt of its own. A run that ends with a receipt still held reports a doubt instead.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from otelquorum.quorum.facts import ClaimStatus, DataLoss, Receipt
from otelquorum.sdk.lineage import (
    Checkpoint,
    Task,
    TaskRecord,
    is_awaited_by,
    is_joined_by,
    next_sequence,
    tasks_since,
)
from otelquorum.sdk.reporter import Reporter

log = logging.getLogger("otelquorum")

Work = str | tuple[str, str]  # a branch, or an item of one

_MAX_LACKED_ENTRIES = 10_000

_open: dict["RunScope", None] = {}  # the oldest first
_of_run: dict[str, "RunScope"] = {}
# The last run that closed without attempting that work, and the last that also claimed success.
_lacked_by: dict[Work, "RunScope"] = {}
_skipped_by: dict[Work, "RunScope"] = {}


@dataclass(eq=False)
class _HeldReceipt:
    scope: "RunScope"
    receipt: Receipt
    send: Callable[[], None]
    tasks: list[TaskRecord]  # those through which it inherited the run
    started_at: int  # these two are sequence numbers
    ended_at: int
    workers: list[Task] = field(default_factory=list)
    watched: Task | None = None  # its end triggers the next review
    closed_rivals: dict["RunScope", None] = field(default_factory=dict)
    has_waited: bool = False
    is_doubted: bool = False
    has_warned: bool = False
    is_shared: bool = False  # its worker outlived the task that opened the run


class RunScope:
    """The period in which a run is current in this process, with the receipts held for it. It lasts
    for the run's block, or for a branch's block if the run is not open here."""

    def __init__(
        self, run: Reporter, branch_ids: Iterable[str] | None, start: Checkpoint, *, is_run: bool
    ) -> None:
        """Without `branch_ids`, it may owe any branch."""
        self.run_id, self.is_open = run.id, True
        self._run, self._start = run, start
        self._opened_at, self._closed_at = start.at, 0
        self._claim: ClaimStatus | None = None
        self._owed: set[Work] | None = None if branch_ids is None else set(branch_ids)
        self._tried: set[Work] = set()
        self._sent: set[Work] = set()
        self._doubts: set[tuple[Work, bool]] = set()
        self._held: dict[_HeldReceipt, None] = {}
        # Other scopes' receipts that are held until this run attempts the same work.
        self._blocked_on_me: dict[Work, dict[_HeldReceipt, None]] = {}
        _open[self] = None
        if is_run:
            _of_run[run.id] = self

    def expand(self, branch_id: str, items: Iterable[str]) -> None:
        if self._owed is not None:
            self._owed.discard(branch_id)
            self._owed.update((branch_id, item) for item in items)

    def admits(self, tasks: list[TaskRecord]) -> bool:
        """Whether a branch that inherited this run through `tasks` can belong to it."""
        return self.is_open or not (self._claim or _workers(tasks))

    def report(
        self, receipt: Receipt, send: Callable[[], None], tasks: list[TaskRecord], started_at: int
    ) -> None:
        """Sends a receipt, or holds it. `started_at` is the sequence number of its start."""
        work = _work(receipt)
        self._tried.add(work)
        for waiting in self._blocked_on_me.pop(work, ()):
            waiting.scope._review(waiting)
        if not (tasks and receipt.status == "succeeded"):
            self._sent.add(work)
            send()
            return
        held = _HeldReceipt(self, receipt, send, tasks, started_at, next_sequence())
        self._held[held] = None
        self._review(held)

    def release(self) -> None:
        """Sends each held receipt that no worker is behind by now, because the run needs it."""
        for held in list(self._held):
            self._review(held, can_wait=False)

    def held_for_caller(self) -> list[Receipt]:
        """Returns the held receipts that the caller may rely on: its own, and those of tasks that
        it awaits."""
        if not self._held:
            return []
        self.release()
        related = self._related(tasks_since(self._start))
        return [
            held.receipt
            for held in list(self._held)
            if all(task in related or is_joined_by(task, related) for task in held.workers)
        ]

    def close(self, claim: ClaimStatus | None) -> None:
        self.is_open, self._claim, self._closed_at = False, claim, next_sequence()
        _open.pop(self, None)
        if _of_run.get(self.run_id) is self:
            del _of_run[self.run_id]
        if self._held:
            self.release()
        for waiting in [held for each in list(self._blocked_on_me.values()) for held in list(each)]:
            if self._lacks(waiting.receipt):
                waiting.closed_rivals[self] = None
            waiting.scope._review(waiting)
        self._blocked_on_me.clear()
        if not _open or len(_lacked_by) > _MAX_LACKED_ENTRIES:
            _lacked_by.clear()
            _skipped_by.clear()
        if _open and self._owed and (unmet := dict.fromkeys(self._owed - self._tried, self)):
            _lacked_by.update(unmet)
            if claim == "success":
                _skipped_by.update(unmet)

    def _lacks(self, receipt: Receipt) -> bool:
        work, owed = _work(receipt), self._owed
        is_owed = owed is None or work in owed or receipt.branch_id in owed
        return is_owed and work not in self._tried

    def _related(self, tasks: list[TaskRecord]) -> list[Task | None]:
        return [self._start.task, *(each.task() for each in tasks)]

    def _review(self, held: _HeldReceipt, *, can_wait: bool = True) -> None:
        """Sends a held receipt if it is now taken to be this run's. Otherwise arranges its next
        review, or reports the doubt if the run has ended."""
        if held not in self._held:
            return
        awaited = None
        if self._has_rival(held):
            if self.is_open or not held.workers:  # one that ends after the run proves nothing
                held.workers = _workers(held.tasks)
            if self.is_open and can_wait:
                # A task that is done is waited for until its callbacks, which may restart it, ran.
                awaited = held.watched or self._unfinished(held)
        else:
            held.workers = []
        if not (held.workers or awaited):
            if self._held.pop(held, True) is None:  # once, whichever thread gets here
                self._sent.add(_work(held.receipt))
                held.send()
        elif not self.is_open:
            self._report_doubt(held)
        elif awaited and not held.watched:
            held.watched, held.has_waited = awaited, True
            _when_done(awaited, lambda: self._after_task(held))

    def _after_task(self, held: _HeldReceipt) -> None:
        held.watched = None
        self._review(held)

    def _unfinished(self, held: _HeldReceipt) -> Task | None:
        """Returns a task to wait for, because it may yet take another job or start a successor."""
        live = [task for each in held.tasks if (task := each.live_task())]
        if held.workers:  # successors are not watched, because each job would start a new one
            return next((task for task in held.workers if task in live), None)
        related = self._related(held.tasks)
        detached = (task for task in live if not is_awaited_by(task, related))
        return next(detached, None) or (
            held.tasks[-1].live_descendant() if held.has_waited else None
        )

    def _has_rival(self, held: _HeldReceipt) -> bool:
        """Whether the work may have been another run's. An open one triggers the next review."""
        receipt = held.receipt
        for key in (_work(receipt), receipt.branch_id):
            # A run that failed before the branch began is unrelated. One that claimed success may
            # have queued the job and not waited for it, if the worker was already there.
            for last, since in ((_lacked_by, held.started_at), (_skipped_by, held.tasks[0].at)):
                rival = last.get(key)
                if rival and rival._closed_at > since and self._may_share(rival, held):
                    held.closed_rivals[rival] = None
        for rival in reversed(list(_open)):
            if self._may_share(rival, held) and rival._lacks(receipt):
                rival._blocked_on_me.setdefault(_work(receipt), {})[held] = None
                return True
        return bool(held.closed_rivals)

    def _may_share(self, other: "RunScope", held: _HeldReceipt) -> bool:
        return other._opened_at < held.ended_at and other.run_id != self.run_id

    def _report_doubt(self, held: _HeldReceipt) -> None:
        """Makes this ended run uncertain. If a rival claimed success without the work, one of the
        two skipped it, and exactly one must alert. That is the rival, unless the worker proves to
        be shared."""
        if not held.is_doubted:
            held.is_doubted = True
            self._send_doubt(held.receipt)
            if (opener := self._start.task) and not opener.done():
                _when_done(opener, lambda: self._check_worker(held))
        if not held.closed_rivals:
            return
        if not held.has_warned:
            held.has_warned = True
            log.warning(
                "otelquorum sends no receipt for the branch %r: the task %r outlived the run %r, "
                "and may have done it for another; in a shared worker, use run.branch()",
                *(held.receipt.branch_id, held.workers[0].get_name(), self.run_id),
            )
        if held.is_shared and self._claim == "success" and _work(held.receipt) not in self._sent:
            for rival in [each for each in list(held.closed_rivals) if each._claim == "success"]:
                self._send_doubt(held.receipt, withdrawn=True)
                rival._send_doubt(held.receipt)

    def _check_worker(self, held: _HeldReceipt) -> None:
        held.is_shared = bool(_workers(held.tasks))
        self._review(held)

    def _send_doubt(self, receipt: Receipt, *, withdrawn: bool = False) -> None:
        if (key := (_work(receipt), withdrawn)) not in self._doubts:
            self._doubts.add(key)
            now = time.time_ns()
            doubt = DataLoss(
                at=now,
                received_at=now,
                cause="shared_task",
                branch_id=receipt.branch_id,
                item=receipt.item,
                withdrawn=withdrawn,
            )
            self._run.send(doubt, self._run.span)


def open_scope(run_id: str) -> RunScope | None:
    return _of_run.get(run_id)


def is_any_open() -> bool:
    return bool(_open)


def _work(receipt: Receipt) -> Work:
    return receipt.branch_id if receipt.item is None else (receipt.branch_id, receipt.item)


def _workers(tasks: list[TaskRecord]) -> list[Task]:
    return [worker for each in tasks if (worker := each.worker())]


def _when_done(task: Task, callback: Callable[[], None]) -> None:
    if task.get_loop() is asyncio._get_running_loop():
        task.add_done_callback(lambda _: callback())
    else:
        with suppress(RuntimeError):  # its loop is closed
            task.get_loop().call_soon_threadsafe(task.add_done_callback, lambda _: callback())


def _reset_after_fork() -> None:
    for each in (_open, _of_run, _lacked_by, _skipped_by):
        each.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
