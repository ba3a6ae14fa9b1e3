"""The dashboard of verdicts by workflow."""

from grafana_foundation_sdk.builders import dashboard, timeseries
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from .parts import bars, lines, linked, listing, number, workflow_board
from .queries import RANGE, STEP, WORKFLOW, gained, series, total

_BY_STATE = "workflow, state"
_COLOURS = {
    "complete": "green",
    "false_complete": "red",
    "incomplete": "orange",
    "unverified": "yellow",
    "uncertain": "purple",
    "waiting": "blue",
    "ready_to_finalize": "light-green",
}


def _counted(metric: str, labels: str = _BY_STATE, window: str = RANGE) -> str:
    return gained(series(f"otelquorum_{metric}_total", WORKFLOW), labels, window)


def _coloured(panel: timeseries.Panel) -> timeseries.Panel:
    for state, colour in _COLOURS.items():
        fixed = {"mode": "fixed", "fixedColor": colour}
        panel.override_by_name(state, [DynamicConfigValue("color", fixed)])
    return panel


def build() -> dashboard.Dashboard:
    unacknowledged = total(series("otelquorum_unacknowledged_runs", WORKFLOW), _BY_STATE)
    is_open = 'state=~"waiting|ready_to_finalize"'
    open_runs = total(series("otelquorum_runs", WORKFLOW, is_open), _BY_STATE)
    return (
        workflow_board("verdicts", "Verdicts")
        .with_panel(
            number(
                "False completions",
                "Runs whose parent claimed success while work that it owed was not covered.",
                f"sum({_counted('false_complete', 'workflow')})",
                {None: "green", 1: "red"},
            )
        )
        .with_panel(
            number(
                "Unsupported claims",
                "Runs that claimed success in any state but complete, false completions included.",
                f"sum({_counted('unsupported_claims')})",
                {None: "green", 1: "red"},
            )
        )
        .with_panel(
            number(
                "Missed runs",
                "Runs that passed their deadline with no claim, or never started.",
                f"sum({_counted('missed_runs', 'workflow, reason')})",
                {None: "green", 1: "orange"},
            )
        )
        .with_panel(
            number(
                "Unacknowledged now",
                "Settled bad runs of any age that nobody has acknowledged.",
                f"sum({unacknowledged})",
                {None: "green", 1: "orange"},
            )
        )
        .with_panel(
            _coloured(
                bars(
                    "Verdicts",
                    "Runs as they settle. One that heals counts again, in its new state.",
                    f"sum by (state) ({_counted('verdicts', window=STEP)})",
                    "{{state}}",
                )
            )
        )
        .with_panel(
            _coloured(
                lines(
                    "Open runs",
                    "Runs that have not ended.",
                    f"sum by (state) ({open_runs})",
                    "{{state}}",
                )
            )
        )
        .with_panel(
            linked(
                listing(
                    "Verdicts by workflow",
                    "Runs that settled in the time range.",
                    {"runs": f"{_counted('verdicts')} > 0"},
                    width=8,
                ),
                by_state=True,
            )
        )
        .with_panel(
            linked(
                listing(
                    "Unacknowledged by workflow",
                    "They need a person now. `otelquorum ack` closes them.",
                    {"runs": f"{unacknowledged} > 0"},
                    width=8,
                ),
                by_state=True,
            )
        )
        .with_panel(
            linked(
                listing(
                    "Shadow verdicts",
                    "Runs in shadow mode. They raise no alert, and count in no other total.",
                    {"runs": f"{_counted('shadow_verdicts')} > 0"},
                    width=8,
                ),
                by_state=True,
            )
        )
    )
