"""Step 2: decides what a request asks for, and refuses one that it cannot fully read."""

import re

from otelquorum.common.lookups import ToolName
from otelquorum.graph.rca.for_run import uncovered_branches
from otelquorum.investigate.llm.tool_selection import select_tool
from otelquorum.investigate.llm.translation import is_english
from otelquorum.investigate.question import refusals
from otelquorum.investigate.question.parse import ago, lookback, tokens, words
from otelquorum.investigate.question.refusals import CannotAnswer, not_understood
from otelquorum.investigate.question.router import take_cause, take_lookups
from otelquorum.investigate.question.scan import Mention, ScannedQuestion, scan
from otelquorum.investigate.question.vocabulary import first_term
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.steps.plan import Query
from otelquorum.investigate.steps.window import newest_bad_run
from otelquorum.investigate.tools.lookups import one_node, require_source, tools_for

_MAX_LOOKUPS = 8
_MISSPELT = 0.8  # an unknown word this similar to a node's name was meant as a name
_TRIAGE = (
    "Say what the question wants: `cause` if it asks why something is wrong, `data` if it asks for "
    "a number, a list or a document, or `neither`."
)
_TIME_OFFER = (
    'I can read a time such as "the last 2 hours" or "2 hours ago". For any other, set the start '
    "and the end."
)


async def triage(state: InvestigationState) -> list[Query]:
    """Returns the queries of a request for data. For any other request, it sets the nodes and the
    run to investigate, and returns none. Raises CannotAnswer."""
    asked, queries = state.asked, []
    if asked.lookup:
        queries = [Query(tool, state.window) for tool in tools_for(asked.lookup, state)]
    elif asked.question and not (asked.run_id or asked.alert):
        queries = await _read_question(state, asked.question)
    else:
        state.subjects = _given_subjects(state)
    state.is_lookup = bool(queries)
    if state.run and not queries:
        found, verdict = state.inventory, state.run.verdict
        nodes = [
            found.node(gap) or found.node(verdict.workflow or "")
            for gap in uncovered_branches(verdict)
        ]
        state.subjects = list(dict.fromkeys(filter(None, nodes)))
    what = "a request for data" if queries else "an incident"
    state.report_progress(
        f"Triage: {what}" + (f" about {', '.join(state.subjects)}" if state.subjects else "")
    )
    return queries


def _given_subjects(state: InvestigationState) -> list[str]:
    """Returns the nodes of a request that gives a node, a run or an alert."""
    asked, found = state.asked, state.inventory
    labels = asked.alert.newest.labels if asked.alert else {}
    subjects = [one_node(asked.node, found)] if asked.node else []
    subjects += [
        *found.mentioned(asked.question or ""),
        *filter(None, map(found.node, labels.values())),
    ]
    if not (subjects or state.run) and (
        name := labels.get("service") or labels.get("service_name")
    ):
        raise refusals.no_such("service or node", name, found.nodes)
    return list(dict.fromkeys(subjects))


async def _read_question(state: InvestigationState, text: str) -> list[Query]:
    asked, found = state.asked, state.inventory
    if state.run:  # the question gave its id
        text = re.sub(rf"""(?i:\brun) ["'`]?{re.escape(state.run.run_id)}["'`]?""", " ", text)
    scanned = scan(text, found)
    if asked.node and not scanned.mentions:
        scanned.mentions.append(Mention(asked.node, [one_node(asked.node, found)]))
    state.subjects = list(dict.fromkeys(node for each in scanned.mentions for node in each.nodes))
    _check_time(state, scanned, text)
    if missing := next((each for each in scanned.mentions if not each.nodes), None):
        where = f" connected to {state.subjects[0]}" if state.subjects else ""
        raise CannotAnswer(
            f"I know of no {missing.said}{where}", refusals.offer(None, state.subjects, found)
        )

    says_why_and_what = scanned.has("why") and scanned.has(
        "symptom", "failing", "slow", "errors", "not"
    )
    says_slow = scanned.has("slow") or scanned.terms.get("latency") == "latency"
    state.is_about_slowness = says_slow and not scanned.has("failing", "errors")
    if take_cause(scanned) or (state.run and not (scanned.terms or scanned.mentions)):
        is_about_runs = scanned.take("runs")
        if state.run or not scanned.unread:
            await _find_run(state, scanned, is_about_runs)
        # Extra detail does not change which fault is meant, unless it is a name or a supposition.
        is_clear = state.run or (says_why_and_what and state.subjects and not is_about_runs)
        if scanned.unread and (
            not is_clear
            or scanned.times
            or scanned.has("hypothetical", "unanswerable")
            or _names(state, scanned)
        ):
            raise _refusal(state, scanned, None)
        if scanned.unread:
            state.unread = scanned.unread
            state.add_preface(f"{not_understood(state.unread)}, so this answer ignores that.")
        return []

    tool, lookups = take_lookups(scanned, text, found)
    if scanned.unread or not lookups or state.run:
        return await _ask_model(state, scanned, tool)
    if tool not in ("runs", "runbook", "panel") and (
        vague := [m for m in scanned.mentions if m.nodes[1:]]
    ):
        raise refusals.ambiguous(vague[0].said, vague[0].nodes)
    if len(lookups) > _MAX_LOOKUPS:
        raise CannotAnswer(f"it asks for more than {_MAX_LOOKUPS} things at once")
    return [Query(each, state.window) for lookup in lookups for each in tools_for(lookup, state)]


