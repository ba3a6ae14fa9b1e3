"""Metrics that are kept in this process's memory, and reset when it restarts."""

from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Gauge, Info, ProcessCollector

_CAUSES = ("malformed", "too_large", "unauthorized", "overload", "database", "shutdown", "error")


class ProcessMetrics:
    """The counters and gauges that the receivers and remote write update."""

    def __init__(self, public_url: str) -> None:
        self.registry = registry = CollectorRegistry()
        self.spans_received = Counter(
            "otelquorum_spans_received",
            "Spans in the exports that this process acknowledged.",
            registry=registry,
        )
        self.spans_rejected = Counter(
            "otelquorum_spans_rejected",
            "Spans that this process reported as rejected in a partial success.",
            registry=registry,
        )
        self.exports_refused = Counter(
            "otelquorum_exports_refused",
            "Exports that this process refused entirely.",
            ["cause"],
            registry=registry,
        )
        for cause in _CAUSES:
            self.exports_refused.labels(cause)
        self.ingest_lag = Gauge(
            "otelquorum_ingest_lag_seconds",
            "The longest recent delay from the end of an export's newest span to its arrival.",
            registry=registry,
        )
        self.remote_write_failures = Counter(
            "otelquorum_remote_write_failures",
            "Remote write requests that failed.",
            registry=registry,
        )
        build = Info("otelquorum_build", "The running release, and its URL.", registry=registry)
        build.info({"version": version("otelquorum"), "url": public_url})
        ProcessCollector(registry=registry)
