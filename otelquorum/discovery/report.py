"""What the API says about a discovered workflow. It is computed when the workflow changes."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from otelquorum.api.responses import Timestamp
from otelquorum.common.times import format_time
from otelquorum.discovery.draft import draft
from otelquorum.discovery.history import MAX_SUSPECTS_LISTED, History, Suspect
from otelquorum.discovery.profile import Profile, SuspectKind, Suspicion

MIN_RUNS_FOR_A_DRAFT = 5

_STOPS = {
    "cut_off": "Its last model call was cut off.",
    "model_failed": "Its last model call failed.",
    "step_limit": "It reached a step limit.",
    "call_never_ran": "It requested a call that never ran.",
}


class StepView(TypedDict):
    """A step, with the share of finished runs that had it. `usual` steps make suspects."""

    id: str
    share: float
    runs: int
    usual: bool


class SuspectView(TypedDict):
    """A run that looks unfinished."""

    trace_id: str
    started_at: Timestamp
    kinds: list[SuspectKind]
    explanation: str


class Details(TypedDict):
    """The larger parts of a discovered workflow."""

    finished_runs: int  # the recent runs that the steps and the draft rest on
    suspect_kinds: dict[str, int]
    latest_suspects: list[SuspectView]
    draft: str  # `policy` as commented YAML, to put under `workflows:`
    would_flag: int


class DiscoveredWorkflow(TypedDict):
    """An agent workflow that no policy covers. Its steps are in their usual order."""

    name: str
    runs: int
    steps: list[StepView]
    suspects: int
    policy: dict[str, Any] | None
    note: str | None
    services: list[str]
    last_run_at: Timestamp
    details: NotRequired[Details]


def is_worth_listing(history: History) -> bool:
    """A plain span that only calls a model is no agent workflow."""
    has_steps = any(shape.steps for shape in history.shapes)
    return bool(history.runs) and (history.is_agent or has_steps)


def report(name: str, history: History) -> tuple[DiscoveredWorkflow, Details]:
    profile = history.profile()
    suspects = history.suspects(profile, history.runs)
    latest = sorted(history.older_examples + suspects, key=lambda each: -each.started_at)
    drafted = draft(name, history, profile, MIN_RUNS_FOR_A_DRAFT)
    workflow: DiscoveredWorkflow = {
        "name": name,
        "runs": history.total,
        "steps": [
            {
                "id": step,
                "share": round(profile.count(step) / profile.finished, 4),
                "runs": profile.count(step),
                "usual": step in profile.usual,
            }
            for step in profile.steps
        ],
        "suspects": history.older_suspects + len(suspects),
        "policy": drafted.entry,
        "note": drafted.note,
        "services": history.services,
        "last_run_at": format_time(max(run.started_at for run in history.runs)),
    }
    return workflow, {
        "finished_runs": profile.finished,
        "suspect_kinds": dict(history.count_kinds(suspects)),
        "latest_suspects": [_view(each, profile) for each in latest[:MAX_SUSPECTS_LISTED]],
        "draft": drafted.yaml,
        "would_flag": len(drafted.findings),
    }


def _view(suspect: Suspect, profile: Profile) -> SuspectView:
    return {
        "trace_id": suspect.trace_id,
        "started_at": format_time(suspect.started_at),
        "kinds": sorted({each.kind for each in suspect.suspicions}),
        "explanation": " ".join(_explain(each, profile) for each in suspect.suspicions[:5]),
    }


def _explain(suspicion: Suspicion, profile: Profile) -> str:
    kind, about = suspicion
    if kind == "stopped_early":
        return _STOPS.get(about, "It stopped early.")
    if kind == "failed_call":
        return f"{about!r} failed, and no retry succeeded."
    count = profile.ran.get(about, 0).bit_count()
    return f"It lacks {about!r}, which {count:,} of {profile.finished:,} recent runs have."
