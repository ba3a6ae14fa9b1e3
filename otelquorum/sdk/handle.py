"""The objects through which a program reports on a run.

A `RunHandle` works in any process. A `Run` is the parent's handle: entering its `with` block
freezes the manifest, and leaving it makes the claim.
"""

import asyncio
import atexit
import os
import time
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, Self, TypeVar, get_args

from otelquorum.common.models import item_name
from otelquorum.quorum.deadline import is_paused
from otelquorum.quorum.facts import (
    MAX_ITEMS,
    Claim,
    ClaimStatus,
    Decline,
    Expansion,
    Freeze,
    Pause,
    Resume,
    Stated,
)
from otelquorum.quorum.manifest import InvalidManifest, Manifest, parse_manifest
from otelquorum.quorum.owed import Owed
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.sdk.attempt import Attempt
from otelquorum.sdk.block import Block, close_streams
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.enforce import is_covered, require_branch, require_quorum
from otelquorum.sdk.evidence import Check, checked_name
from otelquorum.sdk.exits import Exit, classify_exit
from otelquorum.sdk.gaps import owed_by_run
from otelquorum.sdk.lineage import checkpoint, running_task
from otelquorum.sdk.reporter import OPEN_RUNS, Reporter
from otelquorum.sdk.scope import RunScope, is_any_open, open_scope

Key = TypeVar("Key", bound=str | int)

# How long a passed `require` is cached, so that one call per item is not one request per item.
_REQUIRE_CACHE_SECONDS = 1.0
_RESTART_WAIT = 20.0

atexit.register(close_streams)  # runs before the exit hook that delivers the last facts


def _now() -> dict[str, Any]:
    now = time.time_ns()
    return {"at": now, "received_at": now}


class RunHandle:
    """Reports on a run. It can be shared between threads, and pickled."""

    def __init__(self, run_id: str) -> None:
        self.id = checked_name("run_id", run_id)
        self._reporter = Reporter(self.id)
        self._opened_at = 0.0
        self._is_pickled = False
        self._passed: dict[str, tuple[float, int]] = {}

    def branch(
        self,
        branch_id: str,
        *,
        item: str | int | None = None,
        attempt: int = 1,
        check: Check | None = None,
        verifier: str | None = None,
    ) -> Attempt:
        """One attempt at a branch, or at one `item` of it: a `with` block, or a decorator."""
        return Attempt(self._reporter, branch_id, attempt, check, verifier, item)

    def expand(self, branch_id: str, keys: Iterable[Key]) -> list[Key]:
        """Declares items of a fan-out before they are dispatched, so that one which never runs is
        seen. Call it again to add more. Returns the keys."""
        if isinstance(keys, str | bytes):
            raise TypeError("keys must be a list, even of one item")
        listed = list(keys)
        if len(listed) > MAX_ITEMS:
            raise ValueError(f"a run may have {MAX_ITEMS:,} items")
        items = tuple(sorted(set(map(item_name, listed))))
        self._send(
            Expansion(branch_id=self._checked_branch(branch_id, "each"), items=items, **_now())
        )
        if scope := open_scope(self.id):
            scope.expand(branch_id, items)
        return listed

    def require(self, branch_id: str) -> None:
        """Raises QuorumNotMet unless that branch is covered by now."""
        own_facts = self._reporter.facts()
        until, known = self._passed.get(checked_name("branch_id", branch_id), (0.0, 0))
        has_new_fact = any(
            getattr(fact, "branch_id", None) == branch_id for fact in own_facts[known:]
        )
        if has_new_fact or time.monotonic() > until:
            scope = open_scope(self.id)
            held = scope.held_for_caller() if scope else []
            facts = [*own_facts, *held, *delivery.collect(self.id)]
            require_branch(self.id, branch_id, facts, self._restart_wait)
            until = time.monotonic() + _REQUIRE_CACHE_SECONDS
        self._passed[branch_id] = until, len(own_facts)

    def owed(self) -> Owed:
        """Returns this run's gaps, as `otelquorum.owed()` does for the current run."""
        return owed_by_run(self.id)

    def pause(self) -> None:
        """Marks the run as waiting for a person. Leaving its block while paused makes no claim."""
        self._send(Pause(**_now()))

    def resume(self, *, enforce: bool = False) -> "Run":
        """Ends a pause. If the run's block has ended, use the result as a new `with` block: it
        freezes nothing, and claims at its end."""
        self._send(Resume(**_now()))
        return Run(self.id, None, enforce)

    def decline(self, branch_id: str, *, by: str) -> None:
        """Records that a person refused this branch, which the manifest must mark `approval`."""
        name, who = self._checked_branch(branch_id, "approval"), checked_name("by", by)
        self._send(Decline(branch_id=name, by=who, **_now()))

    def claim(self, status: ClaimStatus = "success") -> None:
        """Claims again for a run that has ended, once the work that it lacked is done."""
        if status not in get_args(ClaimStatus):
            raise ValueError("status must be 'success' or 'error'")
        delivery.collect(self.id)
        self._send(Claim(status=status, **_now()))

    def __reduce__(self) -> tuple[Callable[[str], "RunHandle"], tuple[Any, ...]]:
        self._is_pickled = True
        if scope := open_scope(self.id):
            scope.release()  # the other process may `require` what this one has done
        return join, (self.id,)

    def __repr__(self) -> str:
        return f"<otelquorum run {self.id!r}>"

    @property
    def _restart_wait(self) -> float:
        """How long to wait for an unavailable daemon that may hold receipts from workers."""
        is_shared = self._is_pickled or delivery.forked_at > self._opened_at
        was_up = (delivery.outbox.confirmed_at or 0) > self._opened_at
        is_direct = not delivery.destination.custom_exporter and not self._reporter.is_remote
        return _RESTART_WAIT if is_shared and was_up and is_direct else 0

    def _checked_branch(self, branch_id: str, key: str) -> str:
        """Returns the branch id. Raises if this process froze the manifest and the branch lacks
        `key`, so that the mistake shows at once and not in a later verdict."""
        for fact in self._reporter.facts()[:1]:
            if isinstance(fact, Freeze) and not parse_manifest(fact.manifest).allows(
                branch_id, key
            ):
                raise ValueError(f'the manifest needs {{"id": {branch_id!r}, "{key}": True}}')
        return checked_name("branch_id", branch_id)

    def _send(self, fact: Stated) -> None:
        self._reporter.send(fact, self._reporter.span)
        if self._reporter.is_remote or delivery.is_worker:
            delivery.wait_briefly(for_parent=self._reporter.is_remote)


