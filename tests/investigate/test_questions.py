"""How questions (model-written) are read, about a system that is not the lab."""

import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.common.times import DAY, HOUR, MINUTE, SECOND, format_time
from otelquorum.investigate.evidence import Period
from otelquorum.investigate.llm.client import LlmClient
from otelquorum.investigate.question.model import Question
from otelquorum.investigate.question.parse import lookback, phrases, thresholds
from otelquorum.investigate.question.refusals import CannotAnswer
from otelquorum.investigate.question.vocabulary import FILLER
from otelquorum.investigate.sources.backends import Backends
from otelquorum.investigate.sources.inventory import Section
from otelquorum.investigate.state import Candidate, InvestigationState
from otelquorum.investigate.steps.plan import runbook
from otelquorum.investigate.steps.triage import triage
from otelquorum.investigate.steps.window import resolve_window
from otelquorum.investigate.tools.documents import Runbook
from otelquorum.investigate.tools.internal import Runs, Traffic
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import Metric, Requests
from otelquorum.investigate.tools.traces import Traces

SERVICES = ["checkout-api", "PaymentService", "inventory_svc", "email.worker", "log-shipper"]
CHECKOUT, PAYMENT, INVENTORY, EMAIL, SHIPPER = SERVICES
REDIS, POSTGRES, ORDERS = "database:redis", "database:postgresql/stock", "queue:orders"
MEMORY, CONNECTIONS = "process_resident_memory_bytes", "db_open_connections"
SECTIONS = ["checkout.md#Redis is down", "checkout.md#When it is down", "a.md#Payment is broken"]
NOW = 20_000 * DAY


def prepared(question=None, **more):
    async def no_run(_):
        return None

    sources = SimpleNamespace(
        backends=Backends(dict.fromkeys(("loki", "tempo", "mimir"))),
        settings=SimpleNamespace(runbooks="runbooks"),
        reader=SimpleNamespace(read=no_run),
    )
    asked = Question(question=question, **more)
    state = InvestigationState(asked, sources, LlmClient(), NOW, Period(NOW, 5 * MINUTE))
    found = state.inventory
    found.add_services(SERVICES)
    found.add_nodes([REDIS, POSTGRES, ORDERS])
    checkout, payment, inventory, email, _ = (f"service:{name}" for name in SERVICES)
    found.add_edges([(checkout, payment), (checkout, inventory), (checkout, ORDERS)])
    found.add_edges([(payment, REDIS), (inventory, POSTGRES), (ORDERS, email)])
    found.in_graph, found.workflows = set(found.nodes), ["refund"]
    found.log_services = found.trace_services = found.clients = SERVICES
    found.servers = [*SERVICES, REDIS, POSTGRES, ORDERS]
    found.metric_services = [f"shop/{name}" for name in SERVICES]
    found.metrics = dict.fromkeys([MEMORY, CONNECTIONS, "mysql_slow_queries"], "gauge")
    found.metrics |= dict.fromkeys(["cache_misses_total", "http_requests_total"], "counter")
    found.sections = {key: Section(key.partition("#")[2], "") for key in SECTIONS}
    return state


def tools(state):
    return [query.tool for query in asyncio.run(triage(state))]


def refusal(question=None, **more):
    with pytest.raises(CannotAnswer) as refused:
        tools(prepared(question, **more))
    return str(refused.value)


