"""The stop rule, the scoring and the folding of symptoms, on made-up query results."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.investigate.evidence import QueryResult, Signal
from otelquorum.investigate.state import Candidate, InvestigationState
from otelquorum.investigate.steps.compare import fold_symptoms, silent_chain
from otelquorum.investigate.steps.score import score_candidates
from otelquorum.investigate.steps.stop import decide, team_trigger


def candidate(confidence, *sources, has_inbound_work=False):
    return Candidate(
        "a",
        confidence=confidence,
        has_inbound_work=has_inbound_work,
        support=[QueryResult(s, "") for s in sources],
    )


def scored(chain, signs, ranked=()):
    state = InvestigationState(None, None, None, 0, None, hypotheses=list(ranked))
    state.inventory.add_edges(pairwise(chain))
    state.results = [QueryResult("graph", "", about=each.node) for each in ranked]
    state.results += [
        QueryResult("logs", "", signals=[Signal(*each, 0.45)]) for each in signs.items()
    ]
    by_node = {each.node: each for each in ranked}
    state.candidates = [Candidate(node, by_node.get(node)) for node in dict.fromkeys(chain)]
    score_candidates(state)
    return state


@pytest.mark.parametrize(
    ("best", "closes_early"),
    [
        (None, False),
        (candidate(0.9, "logs", "logs"), False),
        (candidate(0.7, "logs", has_inbound_work=True), True),
        (candidate(0.69, "logs", has_inbound_work=True), False),
        (candidate(0.7, "logs", "graph"), True),
        (candidate(0.69, "logs", "graph"), False),
    ],
)
def test_the_stop_rule(best, closes_early):
    assert [decide(best, round).should_stop for round in (1, 2, 3)] == [closes_early] * 2 + [True]


def test_the_stop_rule_says_why():
    candidates = [
        None,
        candidate(0.9, "logs"),
        candidate(0.5, "logs", "graph"),
        candidate(0.8, "logs", "graph"),
    ]
    assert [decide(best, 1).why for best in candidates] == [
        "nothing points at a cause",
        "the evidence has one source",
        "confidence is only 0.50",
        "confidence 0.80",
    ]


def test_the_best_candidate_is_the_graphs_first_unless_evidence_is_against_it():
    def best(*candidates):
        found = InvestigationState(None, None, None, 0, None, candidates=list(candidates)).best
        return found and found.node

    def supported(node, confidence, *more, **fields):
        return Candidate(node, *more, status="supported", confidence=confidence, **fields)

    ranked = Hypothesis("graph", "silent", 1, 0, [], [])
    likely, unlikely = supported("likely", 0.9), supported("unlikely", 0.2)
    assert best(Candidate("unexamined", ranked)) is None
    assert best(unlikely, likely) == "likely"
    assert best(likely, supported("graph", 0.5, ranked)) == "graph"
    assert (
        best(supported("graph", 0.5, ranked, against=[QueryResult("logs", "")]), likely) == "likely"
    )
    assert best(supported("certain", 1), supported("graph", 0.5, ranked)) == "certain"


def test_the_team_comes_only_on_a_trigger():
    strong = [candidate(0.71), candidate(0.8)]
    assert team_trigger(strong, [], 1).endswith("above 0.7: a, a")
    assert not team_trigger(strong, [], 2)
    assert not team_trigger([candidate(0.7), candidate(0.9)], [], 1)
    assert team_trigger([], ["a", "b"], 2).endswith("does not settle: a, b")


def test_silence_is_blamed_upstream_and_errors_downstream():
    state = scored("abqc", {"a": "active", "b": "silent", "c": "silent"})
    assert silent_chain(state) == ["b", "c"]
    fold_symptoms(state)
    assert [each.status for each in state.candidates] == [
        "unsupported",
        "supported",
        "unexamined",
        "symptom",
    ]
    assert (state.best.node, state.best.has_inbound_work) == ("b", True)

    state = scored("abc", {"a": "failing", "b": "failing", "c": "active"})
    fold_symptoms(state)
    assert [each.explained_by for each in state.candidates] == ["b", None, None]


def test_logs_that_go_on_count_against_the_graph():
    silent = [Hypothesis("b", "silent", 1, 0, [], [], {})]
    assert scored("ab", {"a": "active"}, silent).best.confidence == 0.8
    best = scored("ab", {"b": "active"}, silent).best
    assert (best.confidence, len(best.against)) == (0.36, 1)


@given(
    st.text("abcd", min_size=2, max_size=8),
    st.dictionaries(st.sampled_from("abcd"), st.sampled_from(["active", "silent", "failing"])),
)
def test_folding_symptoms_leaves_a_cause_and_the_unexamined_alone(chain, signs):
    state = scored(chain, signs)
    had_cause = state.best is not None
    fold_symptoms(state)
    assert (state.best is not None) == had_cause
    assert all(each.status == "unexamined" for each in state.candidates if each.node not in signs)
