"""Facts on a clock of seconds, for tests with no daemon."""

from otelquorum.common.times import SECOND, parse_time
from otelquorum.quorum.facts import Claim, Decline, Expansion, Freeze, Pause, Receipt, Resume
from otelquorum.quorum.manifest import validate_manifest
from tests.support.helpers import manifest

_ORIGIN = parse_time("2027-01-01T00:00:00Z")


def at(seconds):
    return _ORIGIN + round(seconds * SECOND)


def _when(seconds, received):
    received_at = at(seconds if received is None else received)
    return {"at": at(seconds), "received_at": received_at, "trace_id": "ab" * 16}


def freeze(owed=None, seconds=0, received=None, **fields):
    text = validate_manifest(owed or manifest()).text
    return Freeze(manifest=text, **_when(seconds, received) | fields)


def receipt(branch_id, seconds=10, received=None, started=None, **fields):
    proof = {"status": "succeeded", "digest": f"sha256:{branch_id}", "verified": True}
    started_at = at(seconds if started is None else started)
    return Receipt(
        branch_id=branch_id, started_at=started_at, **_when(seconds, received) | proof | fields
    )


def claim(seconds=60, received=None, status="success", **fields):
    return Claim(status=status, **_when(seconds, received) | fields)


def expansion(branch_id, items, seconds=1):
    return Expansion(branch_id=branch_id, items=tuple(items), **_when(seconds, None))


def decline(branch_id, seconds=30):
    return Decline(branch_id=branch_id, by="lead", **_when(seconds, None))


def pause(seconds):
    return Pause(**_when(seconds, None))


def resume(seconds):
    return Resume(**_when(seconds, None))
