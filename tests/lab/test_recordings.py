"""Short recordings of the real pipeline."""

import json
from pathlib import Path

import pytest

from lab.score import label_of, replay

RECORDINGS = sorted((Path(__file__).parent / "recordings").glob("*.jsonl.gz"))


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.name)
def test_the_cause_comes_first_and_alone_and_only_after_its_fault(recording):
    cause = json.loads(label_of(recording).read_text())["cause"]
    before, *after = ([each.node for each in found] for found in replay(recording, (0, 50, 60)))
    assert before == []
    assert after == [[cause] if cause else []] * 2
