"""Each example agent, healthy and broken, against a real daemon."""

import sys

import pytest

from tests.support.helpers import ROOT, ending, eventually, execute

EXAMPLES = ROOT / "examples"


def play(daemon, name, *arguments):
    """Gives the last word that it prints."""
    script = EXAMPLES / f"{name}.py"
    result = execute(
        sys.executable, script, *arguments, OTELQUORUM_URL=daemon.url, LANGSMITH_TRACING="false"
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.rpartition(" ")[2].strip()


def runs_of(daemon):
    return daemon.request("GET", "/api/v1/runs").json()["runs"]


def test_a_fan_out_to_200_sources(start):
    daemon = start()
    healthy = daemon.settled(play(daemon, "research_fan_out"))
    assert (healthy["state"], healthy["branches"][0]["items"]["covered"]) == ("complete", 200)

    broken = daemon.settled(play(daemon, "research_fan_out", "--broken"))
    assert ending(broken) == ("false_complete", "missing_required")
    assert "lacking 'paper-197', 'paper-198' and 'paper-199'" in broken["explanation"]
    assert "paper-199" in daemon.cli("runs", "show", broken["run_id"]).stdout
    assert daemon.metric("uncovered_branches_total", branch="fetch") == 1
    assert "paper" not in daemon.request("GET", "/metrics").data.decode()


def test_a_support_bot_with_three_routes(start):
    daemon = start(config=EXAMPLES / "support_bot.yaml")
    for question in ("When do you open?", "I am angry", "I want a refund"):
        play(daemon, "support_bot", question)
    for question in ("When do you open?", "I want a refund"):
        play(daemon, "support_bot", question, "--broken")

    eventually(lambda: daemon.metric("verdicts_total") == 5)
    reasons = [run["reason"] for run in reversed(runs_of(daemon))]
    assert reasons == [*["quorum_met"] * 3, "optional_quorum_not_met", "out_of_order"]
    assert daemon.metric("false_complete_total", team="support") == 2


@pytest.mark.parametrize(
    ("answer", "expected", "alerts"),
    [
        (["approve"], ("complete", "quorum_met"), 0),
        (["decline"], ("incomplete", "declined"), 0),
        (["approve", "--broken"], ("false_complete", "missing_required"), 1),
    ],
)
def test_a_chat_with_an_overnight_approval(start, tmp_path, answer, expected, alerts):
    daemon = start()
    run_id = play(daemon, "overnight_approval", "ask", tmp_path / "chat")
    assert ending(daemon.run(run_id, wait="500ms")) == ("waiting", "paused")
    play(daemon, "overnight_approval", answer[0], tmp_path / "chat", *answer[1:])
    assert ending(daemon.settled(run_id)) == expected
    assert (
        daemon.metric("unsupported_claims_total") == daemon.metric("unacknowledged_runs") == alerts
    )


def test_a_nightly_job(start, tmp_path):
    policy = (EXAMPLES / "nightly_job.yaml").read_text()
    (tmp_path / "policy").write_text(policy)
    daemon = start(config=tmp_path / "policy")
    play(daemon, "nightly_job")
    eventually(lambda: daemon.metric("verdicts_total", state="complete"))

    play(daemon, "nightly_job", "--broken")
    (tmp_path / "policy").write_text(
        policy.replace("24h", "2s").replace("30m", "0s")
    )  # a short night
    eventually(lambda: daemon.metric("missed_runs_total", reason="never_started"))
    assert {ending(run) for run in runs_of(daemon)} == {
        ("complete", "quorum_met"),
        ("incomplete", "never_started"),
    }
