"""The dashboard of required branches that runs did not cover."""

from grafana_foundation_sdk.builders import dashboard

from .parts import bars, linked, listing, workflow_board
from .queries import STEP, WORKFLOW, gained, series, stored

_UNCOVERED = series("otelquorum_uncovered_branches_total", WORKFLOW)
_LABELS = "workflow, branch, status"


def build() -> dashboard.Dashboard:
    alarms = series("otelquorum_last_alarm_timestamp_seconds", WORKFLOW)
    unmatched = series("otelquorum_policy_unmatched", WORKFLOW)
    return (
        workflow_board("branches", "Uncovered branches")
        .with_panel(
            linked(
                listing(
                    "Uncovered branches",
                    "Runs that settled in the time range with this required branch not covered.",
                    {"runs": f"{gained(_UNCOVERED, _LABELS)} > 0"},
                )
            )
        )
        .with_panel(
            bars(
                "Uncovered over time",
                "The same runs, as they settle.",
                f"sum by (workflow, branch) ({gained(_UNCOVERED, _LABELS, STEP)}) > 0",
                "{{workflow}} / {{branch}}",
            )
            .height(9)
            .no_value("None")
        )
        .with_panel(
            linked(
                listing(
                    "Latest alarms",
                    "When each alarm last went off, however long ago.",
                    {"last": f"1000 * {stored(alarms, 'workflow, alarm, branch')}"},
                ).unit("dateTimeFromNow")
            )
        )
        .with_panel(
            listing(
                "Policy entries never matched",
                "No span has ever matched these. If the workflow has run, check their names.",
                {"unmatched": f"{stored(unmatched, 'workflow, branch')} == 1"},
            )
        )
    )
