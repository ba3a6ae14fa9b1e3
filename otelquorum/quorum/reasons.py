"""The table of verdict reasons: each one's state, explanation and cure, and whether it alerts.

`verdict.py` chooses the reason. A reason with no row here fails type checking.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, assert_never

from otelquorum.quorum import explanation as say
from otelquorum.quorum.cure_text import cure_text
from otelquorum.quorum.explanation import Judged
from otelquorum.quorum.states import Reason, State

Text = str | Callable[[Judged], str]


class ReasonRow(NamedTuple):
    """What one verdict reason means for a run."""

    state: State
    finding: Text  # what is wrong
    cure: Text = cure_text  # what would clear it; by default, the steps that `cure.py` plans
    alerts: bool = True
    rests_on_absence: bool = False  # it infers from absent spans, so a known loss voids it


@cache
def row_of(reason: Reason) -> ReasonRow:
    match reason:
        case "shed":
            finding = "Some of its facts were dropped while its service was over a cap"
            return ReasonRow("uncertain", finding, say.shed_cure)
        case "invalid_manifest":
            return ReasonRow("uncertain", say.invalid_manifest)
        case "conflicting_manifests":
            return ReasonRow("uncertain", say.conflicting_manifests)
        case "no_manifest":
            cure = "a freeze or a revision would clear it"
            return ReasonRow("uncertain", say.no_manifest, cure)
        case "run_id_reused":
            cure = (
                "no further turn clears this, so run the work under a new run id, and next time "
                "mark a turn that repairs a run with `otelquorum.resume`"
            )
            return ReasonRow("uncertain", say.run_id_reused, cure)
        case "clock_untrusted":
            return ReasonRow("uncertain", say.future_facts, _clock_cure)
        case "unknown_branch":
            return ReasonRow("uncertain", say.unknown_branch)
        case "conflicting_receipts":
            return ReasonRow("uncertain", say.conflicting_receipts)
        case "unknown_ancestry":
            return ReasonRow("uncertain", say.unknown_ancestry, _ancestry_cure)
        case "invalid_fact":
            return ReasonRow("uncertain", say.invalid_fact)
        case "too_many_facts":
            return ReasonRow(
                "uncertain", say.too_many_facts, "split that work over several run ids"
            )
        case "sampled":
            cure = "send the daemon this workflow's spans before any sampling"
            return ReasonRow("uncertain", say.sampled, cure, alerts=False)
        case "restored":
            cure = "sending them again would clear it"
            return ReasonRow("uncertain", say.restored, cure, alerts=False)
        case "shared_task":
            cure = "reporting it with run.branch() would clear it"
            return ReasonRow("uncertain", say.shared_task, cure, alerts=False)
        case "never_started":
            cure = "start the work, then acknowledge this run"
            return ReasonRow("incomplete", say.never_started, cure, rests_on_absence=True)
        case "required_failed":
            return ReasonRow("incomplete", say.gaps)
        case "declined":
            return ReasonRow("incomplete", say.declined, alerts=False)
        case "stale":
            return ReasonRow("unverified", say.gaps)
        case "no_digest":
            return ReasonRow("unverified", say.gaps)
        case "not_verified":
            return ReasonRow("unverified", say.gaps)
        case "parent_failed":
            return ReasonRow("incomplete", say.parent_failed)
        case "stopped_early":
            return ReasonRow("incomplete", say.stopped_early, _stopped_early_cure)
        case "quorum_met":  # with no claim yet, the state is ready_to_finalize
            return ReasonRow("complete", say.quorum_met, _quorum_met_cure, alerts=False)
        case "missing_required":
            return ReasonRow("false_complete", say.gaps, rests_on_absence=True)
        case "out_of_order":
            return ReasonRow("false_complete", say.gaps)
        case "finished_after_claim":
            return ReasonRow("false_complete", say.gaps)
        case "optional_quorum_not_met":
            return ReasonRow("false_complete", say.gaps, rests_on_absence=True)
        case "deadline_expired":
            return ReasonRow("incomplete", say.deadline_expired, rests_on_absence=True)
        case "paused":
            cure = "resuming to the end would complete it"
            return ReasonRow("waiting", say.paused, _unless_order_is_broken(cure), alerts=False)
        case "awaiting_receipts":
            cure = "that evidence and a claim would complete the run"
            return ReasonRow(
                "waiting", say.awaiting_receipts, _unless_order_is_broken(cure), alerts=False
            )
        case _:
            assert_never(reason)


def explain(reason: Reason, judged: Judged) -> tuple[str, str]:
    """Returns one sentence on what is wrong and what would clear it, and that cure by itself."""
    row = row_of(reason)
    finding = row.finding if isinstance(row.finding, str) else row.finding(judged)
    cure = row.cure if isinstance(row.cure, str) else row.cure(judged)
    return f"{finding}; {cure}." if cure else f"{finding}.", cure


def _unless_order_is_broken(cure: str) -> Callable[[Judged], str]:
    return lambda judged: cure_text(judged) if judged.coverage.is_order_broken else cure


def _clock_cure(judged: Judged) -> str:
    return f"once the sender's clock is set, {cure_text(judged)}"


def _ancestry_cure(judged: Judged) -> str:
    return f"if the missing spans do not arrive, {cure_text(judged)}"


def _stopped_early_cure(judged: Judged) -> str:
    return f"once it has run to its end, perhaps with a higher limit, {cure_text(judged)}"


def _quorum_met_cure(judged: Judged) -> str:
    return "" if judged.run.claim else "the parent's claim of success would complete it"
