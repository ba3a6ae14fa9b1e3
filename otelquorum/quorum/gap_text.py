"""Describes a run's branches in words: which are covered, and what is wrong with each gap."""

from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.facts import Receipt, Sighting, StopReason
from otelquorum.quorum.manifest import Branch
from otelquorum.quorum.run_facts import RunFacts
from otelquorum.quorum.states import BranchStatus, BranchVerdict, ItemVerdict

_NAMES_SHOWN = 5

_GAPS: dict[BranchStatus, str] = {
    "failed": "{} failed",
    "conflict": "the receipts of {} contradict each other",
    "stale": "the evidence for {} is from before the freeze or older than max_age",
    "no_digest": "{} reported success with no digest",
    "not_verified": "no check verified {}",
    "missing": "{} never reported",
    "late": "{} finished only after the claim",
    "out_of_order": "{} ran out of order",
    "declined": "{} was declined",
}
_GAPS_FOR_AGENT: dict[BranchStatus, str] = {
    "stale": "{} must run again",
    "missing": "{} did not run",
}
STOP_REASONS: dict[StopReason, str] = {
    "cut_off": "its last model call was cut off",
    "model_failed": "its last model call failed",
    "step_limit": "it reached its step limit",
    "call_never_ran": "it requested a call that never ran",
}
_SIGHTINGS = {
    "outside_parent": "{branch} ran only outside the parent, as span {where}",
    "other_trace": "{branch} has no span in this trace, though one of its name began trace {where}",
    "other_environment": "{branch} reported only from the environment {where!r}",
    "requested": "{branch} was requested, but no span or message shows its result",
    "no_messages": "{branch} was not visible, as the model spans hold no messages",
}
_LOST = "the work never ran, or its spans were lost or never flushed"


def names(ids: list[str], joint: str = "and") -> str:
    """Lists ids in a sentence. Each is quoted, so that none can pass for a part of the sentence."""
    shown = list(map(repr, ids[:_NAMES_SHOWN]))
    if len(ids) > _NAMES_SHOWN:
        shown.append(f"{len(ids) - _NAMES_SHOWN} more")
    return f"{', '.join(shown[:-1])} {joint} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def covered_text(branches: list[BranchVerdict]) -> str:
    """Says which branches are covered."""
    ids, unnamed, notes = [], [], ""
    for position, branch in enumerate(branches):
        if branch.status == "covered":
            ids.append(branch.id)
            if branch.items and not branch.items.declared and position < _NAMES_SHOWN:
                seen = f"the {branch.items.total:,} seen, as no total was declared"
                notes += f" (of the items of {branch.id!r}, {seen})"
        if branch.items and branch.items.some_unnamed:
            unnamed.append(branch.id)
    if unnamed:
        notes += f" (but for the reports of {names(unnamed)} that name no item)"
    return f"the evidence covers {names(ids)}{notes}" if ids else "nothing became due"


def wanted_text(coverage: Coverage) -> str:
    """Lists what the run still owes, without saying why."""
    owed = coverage.owed
    parts = [names([b.id for b in owed if not (b.items and b.items.uncovered)])]
    parts += [
        f"the items {_items(b.items.uncovered)} of {b.id!r}"
        for b in owed[:_NAMES_SHOWN]
        if b.items and b.items.uncovered
    ]
    return " and ".join(filter(None, [*parts, *_shortfalls(coverage)]))


