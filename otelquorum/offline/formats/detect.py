"""Recognises the format of each JSON record in a trace file, and names the ones it cannot read."""

import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from otelquorum.common.errors import Malformed
from otelquorum.common.redaction import without_secrets
from otelquorum.offline.formats import jaeger, langfuse, phoenix, span_list, zipkin
from otelquorum.offline.formats.scopes import infer_scopes
from otelquorum.offline.formats.span import FileSpan, batch_of
from otelquorum.otlp import decode_json
from otelquorum.otlp.parsed import ParsedBatch, ScopeSpans
from otelquorum.otlp.spans import Attributes, Span

SUPPORTED = (
    "otelquorum reads OTLP, Jaeger, Zipkin v2, Tempo, Langfuse and Phoenix files, and the output "
    "of Python's console exporter"
)

# Each has `matches(record)` and `spans(record)`. The first that matches reads the record.
_READERS = (jaeger, langfuse, span_list, zipkin)
# The keys under which an API's reply holds its records.
_ENVELOPES = ("data", "trace", "result", "traces", "spans")
_OTHER_SIGNALS = {"resourceMetrics", "resourceLogs", "resourceProfiles"}
# Records that cannot be read, each known by a set of its keys.
_UNSUPPORTED_RECORDS = {
    ("binaryAnnotations",): "Zipkin v1: fetch the trace from /api/v2",
    ("traceID", "rootServiceName"): "a Tempo search result: fetch each trace from /api/traces/ID",
    ("run_type",): f"a LangSmith run; {SUPPORTED}",
    ("span_data",): f"an OpenAI Agents trace; {SUPPORTED}",
    ("schema", "data"): "a table, such as Grafana's data frame: download the trace itself",
    ("id", "timestamp", "bookmarked"): "a Langfuse trace without its observations: export those",
}
# Files that are not JSON, each known by a pattern in its first bytes.
_UNSUPPORTED_FILES = {
    rb"\A(....)?\x28\xb5\x2f\xfd": "compressed with zstd: use gzip, or none",
    rb"\A(BZh\d|\xfd7zXZ)": "compressed with bzip2 or xz: use gzip, or none",
    rb"\APK\x03\x04": "a zip archive or a spreadsheet: unpack it, or export as JSON",
    rb"\A.{257}ustar": "a tar archive: unpack it",
    rb"\A(PAR1|ARROW1)": "Parquet or Arrow: save it with to_json(orient='records')",
    rb"\ASQLite format": "a SQLite database: export its spans as JSON",
    rb"\A(\xef\xbb\xbf)?\s*<": "HTML or XML, perhaps a login or error page",
    rb"\A(```|//|#)[^\n]*\n\s*[\[{]": "JSON after a comment or a code fence: remove that",
    rb"ResourceSpans #0": "the text of the Collector's debug exporter: use its file exporter",
    rb"\n  traceId: '": "the output of JavaScript's console exporter: use an OTLP exporter",
    rb'\A(\xef\xbb\xbf)?([\w ."]*[,;\t])+[\w ."]+\r?\n': "CSV: export as JSON",
}
_OTLP_SPANS_PER_BATCH, _OTLP_BYTES_PER_BATCH = 500, 2**20
_SPANS_PER_BATCH = 2000
_MAX_SPANS_PER_BATCH = 20_000
_KEYS_SHOWN = 5


class _OtlpSpans:
    """Gathers the spans of OTLP records. A record may have just one, and a batch has a fixed
    cost."""

    def __init__(self, position: Callable[[], int]) -> None:
        self._groups: list[ScopeSpans] = []
        self._count, self._position, self._taken_at = 0, position, 0

    @property
    def is_full(self) -> bool:
        size = self._position() - self._taken_at
        return self._count >= _OTLP_SPANS_PER_BATCH or size >= _OTLP_BYTES_PER_BATCH

    def add(self, resource: Attributes, scope: str, spans: Iterable[Span]) -> None:
        listed = list(spans)
        self._groups.append((resource, scope, listed))
        self._count += len(listed)

    def take(self) -> ParsedBatch:
        groups, self._groups, self._count, self._taken_at = self._groups, [], 0, self._position()
        return decode_json.batch_of(groups)


