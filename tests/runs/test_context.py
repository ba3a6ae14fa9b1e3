"""A run's context and error types, from stated facts and from a policy, and the filters on them."""

import asyncio
from unittest.mock import Mock

import pytest
from msgspec.structs import replace
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otelquorum.common.errors import DatabaseDown
from otelquorum.common.times import DAY
from otelquorum.frameworks.table import builtin_table
from otelquorum.graph.build.aggregator import Aggregator
from otelquorum.ingest import models
from otelquorum.ingest.pipeline import IngestPipeline
from otelquorum.metrics.process import ProcessMetrics
from otelquorum.otlp import decode_protobuf
from otelquorum.quorum.context import RunContext
from otelquorum.runs.breakdown import breakdowns
from otelquorum.runs.config import Retention
from otelquorum.store.batch import IngestBatch
from otelquorum.store.rows import RunFilter
from tests.support import facts, spans
from tests.support.facts import at
from tests.support.helpers import manifest
from tests.support.timeline import Timeline
from tests.support.traces import span, whole

REVIEW = {"name": "review", "timeout": "10m", "branches": ["tests", "security"]}


@pytest.fixture
def sqlite(tmp_path):
    made = Timeline(f"sqlite:///{tmp_path}/otelquorum.db")
    yield made
    made.database.close()


def chat(model):
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}


def stated(run_id, start, end):
    return [
        spans.freeze(run_id, manifest("tests"), end=at(start)),
        spans.receipt(run_id, "tests", end=at(end - 1)),
        spans.claim(run_id, end=at(end)),
    ]


def found(timeline, **facets):
    with timeline.database.read() as stored:
        rows = stored.newest_runs(RunFilter(facets=tuple(facets.items())), None, 100)
    return sorted(row.run_id for row in rows)


def test_a_policy_run_has_its_parents_resource_and_the_models_inside_it(sqlite):
    sqlite.adopt(REVIEW)
    sqlite.export(span("review/tests/llm", attributes=chat("small")), seconds=3, version="other")
    sqlite.export(span("beside", attributes=chat("unrelated")))
    own = span("review/llm", attributes=chat("large"))
    sqlite.export(own, *whole(), seconds=11, environment="prod", version="1.2")
    assert sqlite.rows()[0].verdict.context == RunContext(
        "agent", "prod", "1.2", ("large", "small")
    )


@pytest.mark.parametrize("models_first", [True, False])
def test_stated_runs_get_the_models_that_their_trace_called_while_they_ran(sqlite, models_first):
    models = [spans.span(chat("a"), end=at(5)), spans.span(chat("b"), end=at(25))]
    facts = [*stated("first", 0, 10), *stated("second", 20, 30)]
    for export in (models, facts) if models_first else (facts, models):
        sqlite.export(*export, seconds=31, version="7")
    assert sqlite.row("first").verdict.context == RunContext("agent", None, "7", ("a",))
    assert sqlite.row("second").verdict.context.models == ("b",)
    assert sqlite.endings() == [("complete", "quorum_met")] * 2


def test_a_conversation_id_is_stored_only_by_choice(sqlite):
    sqlite.adopt(REVIEW, REVIEW | {"name": "support", "keep_conversation_id": True})
    usual, chosen = {"gen_ai.conversation.id": "c1"}, {"otelquorum.conversation.id": "c2"}
    for n, (name, attributes) in enumerate(
        [("review", usual), ("support", usual), ("review", chosen)]
    ):
        sqlite.export(*whole(name, n, 10, attributes, trace=f"t{n}"), seconds=10)
    rows = sqlite.rows()
    assert [row.verdict.context.conversation_id for row in rows] == [None, "c1", "c2"]
    assert found(sqlite, conversation_id="c1") == [rows[1].run_id]


def exception(kind):
    return [
        Span.Event(name="exception", attributes=spans.span({"exception.type": kind}).attributes)
    ]


@pytest.mark.parametrize(
    ("attributes", "fields", "expected"),
    [
        ({"error.type": "TimeoutError"}, {"events": exception("Other")}, "TimeoutError"),
        ({"error.type": 503}, {}, "503"),
        ({}, {"failed": True, "events": exception("httpx.ReadError")}, "httpx.ReadError"),
        ({"error.type": "no card for Ann Lee"}, {}, "_OTHER"),
        ({"error.type": "ann@example.com"}, {}, "_OTHER"),
        ({}, {"failed": True}, None),
        ({}, {"events": exception("Handled")}, None),
    ],
)
def test_a_failed_receipt_has_its_errors_type_and_never_a_message(
    sqlite, attributes, fields, expected
):
    sqlite.adopt(REVIEW)
    sqlite.export(
        span("review/tests", attributes=attributes, **fields), span("review", 0, 9), seconds=9
    )
    sqlite.export(spans.receipt("stated", "tests", attributes, end=at(9), **fields))
    assert len(sqlite.rows()) == 2
    for row in sqlite.rows():
        facts = sqlite.record(row.run_id).facts
        assert [fact.error_type for fact in facts if hasattr(fact, "error_type")] == [expected]
        assert row.verdict.context.error_types == ((expected,) if expected else ())


