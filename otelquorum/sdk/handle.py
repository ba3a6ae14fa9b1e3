"""A run as its branches see it, in the parent's process or another."""

import os
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from opentelemetry.context import Context
from opentelemetry.trace import SpanContext

from otelquorum.common.models import item_name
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
from otelquorum.quorum.manifest import parse_manifest
from otelquorum.sdk.attempt import Attempt
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.enforce import require_branch
from otelquorum.sdk.evidence import Check, checked_name
from otelquorum.sdk.fact_spans import FactLetter, new_id
from otelquorum.sdk.scope import open_scope

if TYPE_CHECKING:
    from otelquorum.sdk.runs import Run

Key = TypeVar("Key", bound=str | int)

_PASS_STANDS_FOR = 1.0  # seconds, so that a `require` for each item does not ask for each
_RESTART_WAIT = 20.0
# What this process has said of each run that it has open, through whichever of its handles.
OPEN_RUNS: dict[str, list[Stated]] = {}


def _now() -> dict[str, Any]:
    now = time.time_ns()
    return {"at": now, "received_at": now}


class RunHandle:
    """Reports on a run. It can be shared between threads, and pickled."""

    def __init__(self, run_id: str) -> None:
        self.id = checked_name("run_id", run_id)
        self._trace_id = new_id(128)  # for an application that does not trace
        self._context: Context | None = None
        self._span: SpanContext | None = None
        self._opened_by: int | None = None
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
        return Attempt(self, branch_id, attempt, check, verifier, item)

    def expand(self, branch_id: str, keys: Iterable[Key]) -> list[Key]:
        """Declares items of a fan-out before they are dispatched, so that one which never runs is
        seen. Call it again to add more. Returns the keys."""
        if isinstance(keys, str | bytes):
            raise TypeError("keys must be a list, even of one item")
        listed = list(keys)
        if len(listed) > MAX_ITEMS:
            raise ValueError(f"a run may have {MAX_ITEMS:,} items")
        items = tuple(sorted(set(map(item_name, listed))))
        self._say(Expansion(branch_id=self._allowing(branch_id, "each"), items=items, **_now()))
        if scope := open_scope(self.id):
            scope.expand(branch_id, items)
        return listed

    def require(self, branch_id: str) -> None:
        """Raises QuorumNotMet unless that branch is covered by now."""
        said = self._said()
        until, known = self._passed.get(checked_name("branch_id", branch_id), (0.0, 0))
        is_news = any(getattr(fact, "branch_id", None) == branch_id for fact in said[known:])
        if is_news or time.monotonic() > until:
            scope = open_scope(self.id)
            held = scope.held_for_caller() if scope else []
            facts = [*said, *held, *delivery.collect(self.id)]
            require_branch(self.id, branch_id, facts, self._patience)
            until = time.monotonic() + _PASS_STANDS_FOR
        self._passed[branch_id] = until, len(said)

    def pause(self) -> None:
        """The run now waits for a person. Leaving its block while paused makes no claim."""
        self._say(Pause(**_now()))

    def resume(self, *, enforce: bool = False) -> "Run":
        """The run goes on. If its block has ended, use the result as a new one: it freezes
        nothing, and claims at its end."""
        from otelquorum.sdk.runs import Run

        self._say(Resume(**_now()))
        return Run(self.id, None, enforce)

    def decline(self, branch_id: str, *, by: str) -> None:
        """A person refused this branch, which the manifest must mark `approval`."""
        name, who = self._allowing(branch_id, "approval"), checked_name("by", by)
        self._say(Decline(branch_id=name, by=who, **_now()))

    def claim(self, status: ClaimStatus = "success") -> None:
        """Claims again for a run that has ended, once the work that it lacked is done."""
        if status not in get_args(ClaimStatus):
            raise ValueError("status must be 'success' or 'error'")
        delivery.collect(self.id)
        self._say(Claim(status=status, **_now()))

    def __reduce__(self) -> tuple[Callable[[str], "RunHandle"], tuple[Any, ...]]:
        self._is_pickled = True
        return join, (self.id,)

    def __repr__(self) -> str:
        return f"<otelquorum run {self.id!r}>"

    @property
    def _is_elsewhere(self) -> bool:
        return self._opened_by != os.getpid()

    @property
    def _patience(self) -> float:
        """How long to wait for a daemon that is away, and that may hold workers' receipts."""
        is_shared = self._is_pickled or delivery.forked_at > self._opened_at
        was_up = (delivery.outbox.confirmed_at or 0) > self._opened_at
        is_direct = not delivery.route.custom_exporter and not self._is_elsewhere
        return _RESTART_WAIT if is_shared and was_up and is_direct else 0

    def _said(self) -> list[Stated]:
        return OPEN_RUNS.get(self.id, [])

    def _allowing(self, branch_id: str, key: str) -> str:
        """Where this process froze the manifest, a mistake is raised here and not judged later."""
        for fact in self._said()[:1]:
            if isinstance(fact, Freeze) and not parse_manifest(fact.manifest).allows(
                branch_id, key
            ):
                raise ValueError(f'the manifest needs {{"id": {branch_id!r}, "{key}": True}}')
        return checked_name("branch_id", branch_id)

    def _say(self, fact: Stated) -> None:
        self._report(fact, self._span)
        if self._is_elsewhere or delivery.is_worker:
            delivery.wait_briefly(for_parent=self._is_elsewhere)

    def _report(self, fact: Stated, parent: SpanContext | None) -> None:
        self._said().append(fact)
        delivery.send(
            FactLetter(self.id, fact, parent.trace_id if parent else self._trace_id, parent)
        )


def join(run_id: str) -> RunHandle:
    """A handle on a run that was opened elsewhere. It freezes nothing."""
    return RunHandle(run_id)
