"""How findings fold into hypotheses, and the order of those, on made-up findings."""

from types import SimpleNamespace

import numpy as np
import pytest

from otelquorum.graph.rca import attribution as rules
from otelquorum.graph.rca import hypotheses
from otelquorum.graph.rca.attribution import Finding
from otelquorum.graph.rca.hypotheses import Hypothesis, relevant_to

WINDOW = SimpleNamespace(bounds=np.arange(100, 200, 10))


def found(size=3, onset=0, because=None, affects="", evidence=()):
    because = because and tuple(because.split())
    return Finding(onset, size, list(evidence), because, set(affects))


@pytest.fixture
def rank(monkeypatch):
    def ranked(findings):
        keyed = {tuple(key.split()): finding for key, finding in findings.items()}
        monkeypatch.setattr(hypotheses, "Findings", lambda anomalies: anomalies.findings)
        return hypotheses.rank(SimpleNamespace(window=WINDOW, all_silent=None, findings=keyed))

    return ranked


def nodes(ranked):
    return "".join(each.node for each in ranked)


def test_a_hypothesis_is_no_incident_and_has_no_end(rank):
    [only] = rank({"a slow": found()})
    assert (only.incident_id, only.ended_at) == (None, None)


def test_the_order_is_by_score_then_onset_then_name(rank):
    ranked = rank(
        {
            "d slow": found(3, onset=1),
            "a slow": found(3, onset=2),
            "c slow": found(3, onset=1),
            "e slow": found(6, onset=5),
        }
    )
    assert [(each.node, each.score, each.onset) for each in ranked] == [
        ("e", 0.75, 150),
        ("c", 0.5, 110),
        ("d", 0.5, 110),
        ("a", 0.5, 120),
    ]


def test_each_doubling_of_the_nodes_that_feel_it_adds_a_quarter_to_the_size(rank):
    [cause] = rank({"a slow": found(2.5, affects="ab"), "c slow": found(9, 0, "a slow", "d")})
    assert (cause.score, cause.explains) == (0.5, ["b", "c", "d"])
    assert rank({"a slow": found(1)})[0].score == 0.206


def test_a_node_with_several_troubles_is_named_by_the_first_and_sized_by_the_worst(rank):
    [cause] = rank(
        {
            "a dropping": found(6, onset=1, evidence=["drops"]),
            "a silent": found(1, onset=2, evidence=["is silent"]),
            "a failing": found(9, onset=0, because="a silent", evidence=["fails"]),
        }
    )
    assert cause == Hypothesis("a", "silent", 0.75, 110, [], ["is silent", "drops", "fails"], {})


def test_evidence_is_the_nodes_own_and_then_the_worst_symptoms(rank):
    sizes = {"b": 1, "c": 5, **dict.fromkeys("defghijk", 2)}
    symptoms = {f"{n} slow": found(size, 0, "a slow", evidence=n) for n, size in sizes.items()}
    own = {"a slow": found(evidence="A"), "a lagging": found(0, 0, "a slow", evidence="a")}
    assert "".join(rank(symptoms | own)[0].evidence) == "Aacdefgh"


def test_a_symptom_is_named_by_its_first_trouble_and_waiting_reads_as_slow(rank):
    kinds = ["b lagging", "b failing", "b slow", "c waiting"]
    [cause] = rank({"a slow": found()} | {key: found(because="a slow") for key in kinds})
    assert cause.symptoms == {"b": "failing", "c": "slow"}


def test_waiting_is_never_a_cause(rank):
    assert rank({"a waiting": found(), "b failing": found(because="a waiting")}) == []


@pytest.mark.parametrize(
    ("b", "c", "first"),
    [
        (("slow", 1, 2), ("slow", 1, 1), "c"),
        (("slow", 1, 1), ("slow", 9, 2), "b"),
        (("slow", 1, 1), ("slow", 2, 1), "c"),
        (("slow", 1, 1), ("failing", 1, 1), "b"),
        (("waiting", 9, 0), ("slow", 1, 5), "c"),
    ],
)
@pytest.mark.parametrize("entry", "bc")
def test_in_a_cycle_the_earliest_is_the_cause_and_then_the_largest(rank, entry, b, c, first):
    keys = {"b": f"b {b[0]}", "c": f"c {c[0]}"}
    [cause] = rank(
        {
            "a slow": found(20, 0, keys[entry]),
            keys["b"]: found(*b[1:], keys["c"]),
            keys["c"]: found(*c[1:], keys["b"]),
        }
    )
    assert (cause.node, cause.explains) == (first, sorted(set("abc") - {first}))


def test_when_all_is_silent_the_one_hypothesis_is_the_telemetry():
    last = {"b": 0, "never": -1, "a": 3}
    silence = SimpleNamespace(onset=4)
    anomalies = SimpleNamespace(
        window=WINDOW, all_silent=silence, nodes=last, last_active=last.__getitem__
    )
    evidence = (
        "Everything fell silent at once: check the exporters and the Collector first, "
        "and then whatever starts the work."
    )
    assert hypotheses.rank(anomalies) == [
        Hypothesis("external:telemetry-path", "telemetry", 1, 140, ["a", "b"], [evidence], {})
    ]


def test_those_that_explain_a_node_come_before_those_along_its_edges():
    explains = {"f": "", "z": "", "g": "", "e": "n", "u": "", "n": ""}
    ranked = [Hypothesis(node, "slow", 1, 0, list(rest), []) for node, rest in explains.items()]
    upstream = {"n": ["e", "x"], "e": ["f", "n"], "x": ["g"]}
    assert nodes(relevant_to(ranked, {"n"})) == "en"
    assert nodes(relevant_to(ranked, {"n"}, upstream, {"n": ["u"]})) == "enfgu"
    assert ranked[0].symptoms == {}


def test_any_errors_weigh_half_of_silence_and_total_failure_as_much():
    assert [rules._error_severity(SimpleNamespace(size=share)) for share in (0, 1)] == [4, 8]


def test_a_finding_has_the_earliest_onset_and_the_largest_size_of_its_changes():
    findings = rules.Findings.__new__(rules.Findings)
    for onset, size in [(5, 1), (3, 2), (4, 0)]:
        noted = findings._record("a", "slow", SimpleNamespace(onset=onset), size, f"at {onset}")
    assert findings == {("a", "slow"): noted}
    assert noted == Finding(3, 2, ["at 5", "at 3", "at 4"])
