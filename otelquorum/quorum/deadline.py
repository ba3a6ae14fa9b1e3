"""Computes a run's deadline. A timeout does not count the time for which the parent is paused."""

from bisect import bisect_left

from otelquorum.quorum.run_facts import RunFacts


def is_paused(run: RunFacts) -> bool:
    if run.claim or not run.pauses:
        return False
    return max(run.pauses) > max(_resume_times(run))


def _resume_times(run: RunFacts) -> list[int]:
    """Returns the times that end a pause: a resume, a new freeze, or the start of the work that it
    waited for. A forgotten resume must not hide the rest of the run."""
    branches = run.manifest.branches if run.manifest else []
    gated = {branch.id for branch in branches if branch.approval}
    work = (r.started_at for r in run.receipts if not gated or r.branch_id in gated)
    return [0, *run.resumes, *(freeze.at for freeze in run.freezes), *work]


def deadline_of(run: RunFacts, max_pause: int) -> int | None:
    """Returns the deadline, extended by pauses. An open pause adds `max_pause`. One that has ended
    adds its whole length, so that a late approval leaves time for the work."""
    if run.manifest is None or run.frozen_at is None:
        return None
    if run.missed:
        return run.missed.at
    deadline = run.manifest.deadline_from(run.frozen_at)
    if not run.pauses or run.manifest.timeout is None:
        return deadline

    endings = sorted([*_resume_times(run), *([run.claim.at] if run.claim else [])])
    running_since = run.frozen_at
    for paused_at in sorted(set(run.pauses)):
        if running_since <= paused_at <= deadline:
            next_ending = bisect_left(endings, paused_at)
            if next_ending == len(endings):
                return deadline + max_pause
            running_since = endings[next_ending]
            deadline += running_since - paused_at
    return deadline
