import re

import pytest

from otelquorum.refusals import CannotStart
from otelquorum.settings import load_settings
from tests.support import spans
from tests.support.helpers import eventually

POLICY = "workflows:\n  - name: review\n    timeout: 15m\n    branches: [tests]\n"


def test_the_daemon_follows_its_file_and_shows_what_never_matches(start, tmp_path):
    file = tmp_path / "quorum.yaml"
    file.write_text(POLICY.replace("tests", "tests, securty"))
    daemon = start(config=file)
    assert daemon.metric("false_complete_total", workflow="review") == 0

    def send_run(trace_id):
        parent = spans.span(name="review", trace_id=trace_id)
        work = {
            "trace_id": trace_id,
            "parent_span_id": parent.span_id,
            "end": parent.end_time_unix_nano,
        }
        daemon.export(parent, spans.span(name="tests", **work), spans.span(name="security", **work))
        return daemon.settled(f"{trace_id.hex()}-{parent.span_id.hex()}")["state"]

    def policy():
        return daemon.request("GET", "/api/v1/policy").json()

    assert send_run(b"1" * 16) == "false_complete"
    eventually(lambda: daemon.metric("policy_unmatched") == 1)
    assert [e["branch"] for e in policy()["entries"] if not e["last_matched_at"]] == ["securty"]

    file.write_text(POLICY.replace("timeout", "timeuot"))
    assert "nearest valid key is 'timeout'" in eventually(lambda: policy()["error"])
    assert (daemon.metric("policy_ok"), send_run(b"2" * 16)) == (0, "false_complete")

    (tmp_path / "new").write_text(POLICY.replace("tests", "tests, security"))
    (tmp_path / "new").replace(file)
    eventually(lambda: daemon.metric("policy_ok"))
    assert send_run(b"3" * 16) == "complete"
    assert daemon.metric("runs", state="false_complete") == 2


def test_the_daemon_follows_its_framework_rows(start, tmp_path):
    file = tmp_path / "quorum.yaml"
    file.write_text(POLICY)
    daemon = start(config=file)

    def send_run(trace_id):
        parent = spans.span(name="review", trace_id=trace_id)
        work = {"parent_span_id": parent.span_id, "end": parent.end_time_unix_nano}
        daemon.export(parent, spans.span({"acme.action": "tests"}, trace_id=trace_id, **work))
        return daemon.settled(f"{trace_id.hex()}-{parent.span_id.hex()}")["state"]

    assert send_run(b"1" * 16) == "false_complete"
    kinds = "{kind: tool, attributes: {acme.action: .*}, name: acme.action}"
    file.write_text(f"{POLICY}frameworks:\n  - {{name: acme, kinds: [{kinds}]}}\n")
    eventually(lambda: "reloaded the framework table" in daemon.log)
    assert send_run(b"2" * 16) == "complete"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POLICY.replace("[tests]", "[]"), "workflows[0]: branches is empty"),
        (POLICY.replace("tests", "a, a"), "'a' is repeated"),
        (POLICY.replace("tests", "review"), "'review' matches the same spans as its parent"),
        (
            POLICY.replace("tests", "{id: a, mach: b}"),
            "workflows[0].branches[0]: unknown key 'mach'; the nearest valid key is 'match'",
        ),
        (POLICY.replace("tests", "{id: a, match: {}}"), "match[0]: give a name"),
        (POLICY.replace("    timeout: 15m\n", ""), "workflows[0].timeout: Field required"),
        (POLICY + POLICY.removeprefix("workflows:\n"), "the name 'review' is repeated"),
        (POLICY + "  - {name: b, parent: review, timeout: 1, branches: [a]}", "the same parent"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_policy_is_refused_with_its_key(tmp_path, text, message):
    (tmp_path / "quorum.yaml").write_text(text)
    with pytest.raises(CannotStart, match=re.escape(message)):
        load_settings(tmp_path / "quorum.yaml", {}, {})
