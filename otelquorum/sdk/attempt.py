"""One attempt at one branch. Leaving it sends its receipt."""

import asyncio
import concurrent.futures
import functools
import inspect
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, cast

from otelquorum.quorum.facts import Receipt
from otelquorum.quorum.fields import MAX_ATTEMPT, MAX_NAME, check_text
from otelquorum.sdk.delivery import delivery
from otelquorum.sdk.digests import digest
from otelquorum.sdk.scope import Scope, current_run

if TYPE_CHECKING:
    from otelquorum.sdk.handle import RunHandle

log = logging.getLogger("otelquorum")

T = TypeVar("T")
P = ParamSpec("P")
Check = Callable[[Any], object]

# Each of these stands for work that has not happened yet, and each is true in an `if`.
_UNFINISHED = (Awaitable, Iterator, AsyncIterator, concurrent.futures.Future)


def checked_name(what: str, name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be text, not {type(name).__name__}")
    try:
        return check_text("".join(name) if type(name) is not str else name)
    except ValueError as error:
        raise ValueError(f"{what} {error}") from None


class Attempt:
    """Any exception that leaves it, a cancellation too, makes it a failed attempt."""

    def __init__(
        self,
        run: "RunHandle | None",
        branch_id: str,
        attempt: int,
        check: Check | None,
        verifier: str | None,
    ) -> None:
        if type(attempt) is not int or not 1 <= attempt <= MAX_ATTEMPT:
            raise ValueError(f"attempt must be a whole number from 1 to {MAX_ATTEMPT}")
        if check is not None and not callable(check):
            raise TypeError("check must be a function of the result")
        self._run, self._attempt, self._check = run, attempt, check
        self._branch_id = checked_name("branch_id", branch_id)
        self._verifier = checked_name("verifier", verifier) if verifier else None
        self._scope: Scope | None = None
        self._started_at: int | None = None
        self._digest: str | None = None
        self._verified = False
        self._failure: str | None = None

    def result(
        self,
        value: T,
        *,
        check: Callable[[T], object] | bool | None = None,
        verifier: str | None = None,
    ) -> T:
        """Attaches the digest of `value`, and returns `value`. `check` is a function of the
        value, or a check's outcome: true verifies the branch, and false fails it."""
        given = self._check if check is None else check
        self._digest, self._verified = self._digest_of(value), False
        if verifier:
            self._verifier = checked_name("verifier", verifier)
        if given is not None:
            self._conclude(given, given(value) if callable(given) else given)
        return value

    def fail(self) -> None:
        """Fails the attempt with no exception, as for a tool that returns its error as data."""
        self._failure = "failed"

    def __enter__(self) -> Self:
        if self._started_at is not None:
            raise RuntimeError("an attempt is entered once: call branch() again for the next")
        self._started_at = time.time_ns()
        ambient = current_run()
        self._run = run = self._run or ambient
        if run is None:
            log.warning(
                "otelquorum reports nothing for the branch %r, which is outside any run; "
                "in a thread or another process, use run.branch()",
                self._branch_id,
            )
        else:
            parent = None if run is ambient else run._context
            self._scope = Scope(f"branch {self._branch_id}", run, parent)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        if self._finish(kind):
            delivery.wait_briefly()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        if self._finish(kind):
            await asyncio.to_thread(delivery.wait_briefly)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        """Makes each call of `function` an attempt, and what it returns the result."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator returns before it works: use `with` inside it")

        @functools.wraps(function)
        async def await_it(*args: P.args, **kwargs: P.kwargs) -> Any:
            async with self._fresh() as attempt:
                value = await cast("Awaitable[Any]", function(*args, **kwargs))
                attempt._digest = attempt._digest_of(value)
                if self._check is not None:
                    outcome = self._check(value)
                    passed = await outcome if inspect.isawaitable(outcome) else outcome
                    attempt._conclude(self._check, passed)
                return value

        @functools.wraps(function)
        def call_it(*args: P.args, **kwargs: P.kwargs) -> T:
            with self._fresh() as attempt:
                return attempt.result(function(*args, **kwargs))

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return cast("Callable[P, T]", await_it) if is_async else call_it

    def _fresh(self) -> "Attempt":
        return Attempt(self._run, self._branch_id, self._attempt, self._check, self._verifier)

    def _digest_of(self, value: object) -> str | None:
        self._refuse_unfinished("result", value)
        try:
            return digest(value)
        except (TypeError, ValueError, RecursionError) as error:
            log.warning(
                "otelquorum has no digest for the branch %r (%s): give result() plain data",
                self._branch_id,
                error,
            )
            return None

    def _conclude(self, check: object, outcome: object) -> None:
        self._refuse_unfinished("check", outcome)
        name = getattr(check, "__name__", "")
        self._verifier = self._verifier or (name[:MAX_NAME] if name.isidentifier() else None)
        self._verified = bool(outcome)
        if not self._verified:
            self._failure = "check_failed"

    def _refuse_unfinished(self, what: str, value: object) -> None:
        if isinstance(value, _UNFINISHED):
            self._failure = "unfinished"
            raise TypeError(
                f"the {what} of the branch {self._branch_id!r} is a {type(value).__name__}, "
                "whose work has not happened yet: await or consume it first"
            )

    def _finish(self, raised: type[BaseException] | None) -> bool:
        """Says whether to wait for delivery: the parent, elsewhere, may be about to claim."""
        if self._run is None or self._scope is None or self._scope.is_inherited:
            return False
        failure = raised.__name__ if raised else self._failure
        now = time.time_ns()
        receipt = Receipt(
            at=now,
            received_at=now,
            started_at=min(self._started_at or now, now),
            branch_id=self._branch_id,
            status="failed" if failure else "succeeded",
            attempt=self._attempt,
            digest=self._digest,
            verified=self._verified and not failure,
            verifier=self._verifier,
        )
        self._run._report(receipt, self._scope)
        self._scope.close(failure)
        return self._run._is_elsewhere


def branch(
    branch_id: str, *, attempt: int = 1, check: Check | None = None, verifier: str | None = None
) -> Attempt:
    """As `run.branch`, for whichever run is current when the block or function is entered."""
    return Attempt(None, branch_id, attempt, check, verifier)
