"""Replays recordings through the daemon's own graph, and scores the first hypothesis."""

import gzip
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lab.replay import scratch_replay
from otelquorum.common.times import SECOND
from otelquorum.graph.query import GraphQueries
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.otlp import decode_json

# Seconds after the injection at which a person asks. Before 50, silence may only be late spans.
ASKED_AT = tuple(range(50, 141, 9))


def replay(recording: Path, asked_at: tuple[int, ...]) -> Iterator[list[Hypothesis]]:
    """Yield the hypotheses at each of the times, using only the exports sent by then."""
    injected_at = json.loads(label_of(recording).read_text())["injected_at"]
    with gzip.open(recording) as file:
        exports = sorted(file, key=_last_end, reverse=True)
    with scratch_replay() as graph:
        for seconds in asked_at:
            now = injected_at + seconds * SECOND
            while exports and _last_end(exports[-1]) <= now:
                graph.ingest(decode_json.decode(exports.pop()), now)
            with graph.stored(now) as tables:
                yield GraphQueries().diagnose(tables, now=now).hypotheses


def label_of(recording: Path) -> Path:
    return recording.with_name(recording.name.removesuffix(".jsonl.gz") + ".json")


def score(folder: Path) -> Iterator[str]:
    windows: Counter[str] = Counter()
    right: Counter[str] = Counter()
    alone: Counter[str] = Counter()
    for recording in sorted(folder.glob("*.jsonl.gz")):
        label = json.loads(label_of(recording).read_text())
        fault = label["fault"] or "healthy"
        for hypotheses in replay(recording, ASKED_AT):
            is_right = (hypotheses[0].node if hypotheses else None) == label["cause"]
            windows[fault] += 1
            right[fault] += is_right
            alone[fault] += is_right and len(hypotheses) <= 1
    for fault, count in windows.items():
        yield f"{fault}: right in {right[fault]} of {count}, with nothing else in {alone[fault]}"


def _last_end(line: bytes) -> int:
    groups = decode_json.decode(line).groups
    return max(span.end_time_unix_nano for _, _, spans in groups for span in spans)