def _check_time(state: InvestigationState, scanned: ScannedQuestion, text: str) -> None:
    if state.asked.start:
        if scanned.times or lookback(text) or ago(text):
            state.add_open_question("The start that was set replaces the time in the question.")
        scanned.times = []
    elif scanned.times and not scanned.unknown:
        state.unread = scanned.times
        raise CannotAnswer(not_understood(scanned.times), _TIME_OFFER)
    elif ago(text):
        start, end = map(state.format_time, (state.window.start, state.window.end))
        state.add_preface(f"This is about {start} to {end}.")
    elif "today" in words(text):
        state.add_open_question('"Today" was read as the last 24 hours.')


async def _find_run(
    state: InvestigationState, scanned: ScannedQuestion, is_about_runs: bool
) -> None:
    """Finds the newest bad run, for a question about a workflow or about runs."""
    if state.run or not (scanned.workflows or is_about_runs):
        return
    workflow, window = next(iter(scanned.workflows), None), state.window
    state.run = await state.sources.reader.read(
        lambda stored: newest_bad_run(stored, workflow, window.start, window.end)
    )
    if not state.run and (is_about_runs or not state.subjects):
        whose = f" of {workflow}" if workflow else ""
        raise CannotAnswer(
            f"I found no bad run{whose} in {window.range}",
            "Choose a longer time, or give a run's id.",
        )
    if state.run and not workflow:
        state.add_preface("This is about the newest bad run.")


async def _ask_model(
    state: InvestigationState, scanned: ScannedQuestion, tool: ToolName | None
) -> list[Query]:
    """Lets the model propose a reading of a question that the vocabulary does not cover."""
    text = state.asked.text
    if not (scanned.times or _names(state, scanned)):
        wanted = await state.llm.pick(_TRIAGE, text, ("cause", "data", "neither"))
        if wanted == "cause" and state.subjects and not is_english(text):
            state.unread = scanned.unread
            return []
        if wanted == "data" and (chosen := await select_tool(state, text)):
            state.unread = scanned.unread
            state.add_preface(
                f"{not_understood(state.unread or [text])}. The model chose this query, which may "
                "answer another question."
            )
            return [Query(each, state.window, by_model=True) for each in chosen]
    raise _refusal(state, scanned, tool)


def _names(state: InvestigationState, scanned: ScannedQuestion) -> list[str]:
    """Returns the unknown words that look like a node's name."""
    said = f" {' '.join(tokens(state.asked.text))} "
    return [
        word
        for word in scanned.unknown[:_MAX_LOOKUPS]
        if re.search("[a-z][-_:./]", word)
        or f" {word} service " in said
        or _is_the_subject(word, said)
        or refusals.similar(word, state.inventory.nodes, _MISSPELT)
    ]


def _is_the_subject(word: str, said: str) -> bool:
    """Whether the trouble is said to be the word's own, as in "why is redis down for cart?"."""
    found = re.search(rf" (?:is|are|was|were|does|did|has)(?: the)? {re.escape(word)} (.+) ", said)
    term = first_term(found[1]) if found else None
    return term is not None and term[0] in ("symptom", "failing", "slow", "not")


def _refusal(
    state: InvestigationState, scanned: ScannedQuestion, tool: ToolName | None
) -> CannotAnswer:
    found, state.unread = state.inventory, scanned.unread
    offer = refusals.offer(tool, state.subjects, found)
    if tool and (tool in ("runbook", "panel") or not state.unread):
        require_source(tool, state)
    if tool in ("runbook", "panel"):
        titles = found.sections if tool == "runbook" else found.panels
        return CannotAnswer(f"no {tool} fits it", refusals.nearest_known(state.asked.text, titles))
    if not state.unread:
        return CannotAnswer("I could not tell what it asks for", offer)
    # With no known node in the question, a lone unknown word is most likely meant as one.
    is_lone = (
        len(scanned.unknown) == 1 and not state.subjects and not scanned.unknown[0][0].isdigit()
    )
    if names := _names(state, scanned) or scanned.unknown * is_lone:
        known = found.workflows if tool == "runs" else found.nodes
        what = "workflow" if tool == "runs" else "service or node"
        hint = f'There is no such {what} as "{names[0]}". {refusals.nearest_known(names[0], known)}'
        return CannotAnswer(not_understood(state.unread), hint, offer)
    return CannotAnswer(not_understood(state.unread), offer)
