"""The worked cases in verdicts.json (model-labelled), as facts and as spans."""

import json
from pathlib import Path

import pytest

from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_json, decode_protobuf
from otelquorum.quorum.verdict import judge
from tests.support import spans
from tests.support.facts import at

CASES = json.loads((Path(__file__).parent / "verdicts.json").read_text())["cases"]
ENCODINGS = {
    "protobuf": lambda sent: decode_protobuf.decode(spans.to_protobuf(sent)),
    "json": lambda sent: decode_json.decode(spans.to_json(sent)),
}


def spans_of(case):
    sent = [spans.freeze("r", f["manifest"], end=at(f["at"])) for f in case["freezes"]]
    for r in case["receipts"]:
        more = {
            f"otelquorum.receipt.{key}": r.get(key) for key in ("attempt", "digest", "verified")
        }
        times = {"start": at(r.get("started", r["at"])), "end": at(r["at"])}
        sent += [spans.receipt("r", r["branch_id"], more, failed=r["status"] == "failed", **times)]
    sent += [
        spans.claim("r", failed=c["status"] == "error", end=at(c["at"])) for c in case["claims"]
    ]
    return sent


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_worked_case(case, encoding):
    now, expect = at(case["now"]), case["expect"]
    verdict = judge(extract(ENCODINGS[encoding](spans_of(case)), now).batch.facts["r"], now)

    assert (verdict.state, verdict.reason) == (expect["state"], expect["reason"])
    if "branches" in expect:
        assert {b.id: b.status for b in verdict.branches} == expect["branches"]
