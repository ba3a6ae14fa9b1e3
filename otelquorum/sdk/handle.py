"""A run as its branches see it, in the parent's process or another."""

import os
import time
from collections.abc import Callable
from typing import Any, get_args

from opentelemetry.context import Context
from opentelemetry.trace import SpanContext

from otelquorum.quorum.facts import Claim, ClaimStatus, Freeze, Receipt
from otelquorum.sdk.attempt import Attempt
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.evidence import Check, checked_name
from otelquorum.sdk.fact_spans import Report, new_id

# The receipts of each open run that is enforced, from whichever of its handles in this process.
ENFORCED: dict[str, list[Receipt]] = {}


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

    def claim(self, status: ClaimStatus = "success") -> None:
        """Claims again for a run that has ended, once the work that it lacked is done."""
        if status not in get_args(ClaimStatus):
            raise ValueError("status must be 'success' or 'error'")
        now = time.time_ns()
        self._report(Claim(at=now, received_at=now, status=status), None)
        delivery.wait_briefly()

    def __reduce__(self) -> tuple[Callable[[str], "RunHandle"], tuple[Any, ...]]:
        return join, (self.id,)

    def __repr__(self) -> str:
        return f"<otelquorum run {self.id!r}>"

    @property
    def _is_elsewhere(self) -> bool:
        return self._opened_by != os.getpid()

    def _report(self, fact: Freeze | Receipt | Claim, parent: SpanContext | None) -> None:
        if isinstance(fact, Receipt) and (enforced := ENFORCED.get(self.id)) is not None:
            enforced.append(fact)
        delivery.send(Report(self.id, fact, parent.trace_id if parent else self._trace_id, parent))


def join(run_id: str) -> RunHandle:
    """A handle on a run that was opened elsewhere. It freezes nothing."""
    return RunHandle(run_id)
