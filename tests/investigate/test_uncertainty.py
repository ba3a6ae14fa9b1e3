"""Cases in which the investigator must not name a cause with confidence."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from otelquorum.common.times import MINUTE, format_time
from otelquorum.graph.rca.hypotheses import Hypothesis
from otelquorum.investigate.evidence import Period, QueryResult, Signal
from otelquorum.investigate.llm.client import LlmClient
from otelquorum.investigate.question.model import Question
from otelquorum.investigate.report.answer import answer
from otelquorum.investigate.sources.backends import Backends, servers
from otelquorum.investigate.sources.replies import TraceSearch
from otelquorum.investigate.steps.compare import fold_symptoms
from otelquorum.investigate.steps.execute import execute
from otelquorum.investigate.steps.plan import Query
from otelquorum.investigate.steps.score import score_candidates
from otelquorum.investigate.tools.logs import Logs
from otelquorum.settings.investigate import InvestigateSettings
from tests.investigate import fake_backends
from tests.investigate.recorded_lab import ask
from tests.investigate.test_rules import scored
from tests.support.helpers import manifest


def answered(state):
    state.asked, state.llm = Question(question="why is foo slow?"), LlmClient()
    state.sources, state.window = SimpleNamespace(backends=Backends({})), Period(MINUTE, MINUTE)
    asyncio.run(answer(state, report := SimpleNamespace(cause=None)))
    return report


@pytest.mark.parametrize(("source", "sign"), [("logs", "silent"), ("metrics", "stopped")])
def test_a_service_that_serves_is_not_blamed_for_lost_logs_or_scrapes(source, sign):
    state = scored("ab", {"a": "active"})
    state.results.append(QueryResult(source, "", signals=[Signal("b", sign, 0.45)]))
    score_candidates(state)
    assert answered(state).answer.startswith("Likely cause: b")
    state.results.append(QueryResult("graph", "", signals=[Signal("b", "active", 0.45)]))
    score_candidates(state)
    assert answered(state).cause is None


def test_a_slow_service_is_not_called_down_nor_tied_to_an_unknown_name():
    report = answered(scored("ab", {"b": "stopped"}, [Hypothesis("b", "slow", 1, 0, [], [])]))
    assert report.answer.startswith("Likely cause: b has been slow")
    assert "No node was named, so this is about the whole system." in report.open


def test_a_cause_accounts_only_for_its_own_symptoms():
    signs = dict.fromkeys("bcd", "silent") | dict.fromkeys("xy", "failing")
    state = scored("xyabcd", signs | {"a": "active"})
    fold_symptoms(state)
    assert answered(state).answer.endswith("That accounts for the trouble at c, d.")


@pytest.mark.parametrize(
    ("reply", "is_partial"),
    [
        (b'{"warnings": ["a store is away"]}', True),
        (b'{"warnings": ["PromQL info: metric might not be a counter"]}', False),
        (b'{"status": "PARTIAL"}', True),
        (b'{"metrics": {"totalJobs": 3}}', True),
        (b'{"metrics": {"totalJobs": 3, "completedJobs": 3}}', False),
        (b'{"metrics": {"totalJobs": 3}, "traces": [{"traceID": "1"}]}', False),
    ],
)
def test_a_partial_reply_is_known_as_one(reply, is_partial):
    with fake_backends.FakeServer() as server:
        server.trouble = reply
        backends = Backends(servers(InvestigateSettings(tempo={"url": server.url})))
        asyncio.run(backends.get("tempo", "/", TraceSearch))
    assert bool(backends.partial) == is_partial


def test_a_bug_in_a_tool_is_not_blamed_on_its_backend():
    class Buggy(Logs):
        async def run(self, *_):
            raise TypeError("ours")

    state = scored("ab", {})
    state.asked, state.inventory.log_services = Question(question="why?"), ["a"]
    state.sources = SimpleNamespace(backends=Backends({"loki": None}))
    with pytest.raises(TypeError, match="ours"):
        asyncio.run(execute(state, [Query(Buggy(), Period(MINUTE, MINUTE))]))


class OddLoki(fake_backends.Loki):
    warnings = ()

    def answer(self, path, fields):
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
        loki.lines = [*lines, (now, "pino", '{"level": 50}')]
        assert "lines of pino have no level" in ask(daemon, question=question)["answer"]
        question = "How many errors did pino log?"
        report = ask(daemon, question=question)
        assert report["answer"] == "That could not be answered."
        assert "check loki.level_label" in report["open"][0]

        daemon.post("manifests", run_id="r", manifest=manifest("tests"))
        daemon.post("claims", run_id="r", status="success")
        assert ask(daemon, run_id="r")["answer"].endswith("so nothing was examined.")
