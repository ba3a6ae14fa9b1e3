"""Detects a repair: a run that ended with work missing, then did that work and ended again."""

from otelquorum.quorum.coverage import Coverage
from otelquorum.quorum.facts import Pause
from otelquorum.quorum.run_facts import PAUSE_FOLLOWS_WITHIN, RunFacts


def was_repaired(run: RunFacts, tolerance: int) -> bool:
    """For a complete run. Late spans, a revision or an approval alone are not a repair."""
    if not run.claim or (len(run.claims) == 1 and not run.pauses):
        return False
    pauses = [fact for fact in run.facts if isinstance(fact, Pause)]
    waits = [pause.at for pause in pauses if not pause.was_claim]
    endings = [claim.at for claim in run.claims] + [p.at for p in pauses if p.was_claim]
    last_work = max((receipt.at for receipt in run.receipts), default=0)
    before = min(run.claim.at, last_work)
    ended_at = max((at for at in endings if at < before), default=None)
    if ended_at is None or any(0 <= at - ended_at <= PAUSE_FOLLOWS_WITHIN for at in waits):
        return False
    then = RunFacts(fact for fact in run.facts if fact.at <= ended_at)
    return bool(Coverage(then, ended_at, tolerance).gaps)
