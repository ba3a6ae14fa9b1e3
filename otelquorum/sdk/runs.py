"""The parent's side of a run: entering freezes the manifest, and leaving makes the claim."""

import asyncio
import atexit
import os
import time
import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from types import TracebackType
from typing import Any, Self

from otelquorum.quorum.deadline import is_paused
from otelquorum.quorum.facts import Claim, Freeze, Pause, Stated
from otelquorum.quorum.manifest import Evidence, InvalidManifest, Manifest, Mode, validate_manifest
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.sdk.block import Block, close_streams
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.enforce import is_covered, require_quorum
from otelquorum.sdk.exits import Exit, read_exit
from otelquorum.sdk.handle import OPEN_RUNS, RunHandle
from otelquorum.sdk.lineage import mark, running_task
from otelquorum.sdk.scope import Scope, is_any_open, open_scope

BranchSpec = str | Mapping[str, Any]

atexit.register(close_streams)  # it runs before the hook that delivers the last facts


class Run(RunHandle):
    """An error that leaves it, a cancellation too, makes the claim `error`."""

    def __init__(self, run_id: str, manifest: Manifest | None, enforce: bool) -> None:
        """With no manifest, it continues a run that is frozen already."""
        super().__init__(run_id)
        self._manifest, self._enforce = manifest, enforce
        self._facts: list[Stated] = []
        self._failure: str | None = None

    def fail(self) -> None:
        """Makes the claim `error` with no exception, as for an agent that says it gave up."""
        self._failure = "failed"

    def __enter__(self) -> Self:
        if self._opened_by is not None:
            raise RuntimeError("a run is entered once: call otelquorum.run() again for the next")
        now = time.time_ns()
        if self._manifest and self._manifest.deadline_from(now) <= now:
            raise InvalidManifest("deadline: it has already passed")
        self._opened_by, self._opened_at = os.getpid(), time.monotonic()
        # A resume inside the run's own block leaves the claim to that block.
        self._is_inner = self._manifest is None and self.id in OPEN_RUNS
        self._facts = OPEN_RUNS.setdefault(self.id, [])
        start, manifest = mark(), self._manifest
        scope = open_scope(self.id) if self._is_inner else None
        self._owns_scope = scope is None
        owed = manifest.branch_ids if manifest else None
        scope = scope or Scope(self.id, owed, start, is_run=True)
        self._block = Block(f"run {manifest.workflow}" if manifest else "run", self, scope, start)
        self._context, self._span = self._block.context, self._block.span_context
        if self._manifest:
            delivery.supersede(self.id)
            self._report(Freeze(at=now, received_at=now, manifest=self._manifest.text), self._span)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._block.is_inherited:
            return
        try:
            if (facts := self._leave(kind, error)) is not None:
                require_quorum(self.id, facts, self._patience)
        except BaseException as objection:
            self._failure = type(objection).__name__
            raise
        finally:
            # A wait here stalls the event loop, so it is left to the last run that is open.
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
                await asyncio.to_thread(require_quorum, self.id, facts, self._patience)
        except BaseException as objection:
            self._failure = type(objection).__name__
            raise
        finally:
            if wait := self._claim():
                await delivery.await_briefly(wait)

    def _leave(
        self, kind: type[BaseException] | None, error: BaseException | None
    ) -> list[Stated] | None:
        """Decides whether the run has failed. Gives its facts if they must prove the claim."""
        self._block.scope.release()
        spooled = delivery.collect(self.id)
        how = read_exit(kind, error, is_lent=self._block.is_lent)
        # A consumer may leave a stream that waits for a person, or one whose work is all done.
        is_cut_short = (
            how is Exit.STREAM_CUT
            and self._is_ending()
            and not is_covered([*self._facts, *spooled])
        )
        if kind and (how is Exit.FAILED or is_cut_short):
            self._failure = kind.__name__
        # A stream's consumer has had its answer, so it is too late to refuse.
        must_prove = self._enforce and how is Exit.RETURNED and not self._failure
        return [*self._facts, *spooled] if must_prove and self._is_ending() else None

    def _is_ending(self) -> bool:
        has_paused = any(isinstance(fact, Pause) for fact in self._facts)
        return not self._is_inner and not (has_paused and is_paused(RunFacts(self._facts)))

    def _claim(self) -> float:
        """Gives the seconds for which to wait for its delivery."""
        failure = self._failure
        if has_claimed := bool(failure and not self._is_inner) or self._is_ending():
            now = time.time_ns()
            claim = Claim(at=now, received_at=now, status="error" if failure else "success")
            self._report(claim, self._span)
        if self._owns_scope:
            self._block.scope.close(has_claimed=has_claimed)
        if not self._is_inner:
            OPEN_RUNS.pop(self.id, None)
        self._block.close(failure)
        return delivery.wait_after_run(time.monotonic() - self._opened_at)


def run(
    workflow: str,
    branches: Iterable[BranchSpec] = (),
    *,
    timeout: str | float | timedelta | None = None,
    deadline: str | datetime | None = None,
    optional: Iterable[BranchSpec] = (),
    optional_quorum: int = 0,
    groups: Iterable[Mapping[str, Any]] = (),
    labels: Mapping[str, str] | None = None,
    mode: Mode = "alert",
    evidence: Evidence = "receipt",
    run_id: str | None = None,
    enforce: bool = False,
) -> Run:
    """A run that owes `branches`, and `optional_quorum` of the `optional` ones, within `timeout`
    or by `deadline`. A branch is its id, or a mapping with the keys of a manifest's branch.

    With `enforce`, leaving the run while it is not covered raises QuorumNotMet.
    """
    manifest = validate_manifest(
        {
            "workflow": workflow,
            "timeout": timeout,
            "deadline": deadline,
            "optional_quorum": optional_quorum,
            "groups": list(groups),
            "labels": dict(labels or {}),
            "mode": mode,
            "branches": [
                *_expand(branches, evidence=evidence),
                *_expand(optional, required=False, evidence=evidence),
            ],
        }
    )
    return Run(str(uuid.uuid4()) if run_id is None else run_id, manifest, enforce)


def _expand(branches: Iterable[BranchSpec], **defaults: object) -> list[dict[str, Any]]:
    if isinstance(branches, str | Mapping):
        raise InvalidManifest("branches: must be a list, even of one branch")
    return [defaults | (dict(b) if isinstance(b, Mapping) else {"id": b}) for b in branches]
