"""Turns a branch's result and its check into the fields of a receipt."""

import concurrent.futures
import io
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from types import EllipsisType
from typing import Any, TypeVar

from opentelemetry import trace

from otelquorum.checks.outcome import Outcome
from otelquorum.common import semconv as keys
from otelquorum.common.models import MAX_NAME, check_text
from otelquorum.sdk.digests import digest
from otelquorum.sdk.span_attributes import set_own_attributes

log = logging.getLogger("otelquorum")

T = TypeVar("T")
Check = Callable[[Any], object]
# A function of the result, or a check's outcome. `...` means no check; None is a failed check.
CheckArgument = Check | Outcome | bool | EllipsisType | None

# Values that represent work not yet done. They are truthy, so they would pass as a check.
_UNFINISHED = (Awaitable, Iterator, AsyncIterator, concurrent.futures.Future)


def checked_name(what: str, name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be text, not {type(name).__name__}")
    try:
        return check_text("".join(name) if type(name) is not str else name)
    except ValueError as error:
        raise ValueError(f"{what} {error}") from None


class ReceiptEvidence:
    """The digest, verification and failure that an attempt has gathered so far."""

    def __init__(self, verifier: str | None) -> None:
        self.verifier = checked_name("verifier", verifier) if verifier else None
        self.digest: str | None = None
        self.verified = False
        self.failure: str | None = None  # once set, it stays

    def attach(self, value: object, check: CheckArgument) -> None:
        self.digest, self.verified = None, False
        if isinstance(value, Outcome):
            self.digest = value.digest
            self.record_check(value, value)
        else:
            self._take_digest(value)
        if check is not ...:
            failure, self.failure = self.failure, "check_failed"  # if the check raises
            outcome = check(value) if callable(check) else check
            self.failure = failure
            self.record_check(check, outcome)

    def record_check(self, check: object, outcome: object) -> None:
        self._refuse_unfinished("check", outcome)
        name = outcome.verifier if isinstance(outcome, Outcome) else getattr(check, "__name__", "")
        self.verifier = self.verifier or (name[:MAX_NAME] if name.isidentifier() else None)
        self.verified = bool(outcome)
        if not self.verified:
            self.failure = "check_failed"

    def _take_digest(self, value: object) -> None:
        self._refuse_unfinished("result", value)
        try:
            self.digest = digest(value)
        except Exception as error:  # the value's own code may raise anything
            log.warning("otelquorum has no digest for a result (%s): give it plain data", error)

    def _refuse_unfinished(self, what: str, value: object) -> None:
        if isinstance(value, _UNFINISHED) and not isinstance(value, io.IOBase):
            self.failure = "unfinished"
            raise TypeError(
                f"a branch's {what} is a {type(value).__name__}, whose work has not happened "
                "yet: await or consume it first"
            )


def result(value: T, *, check: CheckArgument = ..., verifier: str | None = None) -> T:
    """For a branch of a policy: puts the digest of `value` and its check on the span of the tool
    or node that is running. Returns `value`."""
    evidence, span = ReceiptEvidence(verifier), _running_span()
    try:
        evidence.attach(value, check)
    finally:
        attributes = {
            keys.DIGEST: evidence.digest,
            keys.VERIFIED: evidence.verified and not evidence.failure,
            keys.VERIFIER: evidence.verifier,
            keys.ERROR_TYPE: evidence.failure,
        }
        set_own_attributes(
            span, {key: each for key, each in attributes.items() if each is not None}
        )
        if evidence.failure:
            span.set_status(trace.StatusCode.ERROR)  # no limit on attributes can drop this
    return value


def _running_span() -> trace.Span:
    # OpenInference does not make LangChain's spans current.
    langchain = sys.modules.get("openinference.instrumentation.langchain")
    span: trace.Span | None = langchain.get_current_span() if langchain else None
    return span or trace.get_current_span()
