"""The metrics of this process alone. They start from 0 with it."""

from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Info, ProcessCollector

_CAUSES = ("malformed", "too_large", "unauthorized", "overload", "database", "shutdown", "error")


class ProcessMetrics:
    def __init__(self) -> None:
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
            "Exports that this process refused whole.",
            ["cause"],
            registry=registry,
        )
        for cause in _CAUSES:
            self.exports_refused.labels(cause)
        build = Info("otelquorum_build", "The running release.", registry=registry)
        build.info({"version": version("otelquorum")})
        ProcessCollector(registry=registry)