LOOKUPS = {
    "What's the p99 latency of checkout-api?": Requests("p99", server=CHECKOUT),
    "Show me the latest warnings from PaymentService": Logs("lines", PAYMENT, "warning"),
    "How many requests per second is the payment service getting?": Requests(server=PAYMENT),
    "What percent of calls from checkout-api to inventory_svc are failing?": Requests(
        "failed_share", CHECKOUT, INVENTORY
    ),
    "How many calls to inventory from checkout?": Requests("count", CHECKOUT, INVENTORY),
    "How many calls does inventory make to the database?": Requests("count", INVENTORY, POSTGRES),
    "How many messages were sent to the orders queue?": Requests("count", server=ORDERS),
    'Did inventory svc log anything containing "deadlock"?': Logs(
        "lines", INVENTORY, contains="deadlock"
    ),
    "How many calls between payment and checkout?": Requests("count", CHECKOUT, PAYMENT),
    "Who calls redis?": Traffic(REDIS),
    "Who depends on redis?": Traffic(REDIS),
    "Find traces in checkout-api that took longer than 2 seconds": Traces(
        node=f"service:{CHECKOUT}", longer_than="2000ms"
    ),
    "Which service has the most errors in its logs over the past 2 hours?": Logs(level="error"),
    "Which service is the slowest?": Requests("p95"),
    "How much memory is email.worker using?": Metric(MEMORY, f"shop/{EMAIL}"),
    "How many refund runs are waiting?": Runs("refund", "waiting"),
    "What is the p90 of log-shipper?": Requests("p90", server=SHIPPER),
    "How many connections does inventory have?": Metric(CONNECTIONS, f"shop/{INVENTORY}"),
    "What is the rate of cache.misses?": Metric("cache_misses_total"),
    "Show recent errors in checkout": Logs("lines", CHECKOUT, "error"),
    "Show the error rate of checkout": Requests("failed_share", server=CHECKOUT),
    "Search payment for 'card declined'": Logs("lines", PAYMENT, contains="card declined"),
    "Which lines mention job-17?": Logs("lines", contains="job-17"),
    "How many errors did `email.worker` log?": Logs("count", EMAIL, "error"),
    "What does the runbook say if payment is broken?": Runbook(SECTIONS[2]),
}
CAUSES = {
    "Which services are down?": [],
    "What is slow?": [],
    "What's failing?": [],
    "Any problems?": [],
    "What is the blast radius of redis being down?": [REDIS],
    "Is checkout healthy?": [f"service:{CHECKOUT}"],
    "Why isn't payment responding?": [f"service:{PAYMENT}"],
    "Why can't checkout reach redis?": [f"service:{CHECKOUT}", REDIS],
    "Which service is responsible for the errors in checkout-api?": [f"service:{CHECKOUT}"],
    "Why is the queue backing up?": [ORDERS],
    "What is wrong with the database?": [REDIS, POSTGRES],
    "Why is payment's database slow?": [f"service:{PAYMENT}", REDIS],
}
REFUSED = {
    "How many calls to PaymentService did not fail?": '"not"',
    "Show checkout-api logs that aren't errors": '"not"',
    "Which services are not failing?": '"not"',
    "Which services are healthy?": '"healthy"',
    "What is the p75 latency of checkout?": '"p75". I can give the count',
    "What is the maximum latency of checkout?": '"maximum"',
    "What is the highest latency of checkout?": '"highest"',
    "What is the latency of failed requests to checkout?": '"failed"',
    "What is the p99 of db_open_connections?": '"p99"',
    "How many requests succeeded?": '"succeeded"',
    "How many 404s did checkout return?": '"404s"',
    "How many errors were caused by payment?": '"caused"',
    "Show traces of checkout under 2 seconds": '"under"',
    "Show the logs of yesterday": '"yesterday". I can read a time',
    "Why was checkout slow at 14:05?": '"14:05"',
    "What happened a few hours ago?": '"few hours ago"',
    "Why was checkout failing on Android at 3pm?": '"3pm"',
    "What would happen if redis went down?": "I did not understand",
    "Why is the sky blue?": '"sky", "blue". I can look for',
    "Why does checkout call payment?": '"why"',
    "How many services call payment?": '"how many services"',
    "How many messages are in the queue?": '"messages are in"',
    "Which users are affected?": '"which users"',
    "Who owns checkout?": '"owns"',
    "Who is on call for checkout?": '"on call"',
    "Who do I call about checkout?": '"i call"',
    "Which queries does redis get?": '"queries"',
    "How many messages are waiting in orders?": '"messages are waiting"',
    "What is normal for checkout?": '"what is normal"',
    "Why is memcached down for checkout?": 'no such service or node as "memcached"',
    "Restart checkout": '"restart"',
    "checkout": "could not tell what it asks for",
    "Why is shipping failing?": 'no such service or node as "shipping"',
    "What is the p95 of paymnet?": f"nearest known names are service:{PAYMENT}",
    "How many errors did checkout-v2 log?": 'no such service or node as "checkout-v2"',
    "Why is order-router failing to call payment?": 'no such service or node as "order-router"',
    "Why is the model slow?": "I know of no model",
    "What is the p95 of the database?": f"may mean {REDIS} or {POSTGRES}",
    "What does the runbook say when inventory is down?": "no runbook fits it",
    "Show the logs of redis": f"no logs data for {REDIS}",
    "Why did refund fail?": "no bad run of refund",
}


@pytest.mark.parametrize("question", LOOKUPS)
def test_a_request_for_data_gets_its_tool(question):
    state = prepared(question)
    assert (tools(state), state.preface) == ([LOOKUPS[question]], "")


@pytest.mark.parametrize("question", CAUSES)
def test_a_question_about_trouble_gets_its_subjects(question):
    state = prepared(question)
    assert (tools(state), state.subjects, state.preface) == ([], CAUSES[question], "")


@pytest.mark.parametrize("question", REFUSED)
def test_a_question_that_is_not_fully_read_is_refused(question):
    assert REFUSED[question] in refusal(question)


def test_detail_that_does_not_change_the_fault_is_said_to_be_ignored():
    state = prepared("Why is checkout failing on Android?")
    assert (tools(state), state.subjects) == ([], [f"service:{CHECKOUT}"])
    assert state.preface.startswith('I did not understand "android"')