def test_a_failed_result_and_a_failed_check_have_types_of_their_own(sqlite):
    sqlite.adopt(REVIEW | {"branches": ["tests", {"id": "security", "check": "result.ok"}]})
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": '{"ok": false}'}
    calls = [
        span(f"review/{name}", attributes=tool | {"gen_ai.tool.name": name})
        for name in ("tests", "security")
    ]
    sqlite.export(*calls, span("review", 0, 9), seconds=9)
    assert sqlite.rows()[0].verdict.context.error_types == ("check_failed", "error_result")


def test_filters_match_whole_values_and_counts_follow_a_run_until_it_is_purged(timeline_with):
    timeline = timeline_with(retention=Retention(DAY, DAY))
    versions = {"plain": "1.2", "longer": "1.20", "case": "V1", "sly": 'x","version=1.2'}
    for run_id, version in versions.items():
        timeline.export(*stated(run_id, 0, 10), seconds=10, version=version)
    late = stated("late", 3600, 3610)
    timeline.export(late[0], late[2], seconds=3610, version="1.2", environment="prod")
    assert found(timeline, version="1.2") == ["late", "plain"]
    assert found(timeline, version="1.2", environment="prod") == ["late"]
    assert found(timeline, version="v1") == found(timeline, version="V1", environment="prod") == []

    def counts(seconds):
        timeline.until(seconds)
        with timeline.database.read() as stored:
            groups = breakdowns(stored, "review")["version"].groups
        return [(group.runs, group.bad) for group in groups if group.value == "1.2"]

    assert counts(3611) == [(1, 0)]  # the bad one has not settled
    assert counts(4500) == [(2, 1)]
    timeline.export(late[1], environment="prod")
    assert counts(5500) == [(2, 0)]
    timeline.until(3 * 86400)
    timeline.sweeper.sweep()
    with timeline.database.read() as stored:
        assert stored.facet_counts.window_of(("version", "1.2")) is None


def test_a_run_with_several_models_counts_once_among_the_others(sqlite):
    sqlite.adopt(REVIEW | {"mode": "shadow"})
    for n in range(20):
        models = ["main", "fallback"] if n < 8 else ["main"]
        calls = [span(f"review/{m}", attributes=chat(m), trace=f"t{n}") for m in models]
        ran = ["tests"] if n < 7 else ["tests", "security"]
        sqlite.export(*calls, *whole(trace=f"t{n}", ran=ran), seconds=11 + n)
    sqlite.until(1000)
    with sqlite.database.read() as stored:
        by_model = breakdowns(stored, "review")["model"]
    assert by_model.groups == [("main", 20, 7, 0, 0), ("fallback", 8, 7, 12, 0)]
    assert [group.value for group in by_model.worse] == ["fallback"]


@pytest.mark.parametrize(("newer", "is_remembered"), [(3, True), (6, False)])
def test_the_latest_traces_models_are_remembered(monkeypatch, newer, is_remembered):
    monkeypatch.setattr(models, "MAX_TRACES", 3)
    joiner, frozen = models.ModelJoiner(), facts.freeze()
    for trace_id in (frozen.trace_id, *map(str, range(newer))):
        joiner.join([(trace_id, "small", at(5), at(5))], IngestBatch(), at(6))
    joiner.join([], batch := IngestBatch({"r": [frozen]}), at(7))
    assert len(batch.facts["r"]) == 1 + is_remembered


def test_a_batch_may_have_more_traces_than_are_remembered(monkeypatch):
    monkeypatch.setattr(models, "MAX_TRACES", 3)
    batch = IngestBatch({str(n): [replace(facts.freeze(), trace_id=str(n))] for n in range(10)})
    models.ModelJoiner().join([(key, "small", at(5), at(5)) for key in batch.facts], batch, at(6))
    assert [each[-1].models for each in batch.facts.values()] == [("small",)] * 10


def test_a_claim_reports_the_models_again():
    joiner, frozen = models.ModelJoiner(), facts.freeze()
    joiner.join([(frozen.trace_id, "small", at(5), at(5))], IngestBatch({"r": [frozen]}), at(6))
    joiner.join([], batch := IngestBatch({"r": [facts.claim()]}), at(61))
    assert batch.facts["r"][-1].models == ("small",)


def test_a_retried_export_reports_the_models_again():
    stored, outages = [], [None, DatabaseDown("it is down"), None, None]

    async def record(batch):
        if outage := outages.pop(0):
            raise outage
        stored.extend(type(fact).__name__ for fact in batch.facts.get("r", ()))

    async def send():
        writer = Mock(record=record)
        ingest = IngestPipeline(writer, ProcessMetrics(""), Aggregator(), builtin_table())
        frozen = spans.freeze("r", manifest())
        chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"}
        called = spans.to_protobuf([spans.span(chat, trace_id=frozen.trace_id)])
        await ingest.export(spans.to_protobuf([frozen]), decode_protobuf.decode)
        with pytest.raises(DatabaseDown):
            await ingest.export(called, decode_protobuf.decode)
        for _ in ("retried", "repeated"):
            await ingest.export(called, decode_protobuf.decode)

    asyncio.run(send())
    assert stored == ["Freeze", "ModelUse"]
