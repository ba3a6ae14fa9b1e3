"""What a draft proposes, and that the real engine agrees with what it says of past runs."""

import random
from pathlib import Path

import pytest

from otelquorum.frameworks.table import builtin_table
from otelquorum.offline.draft import Drafter
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.offline.trace_files import read_traces
from otelquorum.otlp.decode_protobuf import decode
from otelquorum.settings import Settings
from tests.support import spans
from tests.support.agents import COMPLETE, SKIPPED, agent, endings, tool, verdicts
from tests.support.captures import FOLDER
from tests.support.discovery import entries_in, runs
from tests.support.traces import span

STACKS = FOLDER.parent / "policy/stacks"
OWN_STEPS = {"tests", "security_review", "docs", "changelog", "plan", "join", "decide", "announce"}
WHOLE = ["tests", "security", "docs"]


def drafts_of(sent):
    (drafter := Drafter(builtin_table())).ingest(decode(spans.to_protobuf(sent)))
    return drafter.drafts()


def drafted(sent):
    """The only draft. Its YAML must say the same as its entry."""
    [draft] = drafts_of(sent).values()
    assert entries_in(draft.yaml) == (draft.entry and [draft.entry])
    return draft


def branches(draft):
    return {
        each["id"]: {k: v for k, v in each.items() if k != "id"} for each in draft.entry["branches"]
    }


