"""Runs with known stories, and what the contract says of each. It uses none of our rules."""

import time
from typing import NamedTuple

from tests.support import spans
from tests.support.helpers import manifest

MS = 10**6
BRANCHES = ("a", "b", "c")
# Every run that a policy finds does "d" as well, so that it is right under either version.
POLICIES = [
    [{"name": "derived", "timeout": "1h", "branches": [*BRANCHES, *more]}] for more in ("", "d")
]
PRODUCTION, STAGING, LATE = ("agent", "prod"), ("agent", "staging"), ("scanner", "prod")
_DIGEST, _VERIFIED = "otelquorum.receipt.digest", "otelquorum.receipt.verified"
# A branch's attempts: milliseconds after the freeze, failed, attributes. The claim is at 1,000.
_STORIES = {
    "done": [(100, False, {})],
    "clock a little behind": [(-200, False, {})],
    "retried": [(100, True, {}), (300, False, {"otelquorum.receipt.attempt": 2})],
    "absent": [],
    "failed": [(100, True, {})],
    "no digest": [(100, False, {_DIGEST: None})],
    "unchecked": [(100, False, {_VERIFIED: False})],
    "two results": [(100, False, {}), (300, False, {_DIGEST: "sha256:other"})],
    "after the claim": [(2500, False, {})],
    "clock far behind": [(-60_000, False, {})],
    "clock far ahead": [(3_600_000, False, {})],
}
_SEEN_BY_A_POLICY = ("done", "retried", "absent", "failed")
_ENDINGS = [
    ("clock far ahead", "uncertain", "clock_untrusted"),
    ("two results", "uncertain", "conflicting_receipts"),
    ("failed", "incomplete", "required_failed"),
    ("clock far behind", "unverified", "stale"),
    ("no digest", "unverified", "no_digest"),
    ("unchecked", "unverified", "not_verified"),
    ("error", "incomplete", "parent_failed"),
    ("silence", "incomplete", "deadline_expired"),
    ("absent", "false_complete", "missing_required"),
    ("after the claim", "false_complete", "finished_after_claim"),
    ("success", "complete", "quorum_met"),
]


class Run(NamedTuple):
    id: str
    ending: tuple[str, str]
    facts: int | None  # None: the policy derives them


def invent(run_id, chance):
    """A run that has just happened, and its spans, each with its service and environment."""
    is_derived = chance.random() < 0.25
    choices = _SEEN_BY_A_POLICY if is_derived else list(_STORIES)
    stories = ["done" if chance.random() < 0.7 else chance.choice(choices) for _ in BRANCHES]
    end = chance.choices(["success", "error", "silence"], [8, 1, 0 if is_derived else 1])[0]
    if end == "silence":
        stories[0] = "absent"
    frozen_at, trace = time.time_ns() - 2500 * MS, {"trace_id": chance.randbytes(16)}
    whole = {"start": frozen_at, "end": frozen_at + 1000 * MS, "failed": end == "error", **trace}
    if is_derived:
        made = [spans.span(_agent("derived") | {"otelquorum.run.id": run_id}, **whole)]
    else:
        owed = manifest(*BRANCHES, workflow="stated", timeout="2s" if end == "silence" else "1h")
        made = [spans.freeze(run_id, owed, end=frozen_at, **trace)]
        made += [spans.claim(run_id, **whole)] * (end != "silence")
    sent = [(PRODUCTION, span) for span in made]
    for branch, story in zip("abcd", stories + ["done"] * is_derived, strict=False):
        for after, failed, more in _STORIES[story]:
            fields = {"end": frozen_at + after * MS, "failed": failed, **trace}
            fields |= {"start": fields["end"] - 10 * MS, "parent_span_id": made[0].span_id}
            span = (
                spans.span(_agent(branch), **fields)
                if is_derived
                else spans.receipt(run_id, branch, more, **fields)
            )
            sent.append((LATE if branch == "c" else PRODUCTION, span))
    if not is_derived and chance.random() < 0.1:  # staging does it all well, under the same id
        twin = {"trace_id": chance.randbytes(16), "end": frozen_at}
        good = [spans.receipt(run_id, branch, **twin) for branch in BRANCHES]
        good += [spans.freeze(run_id, owed, **twin), spans.claim(run_id, **twin)]
        sent += [(STAGING, span) for span in good]
    ending = next((state, why) for sign, state, why in _ENDINGS if sign in (*stories, end))
    return Run(run_id, ending, None if is_derived else len(sent)), sent


def _agent(name):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
