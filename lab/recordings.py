"""A recording on disk: gzipped OTLP/JSON lines, with the logs and a label beside them."""

import gzip
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

Export = dict[str, Any]


class Line(NamedTuple):
    """One line of a process's log."""

    at: int
    service: str
    text: str


@dataclass(frozen=True)
class Label:
    """A recording's ground truth. Times are in nanoseconds. In a healthy run, `injected_at` is when
    a fault would have begun."""

    fault: str | None
    cause: str | None
    started_at: int
    injected_at: int
    ended_at: int
    healed_at: int | None = None


def label_path(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".gz").removesuffix(".jsonl") + ".json")


def _logs_path(path: Path) -> Path:
    return label_path(path).with_suffix(".logs.gz")


def spans_of(export: Export) -> Iterator[dict[str, Any]]:
    for resource in export["resourceSpans"]:
        for scope in resource["scopeSpans"]:
            yield from scope["spans"]


def write(path: Path, exports: Iterable[Export], logs: Iterable[Line], label: Label) -> None:
    for file, values in ((path, exports), (_logs_path(path), logs)):
        lines = "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)
        file.write_bytes(gzip.compress(lines.encode(), mtime=0))
    # Last, so that a recording with a label is whole.
    label_path(path).write_text(json.dumps(asdict(label), indent=2) + "\n")


def read(path: Path) -> tuple[list[Export], Label]:
    exports = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    return exports, Label(**json.loads(label_path(path).read_text()))


def read_logs(path: Path) -> list[Line]:
    lines = gzip.decompress(_logs_path(path).read_bytes()).splitlines()
    return [Line(*json.loads(line)) for line in lines]


def cut(source: Path, target: Path, before: float, after: float) -> None:
    """Copy the spans that ended within these seconds of the injection, keeping their batches."""
    exports, label = read(source)
    start = max(label.started_at, label.injected_at - int(before * 1e9))
    end = min(label.ended_at, label.injected_at + int(after * 1e9))
    for export in exports:
        for resource in export["resourceSpans"]:
            for scope in resource["scopeSpans"]:
                scope["spans"] = [
                    span for span in scope["spans"] if start <= int(span["endTimeUnixNano"]) <= end
                ]
    kept = [export for export in exports if any(spans_of(export))]
    logs = [line for line in read_logs(source) if start <= line.at <= end]
    healed_at = label.healed_at if (label.healed_at or end) < end else None
    write(target, kept, logs, replace(label, started_at=start, ended_at=end, healed_at=healed_at))
