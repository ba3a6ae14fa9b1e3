"""Replays recordings through the daemon's own graph, and scores its hypotheses and incidents."""

import gzip
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from lab.replay import Replay, scratch_replay
from otelquorum.common.times import SECOND
from otelquorum.graph.incidents.model import Incident
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.otlp import decode_json

# Seconds after the injection at which a person asks. Before 50, silence may only be late spans.
ASKED_AT = tuple(range(50, 141, 9))


def replay(recording: Path, asked_at: tuple[int, ...]) -> Iterator[list[Hypothesis]]:
    """Yield the hypotheses at each of the times, using only the exports sent by then."""
    for graph, now in _played(recording, asked_at):
        with graph.stored(now) as tables:
            yield graph.graph_queries.diagnose(tables, now=now).hypotheses


def incidents(recording: Path) -> list[Incident]:
    """Return the incidents at the recording's end, after detection as a live daemon runs it."""
    label = json.loads(label_of(recording).read_text())
    first, last = (
        (label[key] - label["injected_at"]) // SECOND for key in ("started_at", "ended_at")
    )
    found = []
    for graph, now in _played(recording, range(first, last + 1, 10)):
        with graph.stored(now) as tables:
            found = graph.graph_queries.incidents(tables, label["started_at"], now=now)
    return found


def _played(recording: Path, times: Iterable[int]) -> Iterator[tuple[Replay, int]]:
    injected_at = json.loads(label_of(recording).read_text())["injected_at"]
    with gzip.open(recording) as file:
        exports = sorted(((_last_end(line), line) for line in file), reverse=True)
    with scratch_replay() as graph:
        for seconds in times:
            now = injected_at + seconds * SECOND
            while exports and exports[-1][0] <= now:
                graph.ingest(decode_json.decode(exports.pop()[1]), now)
            graph.detect(now)
            yield graph, now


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
        found = "; ".join(_described(each, label) for each in incidents(recording))
        yield f"{recording.name}: {found or 'no incident'}"
    for fault, count in windows.items():
        yield f"{fault}: right in {right[fault]} of {count}, with nothing else in {alone[fault]}"


def _described(incident: Incident, label: dict[str, int | None]) -> str:
    """Say how far its onset and end are from the injection and the healing."""
    times = {
        "onset": (incident.started_at, label["injected_at"]),
        "end": (incident.ended_at, label.get("healed_at")),
    }
    errors = (
        f"{name} {(found - true) / SECOND:+.0f} s" if found and true else f"no {name} to compare"
        for name, (found, true) in times.items()
    )
    return f"{incident.node} {incident.kind}, {', '.join(errors)}"


def _last_end(line: bytes) -> int:
    groups = decode_json.decode(line).groups
    return max(span.end_time_unix_nano for _, _, spans in groups for span in spans)
