"""What the question is about, and whether it wants a figure or a cause."""

import re

from otelquorum.common.errors import Invalid
from otelquorum.common.times import MINUTE, SECOND
from otelquorum.graph.rca.for_run import run_window, uncovered_branches
from otelquorum.investigate.evidence import Period, clock
from otelquorum.investigate.question.model import LONGEST_WINDOW, Question
from otelquorum.investigate.question.parse import looks_back, unquoted, unread_time
from otelquorum.investigate.question.router import WRITTEN, Reading, workflow_in
from otelquorum.investigate.state import Case
from otelquorum.quorum.states import BAD_STATES
from otelquorum.runs.queries import no_such_run
from otelquorum.store.rows import RunFilter, RunRow
from otelquorum.store.snapshot import Snapshot

_USUAL_WINDOW, _BEFORE_AN_ALERT = 5 * MINUTE, 10 * MINUTE
_WANTS_A_CAUSE = re.compile(
    r"\b(why|cause[ds]?|causing|how come|happen(ed|ing)|wrong|broke|broken|going on|investigate)\b"
)
_WANTS_A_FIGURE = re.compile(
    r"^(what|which|who|show|find|list|count|give|get|tell|search|grep|tail|any)\b"
    r"|^(are|were|is) there\b"
    r"|\b(how (many|much|long|often|fast|slow)|number of|logs?|traces?|panels?|runbooks?)\b"
)
_TRIAGE = (
    "Say what the question wants: `cause` if it asks why something is wrong, or `figure` if it "
    "asks for a number, a list or a document."
)


def frame(asked: Question, stored: Snapshot, now: int) -> tuple[Period, RunRow | None]:
    """The time in question, and the run if there is one. It refuses what cannot be looked into."""
    run = stored.run(asked.run_id) if asked.run_id else None
    if asked.run_id and not run:
        raise no_such_run(asked.run_id)
    alert = asked.alert.first if asked.alert else None
    if alert and not run and (workflow := alert.labels.get("workflow", "")).isprintable():
        run = newest_bad_run(stored, workflow) if workflow else None

    end = min(asked.end or now, now)
    start = end - (looks_back(asked.question or "") or _USUAL_WINDOW)
    if run and not asked.end:
        start, end = run_window(run.verdict, now)
        start = max(start, end - LONGEST_WINDOW)
    elif alert and alert.starts_at:
        start = max(min(start, alert.starts_at - _BEFORE_AN_ALERT), end - LONGEST_WINDOW)
    start = asked.since(now) or start
    if not SECOND <= end - start <= LONGEST_WINDOW + MINUTE:
        raise Invalid("the time in question must be from 1s to 7d long, and not in the future")
    return Period(end, end - start), run


def newest_bad_run(stored: Snapshot, workflow: str, start: int | None = None) -> RunRow | None:
    filters = [RunFilter(state, workflow, start=start) for state in BAD_STATES]
    runs = [run for among in filters for run in stored.newest_runs(among, None, 1)]
    return max(runs, key=lambda run: run.id, default=None)


async def triage(case: Case) -> None:
    found, asked = case.inventory, case.asked
    names = list(asked.alert.first.labels.values()) if asked.alert else []
    subjects = [*found.mentioned(asked.question or ""), *filter(None, map(found.node, names))]
    case.subjects = list(dict.fromkeys(subjects))
    case.is_plain = not (asked.run_id or asked.alert) and await _is_plain(case)
    if not (case.is_plain or case.run) and (workflow := workflow_in(case)):
        case.run = await case.sources.reader.read(
            lambda stored: newest_bad_run(stored, workflow, case.window.start)
        )
    if case.run:
        verdict = case.run.verdict
        nodes = [
            found.node(gap) or found.node(verdict.workflow or "")
            for gap in uncovered_branches(verdict)
        ]
        case.subjects = list(dict.fromkeys(filter(None, nodes)))
    if not (asked.since(case.now) or asked.end) and (when := unread_time(asked.question or "")):
        looked_at = f"the {case.window.range} before {clock(case.window.end)}"
        case.leave_open(f'"{when}" was not understood, so this is about {looked_at}: give --start.')
    what = "a plain question" if case.is_plain else "an incident"
    case.tell(f"Triage: {what}" + (f" about {', '.join(case.subjects)}" if case.subjects else ""))


async def _is_plain(case: Case) -> bool:
    text = case.inventory.without_names(unquoted(case.asked.text))
    if _WANTS_A_CAUSE.search(text) and not re.search(rf"^what .*\b({WRITTEN})\b", text):
        return False
    if _WANTS_A_FIGURE.search(text) and any(Reading(case).tools()):
        return not re.search("^what i?s failing", text)
    return await case.adviser.pick(_TRIAGE, case.asked.text, ("cause", "figure")) == "figure"
