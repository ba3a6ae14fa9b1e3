"""The PromQL that the dashboards share.

A `job` is one deployment. Its replicas all show the same stored series, so those are read with
`max`, and only then added up.
"""

RANGE, STEP = "$__range", "$__interval"

# `:regex` in a raw string: Grafana's default format leaves a quote in a value unescaped.
JOB = "job=~`${job:regex}`"
WORKFLOW = "workflow=~`${workflow:regex}`"


def series(metric: str, *matchers: str) -> str:
    return f"{metric}{{{', '.join((JOB, *matchers))}}}"


def stored(selector: str, labels: str) -> str:
    return f"max by ({labels}) ({selector})"


def total(selector: str, labels: str) -> str:
    """As `stored`, added up over a workflow's sets of labels."""
    return f"sum by ({labels}) ({stored(selector, f'{labels}, label_set')})"


def gained(selector: str, labels: str, window: str = RANGE, memory: str = "1d") -> str:
    """What a stored counter gained, exactly. `increase()` would miss a series that is born at 1,
    and what happened while one replica gave way to another.

    A series that had no sample for `memory` before the window counts from 0.
    """
    now = total(f"last_over_time({selector}[{window}])", labels)
    before = total(f"last_over_time({selector}[{memory}] offset {window})", labels)
    return f"(clamp_min({now} - {before}, 0) or {now})"
