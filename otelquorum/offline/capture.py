"""Captures the spans that a test emits and judges them, for the `quorum` pytest fixture."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otelquorum.api.responses import RunSummary, summary
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.otlp import decode_protobuf
from otelquorum.sdk import instrumentation
from otelquorum.sdk.delivery import Destination, delivery
from otelquorum.settings import Settings, load_file_settings

Config = str | PathLike[str] | Mapping[str, Any] | None


class _RecordingExporter(SpanExporter):
    def __init__(self) -> None:
        self.exports: list[bytes] = []

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.exports.append(encode_spans(spans).SerializeToString())
        return SpanExportResult.SUCCESS


class Quorum:
    """The value of the `quorum` fixture. While it is open, spans are captured and not sent."""

    def __init__(self, config: Config = None) -> None:
        self._config, self._recorder = config, _RecordingExporter()
        self.was_asked = False
        delivery.wait_briefly()
        self._previous_destination = delivery.destination
        delivery.destination = Destination(None, None, self._recorder, has_daemon=False)
        self._detach_callbacks = [instrumentation.instrument_temporarily(None)]

    def watch(self, provider: trace.TracerProvider) -> None:
        """Also captures the spans of a tracer provider other than the global one."""
        self._detach_callbacks.append(instrumentation.instrument_temporarily(provider))

    def runs(self, config: Config = None) -> list[RunSummary]:
        """Returns the runs so far, as the API lists them. `config` is the path of a settings file,
        or the settings as a mapping."""
        self.was_asked = True
        delivery.outbox.flush(60)
        given = config or self._config
        if isinstance(given, Mapping):
            settings = Settings.model_validate(given)
        else:
            settings = load_file_settings(Path(given) if given else None)
        with OfflineEvaluator(settings) as evaluator:
            for body in self._recorder.exports:
                evaluator.ingest(decode_protobuf.decode(body))
            evaluator.finish()
            return [summary(row) for row in evaluator.runs()][::-1]

    def assert_complete(self, config: Config = None) -> None:
        """Fails unless there is a run, and every run is complete."""
        __tracebackhide__ = True
        runs = self.runs(config)
        if not runs:
            raise AssertionError("no run was found: no span stated facts, or matched the policy")
        if bad := [run for run in runs if run["state"] != "complete"]:
            lines = (f"{r['workflow']!r} is {r['state']}: {r['explanation']}" for r in bad)
            raise AssertionError("\n".join(lines))

    def close(self) -> None:
        for detach in self._detach_callbacks:
            detach()
        delivery.outbox.flush(60)
        delivery.destination = self._previous_destination
