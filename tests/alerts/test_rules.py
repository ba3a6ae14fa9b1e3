"""The shipped rules, held against promtool, the runbook and a real daemon's metrics."""

import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.alertmanager import RULES
from tests.support.helpers import ROOT, eventually, execute, manifest
from tests.support.programs import program
from tests.support.spans import claim, freeze

CASES = RULES.with_name("alerts.test.yaml")
GROUPS = yaml.safe_load(RULES.read_text())["groups"]
ALL = [rule for group in GROUPS for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in ALL if "alert" in rule}


@pytest.mark.parametrize(
    "arguments",
    [("check", "config", RULES.with_name("prometheus.yaml")), ("test", "rules", CASES)],
    ids=["config", "cases"],
)
def test_promtool_passes(arguments):
    result = execute(program("promtool", how="Debian: apt-get install prometheus"), *arguments)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    covered = {
        (case["alertname"], "exp_alerts" in case)
        for test in yaml.safe_load(CASES.read_text())["tests"]
        for case in test.get("alert_rule_test", [])
    }
    assert covered == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_each_alert_explains_itself_and_has_a_runbook_entry():
    entries = re.findall(r"^## (Otelquorum\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert entries == list(ALERTS)
    for name, rule in ALERTS.items():
        assert "severity" in rule["labels"]
        assert {"summary", "description"} <= rule["annotations"].keys()
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_a_rule_reads_only_what_is_recorded_before_it_in_its_group():
    """Groups run side by side, so a record from elsewhere may be a turn behind."""
    for group in GROUPS:
        recorded = set()
        for rule in group["rules"]:
            recorded.add(rule.get("record"))
            assert set(re.findall(r"otelquorum:[\w:]+", rule["expr"])) <= recorded


def test_the_rules_read_only_what_a_daemon_exports(start, tmp_path, sink):
    policy = {"workflows": [{"name": "nightly", "timeout": "1h", "branches": ["load"]}]}
    notify = [{"name": "chat", "url": sink.url.replace("http", "json")}]
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy | {"notify": notify}))
    daemon = start(config=tmp_path / "policy.yaml")
    daemon.export(freeze("r", manifest()), claim("r"))
    eventually(lambda: daemon.metric("last_alarm_timestamp_seconds"))
    eventually(lambda: daemon.metric("last_span_timestamp_seconds"))
    families = text_string_to_metric_families(daemon.request("GET", "/metrics").data.decode())
    samples = [sample for family in families for sample in family.samples]

    expressions = "\n".join(rule["expr"] for rule in ALL)
    selectors = re.findall(r'(otelquorum_\w+)(?:\{(\w+)[=!~]+"(.*?)"\})?', expressions)
    assert selectors
    for name, label, values in selectors:
        if name == "otelquorum_incident_start_timestamp_seconds":  # only an open incident has one
            assert f"# TYPE {name} gauge" in daemon.request("GET", "/metrics").data.decode()
            continue
        exported = {sample.labels.get(label) for sample in samples if sample.name == name}
        assert exported, name
        if label and label != "alarm":  # an alarm has no series until it happens
            assert set(values.split("|")) <= exported, name
