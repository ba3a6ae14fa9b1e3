"""Scores the first hypothesis on labelled faults: python -m benchmarks.faults FOLDER

FOLDER holds index.json, whose `cases` and `controls` each give `baseline_file` and `fault_file`
(OTLP/JSON lines, xz), the window's `start` and `end`, `fault_type` and `root_cause`.
"""

import json
import lzma
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from lab.replay import scratch_replay
from otelquorum.common.times import HOUR, MINUTE, parse_time
from otelquorum.graph.query import GraphQueries
from otelquorum.otlp import decode_json


def first_blamed(folder: Path, case: dict[str, Any]) -> str | None:
    start, end = parse_time(case["start"]), parse_time(case["end"])
    now = end + HOUR
    with scratch_replay() as graph:
        for name in (case["baseline_file"], case["fault_file"]):
            with lzma.open(folder / name) as lines:
                for line in lines:
                    graph.ingest(decode_json.decode(line), now)
        with graph.stored(now) as tables:
            found = GraphQueries().diagnose(tables, start, end, MINUTE, now=now).hypotheses
    return found[0].node if found else None


def main(folder: Path) -> None:
    index = json.loads((folder / "index.json").read_text())
    cases: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for case in index["cases"]:
        cases[case["fault_type"]] += 1
        right[case["fault_type"]] += first_blamed(folder, case) == f"service:{case['root_cause']}"
    for kind, count in sorted(cases.items()):
        print(f"{kind}: the cause first in {right[kind]} of {count}")
    print(f"all: the cause first in {right.total()} of {cases.total()}")
    alarms = sum(first_blamed(folder, control) is not None for control in index["controls"])
    print(f"controls: an alarm in {alarms} of {len(index['controls'])}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
