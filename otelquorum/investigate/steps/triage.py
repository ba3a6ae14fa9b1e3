"""Step 2: decides which nodes the question is about, and whether it asks for data or for a
cause."""

import re

from otelquorum.common.errors import Invalid
from otelquorum.common.times import MINUTE, SECOND
from otelquorum.graph.rca.for_run import run_window, uncovered_branches
from otelquorum.investigate.evidence import Period, time_of_day
from otelquorum.investigate.question.model import MAX_WINDOW, Question
from otelquorum.investigate.question.parse import lookback, unquoted, unread_time
from otelquorum.investigate.question.router import DOCUMENTS, KeywordRouter, workflow_in
from otelquorum.investigate.state import InvestigationState
from otelquorum.quorum.states import BAD_STATES
from otelquorum.runs.queries import no_such_run
from otelquorum.store.rows import RunFilter, RunRow
from otelquorum.store.snapshot import Snapshot

_DEFAULT_WINDOW = 5 * MINUTE
_BEFORE_AN_ALERT = 10 * MINUTE
_WANTS_A_CAUSE = re.compile(
    r"\b(why|cause[ds]?|causing|how come|happen(ed|ing)|wrong|broke|broken|going on|investigate)\b"
)
_WANTS_DATA = re.compile(
    r"^(what|which|who|show|find|list|count|give|get|tell|search|grep|tail|any)\b"
    r"|^(are|were|is) there\b"
    r"|\b(how (many|much|long|often|fast|slow)|number of|logs?|traces?|panels?|runbooks?)\b"
)
_TRIAGE = (
    "Say what the question wants: `cause` if it asks why something is wrong, or `figure` if it "
    "asks for a number, a list or a document."
)


def resolve_window(asked: Question, stored: Snapshot, now: int) -> tuple[Period, RunRow | None]:
    """Returns the time window, and the run if there is one. Raises if the run is unknown or the
    window is invalid."""
    run = stored.run(asked.run_id) if asked.run_id else None
    if asked.run_id and not run:
        raise no_such_run(asked.run_id)
    alert = asked.alert.first if asked.alert else None
    if alert and not run and (workflow := alert.labels.get("workflow", "")).isprintable():
        run = newest_bad_run(stored, workflow) if workflow else None

    end = min(asked.end or now, now)
    start = end - (lookback(asked.question or "") or _DEFAULT_WINDOW)
    if run and not asked.end:
        start, end = run_window(run.verdict, now)
        start = max(start, end - MAX_WINDOW)
    elif alert and alert.starts_at:
        start = max(min(start, alert.starts_at - _BEFORE_AN_ALERT), end - MAX_WINDOW)
    start = asked.since(now) or start
    if not SECOND <= end - start <= MAX_WINDOW + MINUTE:
        raise Invalid("the time in question must be from 1s to 7d long, and not in the future")
    return Period(end, end - start), run


def newest_bad_run(stored: Snapshot, workflow: str, start: int | None = None) -> RunRow | None:
    filters = [RunFilter(state, workflow, start=start) for state in BAD_STATES]
    runs = [run for among in filters for run in stored.newest_runs(among, None, 1)]
    return max(runs, key=lambda run: run.id, default=None)


async def triage(state: InvestigationState) -> None:
    found, asked = state.inventory, state.asked
    names = list(asked.alert.first.labels.values()) if asked.alert else []
    subjects = [*found.mentioned(asked.question or ""), *filter(None, map(found.node, names))]
    state.subjects = list(dict.fromkeys(subjects))
    state.is_lookup = not (asked.run_id or asked.alert) and await _is_lookup(state)
    if not (state.is_lookup or state.run) and (workflow := workflow_in(state)):
        state.run = await state.sources.reader.read(
            lambda stored: newest_bad_run(stored, workflow, state.window.start)
        )
    if state.run:
        verdict = state.run.verdict
        nodes = [
            found.node(gap) or found.node(verdict.workflow or "")
            for gap in uncovered_branches(verdict)
        ]
        state.subjects = list(dict.fromkeys(filter(None, nodes)))
    if not (asked.since(state.now) or asked.end) and (when := unread_time(asked.question or "")):
        looked_at = f"the {state.window.range} before {time_of_day(state.window.end)}"
        state.add_open_question(
            f'"{when}" was not understood, so this is about {looked_at}: give --start.'
        )
    what = "a plain question" if state.is_lookup else "an incident"
    state.report_progress(
        f"Triage: {what}" + (f" about {', '.join(state.subjects)}" if state.subjects else "")
    )


async def _is_lookup(state: InvestigationState) -> bool:
    text = state.inventory.without_names(unquoted(state.asked.text))
    if _WANTS_A_CAUSE.search(text) and not re.search(rf"^what .*\b({DOCUMENTS})\b", text):
        return False
    if _WANTS_DATA.search(text) and any(KeywordRouter(state).tools()):
        return not re.search("^what i?s failing", text)
    return await state.llm.pick(_TRIAGE, state.asked.text, ("cause", "figure")) == "figure"
