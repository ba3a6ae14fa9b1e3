"""The stop rule, the weighing and the rebuttal, on made-up facts."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.common.times import HOUR, MINUTE
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.investigate.evidence import Fact, Signal
from otelquorum.investigate.question.parse import looks_back, phrases, thresholds
from otelquorum.investigate.state import Case, Lead
from otelquorum.investigate.steps.compare import rebut, silent_chain
from otelquorum.investigate.steps.score import weigh
from otelquorum.investigate.steps.stop import decide, team_trigger


def lead(confidence, *sources, is_fed=False):
    return Lead("a", confidence=confidence, is_fed=is_fed, support=[Fact(s, "") for s in sources])


def weighed(chain, signs, ranked=()):
    case = Case(None, None, None, 0, None, ranked=list(ranked))
    case.inventory.add_edges(pairwise(chain))
    case.facts = [Fact("graph", "", about=each.node) for each in ranked]
    case.facts += [Fact("logs", "", signals=[Signal(*each, 0.45)]) for each in signs.items()]
    by_node = {each.node: each for each in ranked}
    case.leads = [Lead(node, by_node.get(node)) for node in dict.fromkeys(chain)]
    weigh(case)
    return case


@pytest.mark.parametrize(
    ("best", "closes_early"),
    [
        (None, False),
        (lead(0.9, "logs", "logs"), False),
        (lead(0.7, "logs", is_fed=True), True),
        (lead(0.69, "logs", is_fed=True), False),
        (lead(0.7, "logs", "graph"), True),
        (lead(0.69, "logs", "graph"), False),
    ],
)
def test_the_stop_rule(best, closes_early):
    assert [decide(best, round).closes for round in (1, 2, 3)] == [closes_early] * 2 + [True]


def test_the_stop_rule_says_why():
    leads = [None, lead(0.9, "logs"), lead(0.5, "logs", "graph"), lead(0.8, "logs", "graph")]
    assert [decide(best, 1).why for best in leads] == [
        "nothing points at a cause",
        "the evidence has one source",
        "confidence is only 0.50",
        "confidence 0.80",
    ]


def test_the_best_lead_is_the_graphs_first_unless_a_fact_is_against_it():
    def best(*leads):
        found = Case(None, None, None, 0, None, leads=list(leads)).best
        return found and found.node

    def supported(node, confidence, *more, **fields):
        return Lead(node, *more, status="supported", confidence=confidence, **fields)

    ranked = Hypothesis("graph", "silent", 1, 0, [], [])
    likely, unlikely = supported("likely", 0.9), supported("unlikely", 0.2)
    assert best(Lead("unexamined", ranked)) is None
    assert best(unlikely, likely) == "likely"
    assert best(likely, supported("graph", 0.5, ranked)) == "graph"
    assert best(supported("graph", 0.5, ranked, against=[Fact("logs", "")]), likely) == "likely"
    assert best(supported("certain", 1), supported("graph", 0.5, ranked)) == "certain"


def test_the_team_comes_only_on_a_trigger():
    strong = [lead(0.71), lead(0.8)]
    assert team_trigger(strong, [], 1).endswith("above 0.7: a, a")
    assert not team_trigger(strong, [], 2)
    assert not team_trigger([lead(0.7), lead(0.9)], [], 1)
    assert team_trigger([], ["a", "b"], 2).endswith("does not settle: a, b")


def test_silence_is_blamed_upstream_and_errors_downstream():
    case = weighed("abqc", {"a": "active", "b": "silent", "c": "silent"})
    assert silent_chain(case) == ["b", "c"]
    rebut(case)
    assert [each.status for each in case.leads] == [
        "unsupported",
        "supported",
        "unexamined",
        "symptom",
    ]
    assert (case.best.node, case.best.is_fed) == ("b", True)

    case = weighed("abc", {"a": "failing", "b": "failing", "c": "active"})
    rebut(case)
    assert [each.explained_by for each in case.leads] == ["b", None, None]


def test_logs_that_go_on_count_against_the_graph():
    silent = [Hypothesis("b", "silent", 1, 0, [], [], {})]
    assert weighed("ab", {"a": "active"}, silent).best.confidence == 0.8
    best = weighed("ab", {"b": "active"}, silent).best
    assert (best.confidence, len(best.against)) == (0.36, 1)


@given(
    st.text("abcd", min_size=2, max_size=8),
    st.dictionaries(st.sampled_from("abcd"), st.sampled_from(["active", "silent", "failing"])),
)
def test_a_rebuttal_leaves_a_cause_standing_and_the_unexamined_alone(chain, signs):
    case = weighed(chain, signs)
    had_cause = case.best is not None
    rebut(case)
    assert (case.best is not None) == had_cause
    assert all(each.status == "unexamined" for each in case.leads if each.node not in signs)


def test_what_is_read_from_a_question():
    text = "What's in the store's logs of the last 2 hours on 'no route', job-17, over 1.5s?"
    assert (looks_back(text), thresholds(text)) == (2 * HOUR, ["1500ms"])
    assert phrases(text) == ["no route", "job-17"]
    assert (looks_back("the past minute"), looks_back("the last store")) == (MINUTE, None)


@given(
    st.lists(
        st.sampled_from(["last ", "9999", "1.", " ", "days", "s", "\u017f", "٣", "h", '"'])
    ).map("".join)
)
def test_any_question_can_be_read(text):
    assert (looks_back(text) or 0) >= 0
    assert all(each.removesuffix("ms").isdigit() for each in thresholds(text))
