"""The shapes of the backends' JSON replies, with only the fields that the investigator reads.

Replies are validated on arrival, so a later TypeError or KeyError is our bug and is logged as one.
Tempo omits zero and empty values, which is why most of its fields have defaults.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, RootModel
from pydantic.alias_generators import to_camel


class _Json(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Jobs(_Json):
    completed_jobs: int = 0
    total_jobs: int = 0


class Reply(_Json):
    """The fields in which Loki, Mimir and Tempo say that they left out data."""

    status: str = ""
    warnings: list[str] | None = None
    metrics: _Jobs | None = None

    @property
    def is_partial(self) -> bool:
        """Loki, Mimir and Thanos warn about a store that they could not read. Tempo sets a status,
        and counts the jobs of a search."""
        has_warning = any(not each.startswith("PromQL ") for each in self.warnings or ())
        return has_warning or self.status == "PARTIAL" or self._has_unfinished_jobs()

    def _has_unfinished_jobs(self) -> bool:
        return bool(self.metrics and self.metrics.completed_jobs < self.metrics.total_jobs)


class LabelValues(Reply):
    """The values of one label in Loki or Mimir."""

    data: list[str] | None = None


class _Series(_Json):
    metric: dict[str, str]
    value: tuple[float, float]


class _VectorData(_Json):
    result: list[_Series] | tuple[float, float]


class Vector(Reply):
    """The result of an instant query: series, or one scalar with its time."""

    data: _VectorData


class _Stream(_Json):
    values: list[tuple[int, str] | tuple[int, str, Any]]  # the time, the line and any metadata


class _StreamsData(_Json):
    result: list[_Stream]


class LogStreams(Reply):
    """The log lines of a Loki range query."""

    data: _StreamsData


class _MetricType(_Json):
    type: str


class MetricMetadata(Reply):
    """The declared type of each metric in Mimir."""

    data: dict[str, list[_MetricType]]


class _TagValue(_Json):
    value: str = ""


class TagValues(Reply):
    """The values of one attribute in Tempo."""

    tag_values: list[_TagValue] = Field(default_factory=list)


class FoundTrace(_Json):
    """One trace that a Tempo search found."""

    trace_id: str = Field(alias="traceID")
    root_service_name: str = ""
    root_trace_name: str = ""
    duration_ms: int = 0


class TraceSearch(Reply):
    """The result of a Tempo search."""

    traces: list[FoundTrace] = Field(default_factory=list)

    def _has_unfinished_jobs(self) -> bool:
        """Tempo stops a search early, on purpose, once it has found enough traces."""
        return not self.traces and super()._has_unfinished_jobs()


class _LabelValue(_Json):
    string_value: str = ""


class _Label(_Json):
    key: str
    value: _LabelValue


class _SpanSeries(_Json):
    labels: list[_Label] = Field(default_factory=list)
    value: float = Field(0, allow_inf_nan=False)


class SpanCounts(Reply):
    """The result of a TraceQL metrics query."""

    series: list[_SpanSeries] = Field(default_factory=list)


class _DashboardHit(_Json):
    uid: str
    title: str


class DashboardSearch(RootModel[list[_DashboardHit]]):
    """One page of Grafana's dashboards."""


class PanelTarget(_Json):
    """One query of a panel. Only those of Loki and Prometheus have `expr`."""

    expr: str | None = None
    hide: bool | None = None
    datasource: Any = None


class GrafanaPanel(_Json):
    """A panel, or a row of further panels."""

    id: int | None = None
    title: str | None = None
    datasource: Any = None
    targets: list[PanelTarget] | None = None
    panels: list["GrafanaPanel"] | None = None


class Dashboard(_Json):
    """A Grafana dashboard."""

    title: str = ""
    panels: list[GrafanaPanel] | None = None


class DashboardReply(_Json):
    """The envelope in which Grafana returns a dashboard."""

    dashboard: Dashboard
