"""A run as its branches see it, in the parent's process or another."""

import os
from collections.abc import Callable
from typing import Any

from opentelemetry.context import Context

from otelquorum.quorum.facts import Claim, Freeze, Receipt
from otelquorum.sdk.attempt import Attempt, Check, checked_name
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.fact_spans import Report, new_id
from otelquorum.sdk.scope import Scope


class RunHandle:
    """Reports a run's branches. It can be shared between threads, and pickled."""

    def __init__(self, run_id: str) -> None:
        self.id = checked_name("run_id", run_id)
        self._trace_id = new_id(128)  # for an application that does not trace
        self._context: Context | None = None
        self._opened_by: int | None = None

    def branch(
        self,
        branch_id: str,
        *,
        attempt: int = 1,
        check: Check | None = None,
        verifier: str | None = None,
    ) -> Attempt:
        """One attempt at a branch of this run: a `with` block, or a function's decorator."""
        return Attempt(self, branch_id, attempt, check, verifier)

    def __reduce__(self) -> tuple[Callable[[str], "RunHandle"], tuple[Any, ...]]:
        return join, (self.id,)

    def __repr__(self) -> str:
        return f"<otelquorum run {self.id!r}>"

    @property
    def _is_elsewhere(self) -> bool:
        return self._opened_by != os.getpid()

    def _report(self, fact: Freeze | Receipt | Claim, scope: Scope) -> None:
        parent = scope.span_context
        delivery.send(Report(self.id, fact, parent.trace_id if parent else self._trace_id, parent))


def join(run_id: str) -> RunHandle:
    """A handle on a run that another process opened. It freezes and claims nothing."""
    return RunHandle(run_id)