def test_each_node_and_percentile_gets_its_own_query():
    assert tools(prepared("p50 and p99 of checkout and payment")) == [
        Requests(measure, server=name) for measure in ("p50", "p99") for name in (CHECKOUT, PAYMENT)
    ]


@pytest.mark.parametrize(
    ("question", "ends"),
    [
        ("did checkout and payment get", [{"server": CHECKOUT}, {"server": PAYMENT}]),
        ("to checkout and payment", [{"server": CHECKOUT}, {"server": PAYMENT}]),
        ("from checkout or payment", [{"client": CHECKOUT}, {"client": PAYMENT}]),
        (
            "from checkout to payment and inventory",
            [{"client": CHECKOUT, "server": each} for each in (PAYMENT, INVENTORY)],
        ),
    ],
)
def test_a_list_of_nodes_is_not_taken_for_an_edge(question, ends):
    asked = tools(prepared(f"How many requests {question}?"))
    assert asked == [Requests("count", **each) for each in ends]


@given(st.sampled_from([*LOOKUPS, *CAUSES]), st.integers(0, 12))
def test_an_unknown_word_is_never_silently_ignored(question, place):
    said = question.split()
    state = prepared(" ".join([*said[:place], "zebra", *said[place:]]))
    try:
        asked = tools(state)
    except CannotAnswer:
        return
    assert "zebra" in state.preface + repr(asked)


_PIECES = ["last ", "9999", "1.", " ", "days", "s", "\u017f", "٣", "h", '"', "over ", "ago", "-"]
_PIECES += [f" {word} " for word in " ".join([*LOOKUPS, *CAUSES, *REFUSED, FILLER]).split()]


@given(st.lists(st.sampled_from(_PIECES), min_size=1).map("".join).filter(str.strip))
def test_any_question_is_read_or_refused(text):
    state = prepared(text[:2000])
    try:
        assert all(tool.is_valid(state) for tool in tools(state))
    except CannotAnswer as refused:
        assert str(refused).isprintable()  # noqa: PT017 - either outcome is right


def test_a_typed_lookup_needs_no_english():
    lookup = {"tool": "logs", "node": "payment", "contains": 'not "this"', "count": True}
    assert tools(prepared(lookup=lookup)) == [Logs("count", PAYMENT, contains='not "this"')]
    assert tools(prepared("how many errors were logged?", node=f"service:{EMAIL}")) == [
        Logs("count", EMAIL, "error")
    ]
    assert f"nearest known names are {REDIS}" in refusal(lookup={"tool": "traffic", "node": "reds"})
    assert "Grafana, which is not configured" in refusal(lookup={"tool": "panel", "name": "Load"})
    with pytest.raises(ValueError, match="traffic takes no level"):
        Question(lookup={"tool": "traffic", "level": "error"})


def test_an_alert_about_an_unknown_service_is_refused():
    alert = {"alerts": [{"labels": {"service": "shipping"}}]}
    assert 'no such service or node as "shipping"' in refusal(alert=alert)


def test_the_alert_that_began_last_is_the_one_investigated():
    times = {"Old": NOW - 8 * DAY, "New": NOW - HOUR, "Resolved": NOW}
    alerts = [
        {"labels": {"alertname": name}, "startsAt": format_time(at)} for name, at in times.items()
    ]
    alerts[2]["status"] = "resolved"
    assert Question(alert={"alerts": alerts}).text == "Why did New fire?"


def test_a_short_name_that_two_nodes_share_means_both():
    state = prepared("What is the p95 of payment?")
    state.inventory.add_services(["payment-api"])
    with pytest.raises(
        CannotAnswer, match="may mean service:PaymentService or service:payment-api"
    ):
        tools(state)


def test_a_runbook_about_another_node_is_not_the_next_step():
    [query] = runbook(prepared("why?"), Candidate(f"service:{CHECKOUT}", kind="silent"))
    assert query.tool == Runbook("checkout.md#When it is down")


def test_values_are_read_from_a_question():
    text = "What's in the store's logs of the last 2 hours on 'no route', job-17, over 1.5s?"
    assert (lookback(text), thresholds(text)) == (2 * HOUR, [1.5 * SECOND])
    assert phrases(text) == ["no route", "job-17"]
    read = {
        "today": DAY,
        "past two hours": 2 * HOUR,
        "last half hour": 30 * MINUTE,
        "last store": None,
    }
    assert {text: lookback(text) for text in read} == read


def test_a_time_in_the_question_beats_last_but_not_start():
    def length(**window):
        asked = Question(question="What happened in the last 2 hours?", **window)
        return resolve_window(asked, None, NOW)[0].length

    assert (length(last="5m"), length(start=format_time(NOW - HOUR))) == (2 * HOUR, HOUR)
