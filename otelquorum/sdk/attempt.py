"""One attempt at a branch, as a `with` block or a decorator. Its end sends a receipt."""

import functools
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, cast

from otelquorum.common.models import MAX_ATTEMPT, item_name
from otelquorum.quorum.facts import Receipt
from otelquorum.sdk.block import Block, current_block
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.evidence import Check, CheckArgument, ReceiptEvidence, checked_name
from otelquorum.sdk.exits import Exit, classify_exit
from otelquorum.sdk.lineage import TaskRecord, checkpoint, next_sequence, tasks_since
from otelquorum.sdk.reporter import Reporter
from otelquorum.sdk.scope import RunScope, open_scope

log = logging.getLogger("otelquorum")

T = TypeVar("T")
P = ParamSpec("P")


class Attempt:
    """Collects a branch's result and check, and reports them when its block ends. Any exception,
    including a cancellation, makes it a failed attempt."""

    def __init__(
        self,
        run: Reporter | None,
        branch_id: str,
        attempt: int,
        check: Check | None,
        verifier: str | None,
        item: str | int | None,
    ) -> None:
        if type(attempt) is not int or not 1 <= attempt <= MAX_ATTEMPT:
            raise ValueError(f"attempt must be a whole number from 1 to {MAX_ATTEMPT}")
        if check is not None and not callable(check):
            raise TypeError("check must be a function of the result")
        self._run, self._attempt, self._check = run, attempt, check
        self._branch_id = checked_name("branch_id", branch_id)
        self._verifier, self._evidence = verifier, ReceiptEvidence(verifier)
        self._item = None if item is None else item_name(item)
        self._block: Block | None = None
        self._started_at: int | None = None
        self._is_open = self._has_result = self._owns_scope = False
        self._tasks: list[TaskRecord] = []  # the asyncio tasks through which it inherited its run
        self._sequence = 0  # orders its start among the ends of other runs

    def result(self, value: T, *, check: CheckArgument = ..., verifier: str | None = None) -> T:
        """Attaches the digest of `value`, and returns `value`. `check` is a function of the
        value, or a check's outcome: true verifies the branch, and false fails it. An Outcome of
        `otelquorum.checks` as the value is its own digest and check."""
        self._must_be_open()
        if verifier:
            self._evidence.verifier = checked_name("verifier", verifier)
        self._has_result = True
        self._evidence.attach(value, (self._check or ...) if check is ... else check)
        return value

    def fail(self) -> None:
        """Fails the attempt with no exception, as for a tool that returns its error as data."""
        self._must_be_open()
        self._evidence.failure = "failed"

    def __enter__(self) -> Self:
        if self._started_at is not None:
            raise RuntimeError("an attempt is entered once: call branch() again for the next")
        self._started_at, self._is_open = time.time_ns(), True
        name, ambient = f"branch {self._branch_id}", current_block()
        if run := self._run:
            scope, start = open_scope(run.id), checkpoint()
            self._owns_scope = scope is None
            scope = scope or RunScope(run, None, start, is_run=False)
            parent = None if ambient and run is ambient.run else run.context
            self._block = Block(name, run, scope, start, parent)
        elif ambient is None:
            self._warn("it cannot tell its run; in a thread, a generator or another process")
        else:
            start = ambient.start_for_branch()
            self._tasks, self._sequence = tasks_since(start), next_sequence()
            if ambient.scope.admits(self._tasks):
                self._block = Block(name, ambient.run, ambient.scope, start)
            else:
                self._warn(f"the run {ambient.run.id!r} has ended; in a task that outlives it")
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._finish(kind, error):
            delivery.wait_briefly(for_parent=True)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if kind is GeneratorExit:  # a coroutine that is being closed may not await
            self.__exit__(kind, error, None)
        elif self._finish(kind, error):
            await delivery.await_briefly(for_parent=True)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        """Makes each call of `function` an attempt, and what it returns the result."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator returns before it works: use `with` inside it")

        @functools.wraps(function)
        async def await_it(*args: P.args, **kwargs: P.kwargs) -> Any:
            async with self._copy() as attempt:
                value = await cast("Awaitable[Any]", function(*args, **kwargs))
                attempt._evidence.attach(value, ...)
                if self._check is not None:
                    outcome = self._check(value)
                    passed = await outcome if inspect.isawaitable(outcome) else outcome
                    attempt._evidence.record_check(self._check, passed)
                return value

        @functools.wraps(function)
        def call_it(*args: P.args, **kwargs: P.kwargs) -> T:
            with self._copy() as attempt:
                return attempt.result(function(*args, **kwargs))

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return cast("Callable[P, T]", await_it) if is_async else call_it

    def _must_be_open(self) -> None:
        if not self._is_open:
            raise RuntimeError("use this inside the branch's `with` block, or nothing is reported")

    def _warn(self, cause: str) -> None:
        log.warning(
            "otelquorum reports nothing for the branch %r, because %s, use run.branch()",
            *(self._branch_id, cause),
        )

    def _copy(self) -> "Attempt":
        return Attempt(
            self._run, self._branch_id, self._attempt, self._check, self._verifier, self._item
        )

    def _finish(self, kind: type[BaseException] | None, error: BaseException | None) -> bool:
        """Sends the receipt. Returns whether to wait for its delivery, which matters when the
        parent is in another process and may be about to claim."""
        self._is_open = False
        block, evidence = self._block, self._evidence
        if block is None or block.is_inherited:
            return False
        failure = evidence.failure
        if (
            kind
            and (how := classify_exit(kind, error, in_contextmanager=block.in_contextmanager))
            is not Exit.RETURNED
        ):
            # Code after a stream's last chunk never runs, so only a result proves the work.
            failure = failure if how is Exit.STREAM_ENDED and self._has_result else kind.__name__
        now = time.time_ns()
        receipt = Receipt(
            at=now,
            received_at=now,
            started_at=min(self._started_at or now, now),
            branch_id=self._branch_id,
            status="failed" if failure else "succeeded",
            item=self._item,
            attempt=self._attempt,
            digest=evidence.digest,
            verified=evidence.verified and not failure,
            verifier=evidence.verifier,
            error_type=failure,
        )
        send = functools.partial(block.run.send, receipt, block.span_context)
        block.scope.report(receipt, send, self._tasks, self._sequence)
        if self._owns_scope:
            block.scope.release()
            block.scope.close(claim=None)
        block.close(failure)
        return block.run.is_remote


def branch(
    branch_id: str,
    *,
    item: str | int | None = None,
    attempt: int = 1,
    check: Check | None = None,
    verifier: str | None = None,
) -> Attempt:
    """Like `run.branch`, for whichever run is current when the block or function is entered."""
    return Attempt(None, branch_id, attempt, check, verifier, item)
