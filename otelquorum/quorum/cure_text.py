"""Words the cure of a verdict, as the second half of its explanation."""

from collections.abc import Iterable, Iterator

from otelquorum.quorum.cure import Cure, Work, find_cure
from otelquorum.quorum.explanation import Judged
from otelquorum.quorum.facts import BadFact, Decline, Receipt
from otelquorum.quorum.gap_text import names

_NEW_RUN = "only running the work under a new run id can make it complete"
_IDS_SHOWN = 3


def cure_text(judged: Judged) -> str:
    run = judged.run
    if run.manifest is None:
        return "a revision that says what is owed would have it judged"
    if not (cure := find_cure(run, judged.coverage, judged.tolerances)):
        return _NEW_RUN
    text = ", then ".join(_steps(cure, judged)) + " would clear it"
    if cure.claim and (expiring := _expiring(cure, judged)):
        text += f", while the evidence for {names(expiring)} is within its max_age"
    return f"what ran cannot be undone, so only {text}" if cure.drop_before else text


def _steps(cure: Cure, judged: Judged) -> Iterator[str]:
    revisions = ["says what is owed"] * cure.settles_manifest
    if cure.drop_before:
        revisions.append(f"drops `before` from {_sorted(cure.drop_before)}")
    if revisions:
        yield f"a revision that {' and '.join(revisions)}"
    if cure.discard:
        yield f"a resolution that discards {' and '.join(_discarded(cure, judged))}"
    if cure.declare:
        yield f"declaring the items of {_sorted(cure.declare)}"
    if cure.ask_again:
        yield f"asking again for approval of {_sorted(cure.ask_again)}"
    if cure.verify:
        yield f"a verified receipt with the same digest for {_work(sorted(cure.verify, key=str))}"
    if cure.run:
        yield from _attempts(cure, judged)
    if cure.claim:
        claim = judged.run.claim
        yield "claiming again" if claim and claim.status == "success" else "claiming success"


def _discarded(cure: Cure, judged: Judged) -> Iterator[str]:
    facts = cure.discard.values()
    if bad := sorted(fact.id for fact in facts if isinstance(fact, BadFact)):
        more = len(bad) - _IDS_SHOWN
        yield ", ".join(bad[:_IDS_SHOWN]) + f" and {more:,} more unusable facts" * (more > 0)
    if declined := {fact.branch_id for fact in facts if isinstance(fact, Decline)}:
        yield f"the decline of {_sorted(declined)} (if it is wrong)"
    senders = {fact.branch_id for fact in facts if isinstance(fact, Receipt)}
    unlisted = senders - {branch.id for branch in judged.branches}
    replaced = senders & {name for name, _ in cure.run}
    if unlisted:
        yield f"the receipts of {_sorted(unlisted)} (or a revision, if that work is owed)"
    if replaced:
        yield f"the earlier receipts of {_sorted(replaced)}"
    if wrong := senders - unlisted - replaced:
        yield f"the wrong receipts of {_sorted(wrong)}"


def _attempts(cure: Cure, judged: Judged) -> Iterator[str]:
    assert judged.run.manifest
    rules = judged.run.manifest.by_id
    items = dict(cure.run)
    named = [(name, items[name]) for name in cure.order if name not in cure.interchangeable]
    parts = [_work(named)] if named else []
    if len(named) > 1 and any(rules[name].before or rules[name].after for name, _ in named):
        parts[0] += ", in that order"
    if len(named) < len(cure.order):
        parts.append("enough branches for the quorum")
    yield f"a successful attempt at {' and at '.join(parts)}"


def _work(work: list[Work]) -> str:
    """Names the branches. For a fan-out, the work is only its items that are not covered."""
    fan_outs = list(dict.fromkeys(name for name, item in work if item))
    branches = list(dict.fromkeys(name for name, _ in work))
    if fan_outs == branches:
        return f"each uncovered item of {names(branches)}"
    return names(branches) + f" (each uncovered item of {names(fan_outs)})" * bool(fan_outs)


def _expiring(cure: Cure, judged: Judged) -> list[str]:
    """The branches whose present evidence a late enough claim would find stale."""
    assert judged.run.manifest
    rules, renewed = judged.run.manifest.by_id, set(cure.order)
    return [
        branch.id
        for branch in judged.branches
        if rules[branch.id].max_age is not None
        and branch.status in ("covered", "late")
        and branch.id not in renewed
    ]


def _sorted(ids: Iterable[str]) -> str:
    return names(sorted(ids))