def gaps_text(run: RunFacts, coverage: Coverage, for_agent: bool = False) -> str:
    """Says what is wrong with each gap. The agent itself is told only what it can act on."""
    assert run.manifest is not None
    rules = run.manifest.by_id
    owed = coverage.owed
    details = _details(run, coverage)
    wording = _GAPS | _GAPS_FOR_AGENT if for_agent else _GAPS
    special = [
        b
        for b in owed
        if b.items or rules[b.id].required_if or b.status == "out_of_order" or b.id in details
    ]
    described = {b.id for b in special[:_NAMES_SHOWN]}
    is_from_spans = not for_agent and any(fact.trace_id for fact in run.facts)
    clauses = [
        clause.format(names(ids)) + f" ({_LOST})" * (status == "missing" and is_from_spans)
        for status, clause in wording.items()
        if (ids := [b.id for b in owed if b.status == status and b.id not in described])
    ]
    clauses += [
        _special_gap(b, rules[b.id], details.get(b.id) or wording[b.status].format(repr(b.id)))
        for b in special[:_NAMES_SHOWN]
    ]
    clauses += [f"the quorum needs {short}" for short in _shortfalls(coverage)]
    return ", and ".join(clauses)


def _details(run: RunFacts, coverage: Coverage) -> dict[str, str]:
    """Returns a clause for each gap of which more is known than its status says."""
    assert run.manifest is not None
    owed = {branch.id: branch for branch in coverage.owed}
    details = {}
    for name in coverage.outdated:
        others = names(list(run.manifest.by_id[name].after), "or")
        details[name] = f"{name!r} did not run again after the last {others}"
    for seen in sorted(run.sightings, key=Sighting.content):
        if (branch := owed.get(seen.branch_id)) and branch.status == "missing":
            details[branch.id] = _SIGHTINGS[seen.how].format(
                branch=repr(branch.id), where=seen.where
            )
    notable = (r for r in run.receipts if r.stop_reason or r.inconclusive or r.checked)
    for receipt in sorted(notable, key=lambda r: (r.at, repr(r.derived_fields()), r.status)):
        if (branch := owed.get(receipt.branch_id)) and (clause := _detail(receipt, branch.status)):
            details[branch.id] = clause
    return details


def _detail(receipt: Receipt, status: BranchStatus) -> str | None:
    name = repr(receipt.branch_id)
    if status == "failed" and receipt.stop_reason:
        return f"{name} stopped early, as {STOP_REASONS[receipt.stop_reason]}"
    if status == "failed" and receipt.status == "failed" and receipt.checked:
        return f"{name} failed its check"
    if status == "not_verified" and receipt.inconclusive:
        if receipt.result_visible:
            return f"the check of {name} met an error on its call"
        return f"the result of {name} was not visible in the spans"
    return None


def _special_gap(branch: BranchVerdict, rule: Branch, clause: str) -> str:
    items = branch.items
    if items and branch.status != "declined":
        covered = f"{items.covered:,} item{'s' * (items.covered != 1)}"
        clause = f"{branch.id!r} covered {covered} of the {items.needed:,} needed"
        if not items.total and not items.needed:
            clause = f"{branch.id!r} reported no item"
        if items.total and not items.declared:
            clause += " of those seen"
        if items.uncovered:
            to_blame_first = sorted(items.uncovered, key=lambda item: item.status != branch.status)
            clause += f", lacking {_items(to_blame_first)}"
        if items.some_unnamed:
            what = "an item" if rule.each is True else f"the attribute {rule.each!r}"
            clause += f" (a report without {what} covers nothing)"
        elif not items.declared and items.covered >= items.needed:
            if rule.each is True:
                clause = f"the items of {branch.id!r} were never declared"
            elif items.total:
                clause = f"the parent lacks the attribute that counts the items of {branch.id!r}"
    if branch.status == "out_of_order":
        return f"{branch.id!r} had not ended when {names(list(rule.before), 'or')} started"
    triggers = names(list(rule.required_if), "or")
    if triggers and not clause.endswith(f"after the last {triggers}"):
        clause += f", though {triggers} ran"
    return clause


def _items(uncovered: list[ItemVerdict]) -> str:
    return names([item.id or "(unnamed)" for item in uncovered])


def _shortfalls(coverage: Coverage) -> list[str]:
    return [
        f"{short} more of {names([b.id for b in candidates])}"
        for short, candidates in coverage.shortfalls[:_NAMES_SHOWN]
    ]