class Run(RunHandle):
    """The parent's `with` block. Any exception, including a cancellation, makes the claim
    `error`."""

    def __init__(
        self,
        run_id: str,
        manifest: Manifest | None,
        enforce: bool,
        conversation_id: str | None = None,
    ) -> None:
        """With no manifest, it continues a run that is frozen already."""
        super().__init__(run_id)
        self._manifest, self._enforce = manifest, enforce
        self._conversation_id = item_name(conversation_id) if conversation_id else None
        self._facts: list[Stated] = []
        self._failure: str | None = None

    def fail(self) -> None:
        """Makes the claim `error` with no exception, as for an agent that says it gave up."""
        self._failure = "failed"

    def __enter__(self) -> Self:
        if self._reporter.opened_by is not None:
            raise RuntimeError("a run is entered once: call otelquorum.run() again for the next")
        now = time.time_ns()
        if self._manifest and self._manifest.deadline_from(now) <= now:
            raise InvalidManifest("deadline: it has already passed")
        self._reporter.opened_by, self._opened_at = os.getpid(), time.monotonic()
        # When a run is resumed inside its own block, the outer block makes the claim.
        self._is_inner = self._manifest is None and self.id in OPEN_RUNS
        self._facts = OPEN_RUNS.setdefault(self.id, [])
        start, manifest = checkpoint(opens_a_run=True), self._manifest
        scope = open_scope(self.id) if self._is_inner else None
        self._owns_scope = scope is None
        owed = manifest.branch_ids if manifest else None
        scope = scope or RunScope(self._reporter, owed, start, is_run=True)
        name = f"run {manifest.workflow}" if manifest else "run"
        self._block = Block(name, self._reporter, scope, start)
        self._reporter.context = self._block.context
        self._reporter.span = self._block.span_context
        if self._manifest:
            delivery.supersede(self.id)
            self._reporter.send(
                Freeze(
                    at=now,
                    received_at=now,
                    manifest=self._manifest.text,
                    conversation_id=self._conversation_id,
                ),
                self._reporter.span,
            )
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._block.is_inherited:
            return
        try:
            if (facts := self._leave(kind, error)) is not None:
                require_quorum(self.id, facts, self._restart_wait)
        except BaseException as refusal:
            self._failure = type(refusal).__name__
            raise
        finally:
            # Waiting here blocks the event loop, so only the last open run waits.
            if (wait := self._claim()) and (
                delivery.is_worker or not (running_task() and is_any_open())
            ):
                delivery.wait_briefly(wait)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        # A coroutine that is being closed may not await.
        if self._block.is_inherited or kind is GeneratorExit:
            self.__exit__(kind, error, None)
            return
        try:
            if (facts := self._leave(kind, error)) is not None:
                await asyncio.to_thread(require_quorum, self.id, facts, self._restart_wait)
        except BaseException as refusal:
            self._failure = type(refusal).__name__
            raise
        finally:
            if wait := self._claim():
                await delivery.await_briefly(wait)

    def _leave(
        self, kind: type[BaseException] | None, error: BaseException | None
    ) -> list[Stated] | None:
        """Decides whether the run has failed. Returns its facts if `enforce` must judge them."""
        self._block.scope.release()
        spooled = delivery.collect(self.id)
        how = classify_exit(kind, error, in_contextmanager=self._block.in_contextmanager)
        # Closing a stream early is no failure if the run is paused, or its work is all done.
        is_cut_short = (
            how is Exit.STREAM_CUT
            and self._is_ending()
            and not is_covered([*self._facts, *spooled])
        )
        if kind and (how is Exit.FAILED or is_cut_short):
            self._failure = kind.__name__
        # A closed stream is not enforced: its consumer already has the answer.
        must_prove = self._enforce and how is Exit.RETURNED and not self._failure
        return [*self._facts, *spooled] if must_prove and self._is_ending() else None

    def _is_ending(self) -> bool:
        has_paused = any(isinstance(fact, Pause) for fact in self._facts)
        return not self._is_inner and not (has_paused and is_paused(RunFacts(self._facts)))

    def _claim(self) -> float:
        """Sends the claim and closes the block. Returns the seconds to wait for delivery."""
        failure = self._failure
        status: ClaimStatus | None = None
        if (failure and not self._is_inner) or self._is_ending():
            status = "error" if failure else "success"
        if self._owns_scope:  # first, so that its doubts arrive before the claim
            self._block.scope.close(status)
        if status:
            now = time.time_ns()
            self._reporter.send(Claim(at=now, received_at=now, status=status), self._reporter.span)
        if not self._is_inner:
            OPEN_RUNS.pop(self.id, None)
        self._block.close(failure)
        return delivery.wait_after_run(time.monotonic() - self._opened_at)


def join(run_id: str) -> RunHandle:
    """Returns a handle on a run that was opened elsewhere. It freezes nothing."""
    return RunHandle(run_id)
