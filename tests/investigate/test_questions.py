"""Plain questions (model-written) about a system that is not the lab."""

import asyncio

import pytest

from otelquorum.common.times import DAY, HOUR, MINUTE
from otelquorum.investigate.evidence import Period
from otelquorum.investigate.llm.client import LlmClient
from otelquorum.investigate.question.model import Question
from otelquorum.investigate.question.parse import lookback, thresholds, unread_time
from otelquorum.investigate.question.router import KeywordRouter
from otelquorum.investigate.sources.inventory import Section
from otelquorum.investigate.state import Candidate, InvestigationState
from otelquorum.investigate.steps.plan import runbook
from otelquorum.investigate.steps.triage import triage
from otelquorum.investigate.tools.documents import Runbook
from otelquorum.investigate.tools.internal import Runs, Traffic
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import Metric, Requests
from otelquorum.investigate.tools.traces import Traces

SERVICES = ["checkout-api", "PaymentService", "inventory_svc", "email.worker", "log-shipper"]
CHECKOUT, PAYMENT, INVENTORY, EMAIL, SHIPPER = SERVICES
MEMORY, CONNECTIONS = "process_resident_memory_bytes", "db_open_connections"
SECTIONS = ["checkout.md#Redis is down", "checkout.md#When it is down", "a.md#Payment is broken"]


def triaged(question):
    state = InvestigationState(
        Question(question=question), None, LlmClient(), DAY, Period(DAY, 5 * MINUTE)
    )
    found = state.inventory
    found.add_services(SERVICES)
    found.add_nodes(["database:redis"])
    found.in_graph, found.workflows = set(found.nodes), ["refund"]
    found.log_services = found.trace_services = found.clients = found.servers = SERVICES
    found.metric_services = [f"shop/{name}" for name in SERVICES]
    names = [MEMORY, CONNECTIONS, "cache_misses_total", "mysql_slow_queries", "http_requests_total"]
    found.metrics = dict.fromkeys(names, "gauge")
    found.sections = {key: Section(key.partition("#")[2], "") for key in SECTIONS}
    asyncio.run(triage(state))
    return state


ASKED = {
    "What's the p99 latency of checkout-api?": Requests("p99", server=CHECKOUT),
    "Show me the latest warnings from PaymentService": Logs("lines", PAYMENT, "warning"),
    "How many requests per second is the payment service getting?": Requests(server=PAYMENT),
    "What percent of calls from checkout-api to inventory_svc are failing?": Requests(
        "failed_share", CHECKOUT, INVENTORY
    ),
    'Did inventory svc log anything containing "deadlock"?': Logs(
        "lines", INVENTORY, contains="deadlock"
    ),
    "Who depends on redis?": Traffic("database:redis"),
    "Find traces in checkout-api that took longer than 2 seconds": Traces(
        node=f"service:{CHECKOUT}", longer_than="2000ms"
    ),
    "Which service has the most errors in its logs over the past 2 hours?": Logs(level="error"),
    "How much memory is email.worker using?": Metric(MEMORY, f"shop/{EMAIL}"),
    "How many refund runs are still open today?": Runs("refund"),
    "What is the p90 of log-shipper?": Requests("p90", server=SHIPPER),
    "How many connections does inventory have?": Metric(CONNECTIONS, f"shop/{INVENTORY}"),
    "What is the rate of cache.misses?": Metric("cache_misses_total"),
    "Show recent errors in checkout": Logs("lines", CHECKOUT, "error"),
    "Show the error rate of checkout": Requests("failed_share", server=CHECKOUT),
    "Search payment for 'card declined'": Logs("lines", PAYMENT, contains="card declined"),
    "How many errors did `email.worker` log?": Logs("count", EMAIL, "error"),
    "What does the runbook say if payment is broken?": Runbook(SECTIONS[2]),
}


@pytest.mark.parametrize("question", ASKED)
def test_a_plain_question_gets_its_tool(question):
    state = triaged(question)
    tool = next(KeywordRouter(state).tools())
    assert (state.is_lookup, tool, state.open_questions) == (True, ASKED[question], [])
    assert tool.is_valid(state)


@pytest.mark.parametrize(
    "question", ["Which services are down?", "What is slow?", "What's failing?", "Any problems?"]
)
def test_a_question_about_trouble_is_not_plain(question):
    assert not triaged(question).is_lookup


def test_a_nickname_that_two_nodes_share_names_neither():
    found = triaged("why?").inventory
    found.add_services(["payment-api", "log-service"])
    assert found.mentioned("the log of payment, or payment api") == ["service:payment-api"]


def test_a_runbook_about_another_node_is_not_offered():
    state = triaged("What does the runbook say when inventory is down?")
    assert list(KeywordRouter(state).tools()) == []
    [check] = runbook(state, Candidate(f"service:{CHECKOUT}", kind="silent"))
    assert check.tool == Runbook("checkout.md#When it is down")


def test_a_time_is_read_or_said_to_be_unread():
    read = {"today": DAY, "the past two hours": 2 * HOUR, "the last half hour": 30 * MINUTE}
    assert {text: lookback(text) for text in read} == read
    assert not any(map(unread_time, [*read, "the last hour", "the last errors"]))
    assert all(map(unread_time, ["at 14:05", "at 3pm", "2 hours ago", "the last few hours"]))
    assert thresholds("over 2s, 10 minutes ago") == ["2000ms"]
    assert triaged("Show the logs of yesterday").open_questions == [
        '"yesterday" was not understood, so this is about the 5m before 00:00:00 UTC: give --start.'
    ]