def batches(records: Iterable[Any], position: Callable[[], int]) -> Iterator[ParsedBatch]:
    """Converts a file's JSON records to span batches. Spans before a bad record are yielded.
    `position` returns how many of the file's bytes have been read."""
    pending, otlp = list[FileSpan](), _OtlpSpans(position)
    has_traces = has_other_signals = False
    try:
        for record in records:
            # The Collector's file exporter may write all signals to one file.
            if isinstance(record, dict) and record and record.keys() <= _OTHER_SIGNALS:
                has_other_signals = True
                continue
            has_traces = True
            for found in _read(record):
                if not isinstance(found, FileSpan):
                    otlp.add(*found)
                    if otlp.is_full:
                        yield otlp.take()
                    continue
                pending.append(found)
                if len(pending) % _SPANS_PER_BATCH == 0:
                    ready, pending = _split_off_ended_traces(pending)
                    yield _batch(ready)
    except Exception:
        yield from (otlp.take(), _batch(pending))
        raise
    yield from (otlp.take(), _batch(pending))
    if has_other_signals and not has_traces:
        raise Malformed("it holds OTLP metrics or logs, and no traces")


def unsupported_file(head: bytes) -> Malformed:
    """Returns the error for a file that is neither JSON nor OTLP protobuf, given its start."""
    for pattern, description in _UNSUPPORTED_FILES.items():
        if re.search(pattern, head, re.DOTALL):
            return Malformed(f"it is {description}")
    return Malformed(f"its format is unknown; {SUPPORTED}")


def _split_off_ended_traces(spans: list[FileSpan]) -> tuple[list[FileSpan], list[FileSpan]]:
    """Holds back the traces of the latest spans, because `_batch` needs each trace in one piece."""
    if len(spans) >= _MAX_SPANS_PER_BATCH:
        return spans, []
    recent = {span.trace_id for span in spans[-_SPANS_PER_BATCH // 2 :]}
    return [s for s in spans if s.trace_id not in recent], [
        s for s in spans if s.trace_id in recent
    ]


def _batch(spans: list[FileSpan]) -> ParsedBatch:
    zipkin.separate_shared_spans(spans)
    infer_scopes(spans)
    return batch_of(spans)


def _read(record: Any) -> Iterator[ScopeSpans | FileSpan]:
    if isinstance(record, list):
        for each in record:
            yield from _read(each)
        return
    if not isinstance(record, dict):
        raise Malformed(f"it has a JSON value that is not an object; {SUPPORTED}")
    if "resourceSpans" in record or "resource_spans" in record:
        yield from decode_json.groups_of(record)
    elif "batches" in record:
        yield from decode_json.groups_of({"resourceSpans": _from_tempo(record["batches"])})
    elif "observations" in record:
        yield from langfuse.trace_spans(record)
    elif name := next((v for k, v in _UNSUPPORTED_RECORDS.items() if record.keys() >= {*k}), None):
        raise Malformed(f"it is {name}")
    elif rows := phoenix.rows_of_columns(record):
        yield from _read(rows)
    elif reader := next((each for each in _READERS if each.matches(record)), None):
        yield from reader.spans(record)
    elif record:
        yield from _read(_unwrap(record))


def _unwrap(reply: dict[str, Any]) -> Any:
    """Returns the records inside an API's reply."""
    if reply.get("errors") or reply.get("error"):
        raise Malformed("it is an API's error reply, not a trace")
    if reply.get("status") == "PARTIAL":
        raise Malformed("Tempo returned only part of this trace, so it cannot be judged")
    for key in _ENVELOPES:
        if isinstance(reply.get(key), list | dict):
            return reply[key]
    keys = ", ".join(reprlib.repr(without_secrets(key[:200])) for key in list(reply)[:_KEYS_SHOWN])
    raise Malformed(f"its format is unknown (an object with the keys {keys}); {SUPPORTED}")


def _from_tempo(resources: Any) -> Any:
    """Renames the keys of early OTLP, which Grafana still uses when it downloads a trace."""
    for resource in resources if isinstance(resources, list) else ():
        if isinstance(resource, dict) and "instrumentationLibrarySpans" in resource:
            scopes = resource.setdefault("scopeSpans", resource["instrumentationLibrarySpans"])
            for scope in scopes if isinstance(scopes, list) else ():
                if isinstance(scope, dict):
                    scope.setdefault("scope", scope.get("instrumentationLibrary"))
    return resources