@pytest.mark.parametrize(
    "skipped",
    sorted([*FOLDER.glob("*/skipped*.gz"), *STACKS.glob("*/skipped*.gz")]),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_a_draft_from_a_stacks_good_run_passes_it_and_catches_its_skip(skipped: Path):
    good = skipped.with_name(skipped.name.replace("skipped", "ok"))
    read_traces(str(good), (drafter := Drafter(builtin_table())).ingest)
    [draft] = drafter.drafts().values()
    assert {name.removeprefix("agent-") for name in branches(draft)} <= OWN_STEPS
    with OfflineEvaluator(Settings.model_validate({"workflows": entries_in(draft.yaml)})) as judge:
        for path in (good, skipped):
            read_traces(str(path), judge.ingest)
        judge.finish()
        found = sorted((run.verdict.state, run.verdict.reason) for run in judge.runs())
    assert found == [COMPLETE, SKIPPED]


def test_a_rare_skip_is_a_finding_and_the_step_stays_required():
    skip = runs(["tests", "docs"], first=29)
    draft = drafted(runs(*[WHOLE] * 29) + skip)
    assert branches(draft) == {
        "tests": {"before": "security"},
        "security": {"before": "docs"},
        "docs": {},
    }
    assert (draft.entry["mode"], draft.note) == ("shadow", None)
    assert "# in 29 of 30 runs" in draft.yaml
    assert f"trace {skip[0].trace_id.hex()}: false_complete (security missing)" in draft.yaml


def test_a_router_gets_a_group_and_a_guard_gets_a_condition():
    routes = [["faq"], ["escalate"], ["fraud", "refund"], ["fraud", "escalate"]] * 4
    draft = drafted(runs(*(["triage", *route] for route in routes)))
    assert branches(draft)["fraud"] == {"required_if": "refund", "before": "refund"}
    assert branches(draft)["triage"] == {"before": ["fraud", "escalate"]}
    assert draft.entry["groups"] == [{"of": ["escalate", "faq", "refund"], "at_least": 1}]
    assert endings(runs(["triage", "refund"]), draft.entry) == [SKIPPED]


def test_a_rare_route_is_no_skip():
    draft = drafted(runs(*[["triage", "faq"]] * 47, *[["triage", "escalate"]] * 3))
    assert (draft.entry["groups"][0]["of"], draft.findings) == (["escalate", "faq"], [])


@pytest.mark.parametrize(("tools", "most_calls"), [(4, 3), (8, 4), (12, 10), (5, 12), (30, 6)])
def test_a_free_form_agent_gets_no_invented_step(tools, most_calls):
    chance, names = random.Random(tools), [f"tool{n}" for n in range(tools)]
    routes = [
        chance.choices(names, k=chance.randint(most_calls // 2, most_calls)) for _ in range(80)
    ]
    draft = drafted(runs(*routes))
    assert (draft.entry, draft.note.partition(":")[0]) == (None, "No fixed shape")


def test_a_fan_out_with_a_count_catches_an_item_that_never_ran():
    def run(number, declared, fetched):
        sent = [
            tool(f"review/fetch#{n}", more={"source.id": f"s{n}"}, trace=str(number))
            for n in range(fetched)
        ]
        return [*sent, agent(more={"sources.count": declared}, trace=str(number))]

    draft = drafted([each for n in range(30) for each in run(n, n + 2, n + 2 - (n == 7))])
    assert branches(draft) == {"fetch": {"each": "source.id", "count": "sources.count"}}
    assert len(draft.findings) == 1
    assert endings(run(0, 3, 3), draft.entry) + endings(run(0, 3, 2), draft.entry) == [
        COMPLETE,
        SKIPPED,
    ]


def test_a_stream_gets_streams():
    sent = [agent(end=1), tool("review/tests", 2, 3)]
    assert drafted(sent).entry["streams"] is True
    assert endings(sent, drafted(sent).entry) == [COMPLETE]


def test_generated_ids_become_patterns_and_secrets_are_no_names():
    sent = [
        each
        for n in range(3)
        for each in runs([f"shard-{n}00000000", "mail a@example.com"], name=f"job-{n}1111111")
    ]
    draft = drafted(sent)
    assert branches(draft) == {"shard-{id}": {"match": {"name": "shard-*"}}}
    assert endings(sent, draft.entry) == [COMPLETE] * 3


def test_plain_spans_with_odd_names_pass_their_own_draft():
    names = ["a: b", "no", "7", "true", "é # c", '"q"', "\x1b[2J\U000e0041", "1m", "${HOME}"]
    sent = [span("jobs", 0, 9)]
    sent += [
        spans.span(
            name=n,
            parent_span_id=sent[0].span_id,
            end=sent[0].end_time_unix_nano,
            trace_id=sent[0].trace_id,
        )
        for n in names
    ]
    draft = drafted(sent)
    assert (sorted(branches(draft)), "\x1b" in draft.yaml) == (sorted(names), False)
    assert draft.note.startswith("Too little data")
    assert endings(sent, draft.entry) == [COMPLETE]


def test_plain_code_that_runs_several_agents_is_a_workflow_even_when_it_skips_one():
    sent = []
    for number, ran in enumerate([["writer", "critic"]] * 11 + [["writer"]]):
        sent += [span("job", 0, 9, trace=str(number))]
        sent += [agent(f"job/{name}", 1, 2, trace=str(number)) for name in ran]
    assert [each.gaps for each in drafts_of(sent)["job"].findings] == [[("critic", "missing")]]


def test_a_wrapper_owes_its_only_agents_steps_but_a_team_owes_only_its_agents():
    def run(number, agents, tools=("search", "save")):
        sent = [agent(f"review/{name}", 1, 9, trace=str(number)) for name in agents]
        sent += [tool(f"review/writer/{name}", 2, 3, trace=str(number)) for name in tools]
        return [*sent, agent(trace=str(number))]

    wrapper = drafted(run(0, ["writer"]))
    assert endings(run(0, ["writer"], ["search"]), wrapper.entry) == [SKIPPED]
    team = drafted([s for n in range(30) for s in run(n, ["writer", "critic"][: 1 + (n > 1)])])
    assert (sorted(branches(team)), len(team.findings)) == (["critic", "writer"], 2)


@pytest.mark.parametrize("seed", range(12))
def test_the_runs_that_a_draft_lists_are_those_that_the_engine_flags(seed):
    chance = random.Random(seed)
    usual = [chance.sample("abcdef", chance.randint(1, 4)) for _ in range(chance.randint(1, 3))]
    routes = [["start", *chance.choice(usual)] for _ in range(60)]
    for route in chance.sample(routes, 6):
        at = chance.randrange(len(route))
        failed = [*route[:at], f"{route[at]}!"]
        skipped, retried = route[:at] + route[at + 1 :], failed + route[at:]
        route[:] = chance.choice([skipped, retried, route[::-1], failed + route[at + 1 :]])
    draft = drafted(sent := runs(*routes))
    flagged = {
        (v.trace_ids[0], v.reason) for v in verdicts(sent, draft.entry) if v.state != "complete"
    }
    assert flagged == {(each.trace_id, each.reason) for each in draft.findings}
    assert len(flagged) <= 6
