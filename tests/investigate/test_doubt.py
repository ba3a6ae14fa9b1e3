"""What must not be stated with confidence."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from otelquorum.common.times import MINUTE, format_time
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.investigate.evidence import Fact, Period, Signal
from otelquorum.investigate.llm.client import Adviser
from otelquorum.investigate.question.model import Question
from otelquorum.investigate.report.answer import answer
from otelquorum.investigate.sources.backends import Backends, servers
from otelquorum.investigate.steps.compare import rebut
from otelquorum.investigate.steps.score import weigh
from otelquorum.settings.investigate import InvestigateSettings
from tests.investigate import standins
from tests.investigate.stage import ask
from tests.investigate.test_rules import weighed
from tests.support.helpers import manifest


def answered(case):
    case.asked, case.adviser = Question(question="why is foo slow?"), Adviser()
    case.sources, case.window = SimpleNamespace(backends=Backends({})), Period(MINUTE, MINUTE)
    asyncio.run(answer(case, report := SimpleNamespace(cause=None)))
    return report


@pytest.mark.parametrize(("source", "sign"), [("logs", "silent"), ("metrics", "stopped")])
def test_a_service_that_serves_is_not_blamed_for_lost_logs_or_scrapes(source, sign):
    case = weighed("ab", {"a": "active"})
    case.facts.append(Fact(source, "", signals=[Signal("b", sign, 0.45)]))
    weigh(case)
    assert answered(case).answer.startswith("Likely cause: b")
    case.facts.append(Fact("graph", "", signals=[Signal("b", "active", 0.45)]))
    weigh(case)
    assert answered(case).cause is None


def test_a_slow_service_is_not_called_down_nor_tied_to_an_unknown_name():
    report = answered(weighed("ab", {"b": "stopped"}, [Hypothesis("b", "slow", 1, 0, [], [])]))
    assert report.answer.startswith("Likely cause: b has been slow")
    assert "No known node was named, so this is about the whole system." in report.open


def test_a_cause_accounts_only_for_its_own_symptoms():
    signs = dict.fromkeys("bcd", "silent") | dict.fromkeys("xy", "failing")
    case = weighed("xyabcd", signs | {"a": "active"})
    rebut(case)
    assert answered(case).answer.endswith("That accounts for the trouble at c, d.")


@pytest.mark.parametrize(
    ("reply", "is_partial"),
    [
        (b'{"warnings": ["a store is away"]}', True),
        (b'{"warnings": ["PromQL info: metric might not be a counter"]}', False),
        (b'{"status": "PARTIAL"}', True),
        (b'{"metrics": {"totalJobs": 3}}', True),
        (b'{"metrics": {"totalJobs": 3, "completedJobs": 3}}', False),
        (b'{"metrics": {"totalJobs": 3}, "traces": [{}]}', False),
    ],
)
def test_a_partial_reply_is_known_as_one(reply, is_partial):
    with standins.StandIn() as server:
        server.trouble = reply
        backends = Backends(servers(InvestigateSettings(tempo={"url": server.url})))
        asyncio.run(backends.get("tempo", "/"))
    assert bool(backends.partial) == is_partial


class OddLoki(standins.Loki):
    warnings, has_levels = (), True

    def answer(self, path, fields):
        if not self.has_levels and "query" in fields:
            fields["query"] = fields["query"].replace("| detected_level=~", '|= "-" |~ ')
        return super().answer(path, fields) | {"warnings": self.warnings}


def test_what_loki_leaves_out_is_unknown(start):
    now = time.time_ns()
    lines = [(now - n * MINUTE // 20, "a", "INFO") for n in range(200)]
    lines += [(at - 4 * MINUTE, "b", text) for at, _, text in lines]
    with OddLoki(lines) as loki:
        daemon, end = start(environment={"OTELQUORUM_LOKI_URL": loki.url}), format_time(now)
        assert ask(daemon, question="why?", end=end)["cause"] == "service:b"
        loki.warnings = ["an ingester is away"]
        report = ask(daemon, question="why?", end=end)
        assert report["cause"] is None
        assert report["open"][0].startswith("Loki answered only in part")

        loki.warnings, question = (), "How many errors were logged?"
        assert ask(daemon, question=question)["answer"].startswith("No service logged any errors")
        loki.has_levels = False
        report = ask(daemon, question=question)
        assert report["answer"] == "That could not be answered."
        assert "check loki.level_label" in report["open"][0]

        daemon.post("manifests", run_id="r", manifest=manifest("tests"))
        daemon.post("claims", run_id="r", status="success")
        assert ask(daemon, run_id="r")["answer"].endswith("so nothing was examined.")
