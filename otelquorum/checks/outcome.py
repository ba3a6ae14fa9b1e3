"""The result of a check."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    """What a check found. It is truthy if the check passed."""

    verifier: str
    passed: bool
    detail: str  # for people; it is never sent
    digest: str | None = None

    def __bool__(self) -> bool:
        return self.passed


def digest_of(*parts: object) -> str:
    text = "\0".join(map(str, parts))
    return "sha256:" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def all_of(first: Outcome, *rest: Outcome) -> Outcome:
    """Combines outcomes into one that passes only if all did."""
    if not rest:
        return first
    outcomes = (first, *rest)
    return Outcome(
        "_".join(dict.fromkeys(outcome.verifier for outcome in outcomes)),
        all(outcomes),
        "; ".join(outcome.detail for outcome in outcomes),
        digest_of(*(outcome.digest for outcome in outcomes)),
    )
