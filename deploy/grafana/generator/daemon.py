"""The dashboard of the daemon's health. It reads no `up`, which remote write does not have."""

from grafana_foundation_sdk.builders import dashboard, timeseries

from .parts import bars, board, lines, listing, number
from .queries import STEP, gained, series, stored

_REPORTING = f"present_over_time({series('otelquorum_build_info')}[3m])"


def _rate(metric: str) -> str:
    return f"sum by (instance) (rate({series(metric)}[$__rate_interval]))"


def _each_replica(title: str, about: str, metric: str, unit: str) -> timeseries.Panel:
    return lines(title, about, f"max by (instance) ({series(metric)})", "{{instance}}", unit)


def _since_start(title: str, about: str, metric: str, label: str) -> timeseries.Panel:
    """For rare events. A total shows even one that came before the process's first sample."""
    about += " A total since each replica started."
    return lines(title, about, f"sum by ({label}) ({series(metric)})", f"{{{{{label}}}}}")


def build() -> dashboard.Dashboard:
    dropped = series("otelquorum_facts_dropped_total")
    built = board("daemon", "Daemon", since="6h")
    for panel in (
        number(
            "Replicas",
            "Daemons that reported in the last 3 minutes.",
            f"count(count by (instance) ({_REPORTING})) or vector(0)",
            {None: "red", 1: "green"},
        ),
        number(
            "Database up",
            "Whether every replica can read it.",
            f"min({series('otelquorum_database_up')})",
            {None: "red", 1: "green"},
            "bool_yes_no",
        ),
        number(
            "Settings file good",
            "If not, an earlier policy is in force.",
            f"min({series('otelquorum_policy_ok')})",
            {None: "red", 1: "green"},
            "bool_yes_no",
        ),
        number(
            "Since the last span",
            "No false completion can be seen while no spans arrive.",
            f"time() - max({series('otelquorum_last_span_timestamp_seconds')})",
            {None: "green", 300: "orange"},
            "s",
        ),
        lines(
            "Spans a second",
            "In acknowledged exports.",
            _rate("otelquorum_spans_received_total"),
            "{{instance}}",
        ),
        _each_replica(
            "Ingest lag",
            "From the end of an export's newest span to its arrival.",
            "otelquorum_ingest_lag_seconds",
            "s",
        ),
        _since_start(
            "Exports refused",
            "Senders retry all but malformed, too_large and unauthorized.",
            "otelquorum_exports_refused_total",
            "cause",
        ),
        _since_start(
            "Spans rejected",
            "Bad spans in exports that were otherwise taken.",
            "otelquorum_spans_rejected_total",
            "instance",
        ),
        lines(
            "Open runs by service",
            "What the cap `limits.open_runs` counts.",
            stored(series("otelquorum_open_runs"), "service"),
            "{{service}}",
        ),
        bars(
            "Facts dropped",
            "Shed by a service's cap, or replayed for a run that was purged.",
            f"{gained(dropped, 'service, cause', STEP)} > 0",
            "{{service}}: {{cause}}",
        ).no_value("None"),
        lines(
            "Webhook queue",
            "Notices that are not yet delivered.",
            f"max({series('otelquorum_webhook_pending')})",
            "notices",
        ),
        lines(
            "Webhook delay",
            "How long the oldest of them has waited.",
            f"max({series('otelquorum_webhook_oldest_pending_seconds')})",
            "oldest",
            "s",
        ),
        _since_start(
            "Remote write failures",
            "Pushes that failed.",
            "otelquorum_remote_write_failures_total",
            "instance",
        ),
        _since_start(
            "Left out of the graph",
            "What passed one of the graph's limits.",
            "otelquorum_graph_dropped_total",
            "what",
        ),
        lines("CPU", "In cores.", _rate("process_cpu_seconds_total"), "{{instance}}"),
        _each_replica("Memory", "Resident.", "process_resident_memory_bytes", "bytes"),
        listing(
            "Releases",
            "The replicas that reported in the last 3 minutes.",
            {"reporting": f"max by (instance, version, url) ({_REPORTING})"},
            width=24,
        ),
    ):
        built.with_panel(panel)
    return built
