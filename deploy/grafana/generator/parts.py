"""The panels and variables that the dashboards are made of."""

from collections.abc import Mapping
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import (
    BigValueGraphMode,
    GraphDrawStyle,
    LegendDisplayMode,
    LegendPlacement,
    StackingMode,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from .queries import series

Panel = TypeVar("Panel", stat.Panel, table.Panel, timeseries.Panel)

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "otelquorum"
_RUNS = "${url:raw}/runs?workflow=${__data.fields.workflow:percentencode}"
# Names that would end a raw string, or that Grafana would expand. They still show under All.
_QUOTABLE = 'workflow!~"(?s).*(`|[$]_|[$][{]).*"'


def board(uid: str, title: str, since: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("otelquorum").type(model.DashboardLinkType.DASHBOARDS)
    return (
        dashboard.Dashboard(f"otelquorum: {title}")
        .uid(f"otelquorum-{uid}")
        .tags([_TAG])
        .time(f"now-{since}", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags([_TAG]).keep_time(True).include_vars(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(_values_of("job", "otelquorum_build_info").label("Deployment"))
    )


def workflow_board(uid: str, title: str) -> dashboard.Dashboard:
    workflow = _values_of("workflow", series("otelquorum_runs", _QUOTABLE)).label("Workflow")
    url = _values_of("url", series("otelquorum_build_info"))
    return (
        board(uid, title, since="6h")
        .with_variable(
            workflow.multi(True)
            .include_all(True)
            .all_value("(?s).*")
            .current(model.VariableOption(text="All", value="$__all"))
        )
        .with_variable(url.hide(model.VariableHide.HIDE_VARIABLE))
    )


def _values_of(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .datasource(SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .allow_custom_value(False)
    )


def rows(expr: str, name: str) -> prometheus.Dataquery:
    """A query whose labels become columns."""
    return _query(expr, name).instant().format(PromQueryFormat.TABLE)


def _query(expr: str, name: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(name).expr(expr)


def transform(kind: str, **options: object) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(id_val=kind, options=options)


def _titled(panel: Panel, title: str, about: str, width: int, height: int) -> Panel:
    return panel.title(title).description(about).datasource(SOURCE).span(width).height(height)


def number(
    title: str, about: str, expr: str, colours: Mapping[float | None, str], unit: str = "short"
) -> stat.Panel:
    """`colours` says from which value each colour holds."""
    steps = [model.Threshold(value, colour) for value, colour in colours.items()]
    return (
        _titled(stat.Panel(), title, about, 6, 4)
        .with_target(_query(expr, "A").instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .unit(unit)
    )


def lines(title: str, about: str, expr: str, legend: str, unit: str = "short") -> timeseries.Panel:
    key = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    return (
        _titled(timeseries.Panel(), title, about, 12, 8)
        .with_target(_query(expr, "A").range().legend_format(legend))
        .legend(key.placement(LegendPlacement.BOTTOM))
        .interval("1m")
        .unit(unit)
        .min(0)
    )


def bars(title: str, about: str, expr: str, legend: str) -> timeseries.Panel:
    """Counts for each step of time."""
    return (
        lines(title, about, expr, legend)
        .draw_style(GraphDrawStyle.BARS)
        .stacking(common.StackingConfig().mode(StackingMode.NORMAL))
        .fill_opacity(80)
        .max_data_points(72)
        .decimals(0)
    )


def listing(title: str, about: str, columns: Mapping[str, str], width: int = 12) -> table.Panel:
    """A row for each set of labels, and a column for each query. The first column sorts them."""
    names = {f"Value #{name}" if len(columns) > 1 else "Value": name for name in columns}
    return (
        _titled(table.Panel(), title, about, width, 9)
        .targets([rows(expr, name) for name, expr in columns.items()])
        .with_transformation(transform("merge"))
        .with_transformation(
            transform("organize", excludeByName={"Time": True}, renameByName=names)
        )
        .sort_by([common.TableSortByFieldState().display_name(next(iter(columns))).desc(True)])
        .filterable(True)
        .no_value("None")
    )


def linked(panel: table.Panel, by_state: bool = False) -> table.Panel:
    """Makes each workflow a link to its runs in the web UI."""
    url = _RUNS + "&state=${__data.fields.state}" * by_state
    link = {"title": "Show the runs", "url": url, "targetBlank": True}
    return panel.override_by_name("workflow", [model.DynamicConfigValue("links", [link])])
